"""Corpora: reading them, numbering their symbols, and cutting them into batches."""

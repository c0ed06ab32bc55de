"""The results folder: its tables, models and curves. Nothing here imports torch or Ray."""

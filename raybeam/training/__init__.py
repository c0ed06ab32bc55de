"""One run: its configuration, its training and its records. Nothing here imports Ray."""

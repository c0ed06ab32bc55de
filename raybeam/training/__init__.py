"""One run, from its request to its row: the trainer, the optimizer, evaluation and events."""

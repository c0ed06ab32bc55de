"""Training one run: the trainer, its optimizer and evaluation. Nothing here imports Ray."""

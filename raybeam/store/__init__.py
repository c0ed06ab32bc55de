"""The results folder: its tables, models, checkpoints and curves, and who may write them.

Nothing here imports Ray. Only `checkpoints` and `model_files` import torch.
"""

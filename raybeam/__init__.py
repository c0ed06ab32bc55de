"""Beam-aware training in PyTorch, and the Ray Tune runner that studies it."""

__version__ = "0.1.0"

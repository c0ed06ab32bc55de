"""Grids of runs: expanding them, planning them, and training them with Ray Tune."""

"""Sweeps: planning many runs, drawing a search's samples, and giving the runs to trials."""

"""Machines, trials and the Tuner. This is the only package that imports Ray."""

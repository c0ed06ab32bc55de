"""The tasks. Each owns its encoding, its moves and their costs, its metrics and its output."""

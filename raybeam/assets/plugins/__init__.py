"""Users' own models, tasks, strategies and losses, as files or as objects."""

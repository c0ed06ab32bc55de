"""Training many runs of one shape as one. No package below this one knows of stacks."""

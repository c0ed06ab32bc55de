"""Search spaces: grids and searches, from a YAML file, a dictionary or the command line."""

"""Search problems: what each move costs, and which moves are legal."""

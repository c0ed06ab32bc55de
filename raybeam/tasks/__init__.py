"""The tasks: which moves are legal, what each costs, and how outputs are measured."""

"""Using a trained model: choosing it, tagging with it, and looking at its search. No Ray."""

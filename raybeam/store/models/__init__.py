"""Stored models as users name them: to be used, or to be trained further."""

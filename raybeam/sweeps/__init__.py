"""Planning runs and training them, in this process or on Ray Tune. Nothing here prints or exits.

`plan` turns a search space into runs, and `runner` trains those that the results folder lacks.
"""

"""Tables made from results. Nothing here imports torch or Ray."""

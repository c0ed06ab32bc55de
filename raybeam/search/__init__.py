"""Beam-aware training and decoding, on tensors alone.

Shapes are written with these names:

    batch   examples
    steps   the longest example's number of steps, or the highest limit on them
    width   slots in the present beam: 1 at the first step, then k
    moves   what a node can do next; in tagging, the labels
"""

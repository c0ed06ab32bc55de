"""What every model is built from."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    words: int  # ids, of which 0 is the unknown word's
    postags: int
    moves: int  # in tagging, the labels
    word_dim: int
    pos_dim: int
    label_dim: int
    hidden_dim: int

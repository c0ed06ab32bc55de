"""A plug-in model: a hidden layer over the present word and the last few labels.

raybeam train model=examples/window_scorer.py:Window model.labels=3 epochs=4
"""

import torch
from torch import Tensor, nn

import raybeam

State = tuple[Tensor, Tensor]  # the words, [batch, steps, dim]; last labels, [batch, width, labels]


class Window(nn.Module):
    def __init__(self, sizes: raybeam.Sizes, *, labels: int = 2) -> None:
        super().__init__()
        self.labels, self.nothing_yet = labels, sizes.moves
        self.word = nn.Embedding(sizes.words, sizes.hidden_dim)
        self.label = nn.Embedding(sizes.moves + 1, sizes.label_dim)
        self.history = nn.Linear(labels * sizes.label_dim, sizes.hidden_dim)
        self.output = nn.Linear(sizes.hidden_dim, sizes.moves)

    def start(self, batch: raybeam.Batch) -> State:
        last = batch.words.new_full((len(batch.words), 1, self.labels), self.nothing_yet)
        return self.word(batch.words), last

    def score(self, state: State, step: int) -> Tensor:  # [batch, width, moves]
        words, last = state
        return self.output(
            (words[:, step, None] + self.history(self.label(last).flatten(2))).relu()
        )

    def advance(self, state: State, parent: Tensor, move: Tensor) -> State:
        words, last = state
        kept = raybeam.take_parents(last, parent)[:, :, 1:]
        return words, torch.cat([kept, move.unsqueeze(2)], dim=2)

"""Beam-aware training in your own loop, with no trainer, corpus or Ray: python examples/own_loop.py

In this generated data every label is the last input, so only a beam can get the first ones right.
"""

import torch
from torch import Tensor, nn

import raybeam

SYMBOLS, STEPS = 4, 6


class Bigram(nn.Module):
    """Scores a label by the input and the label before. The state is the inputs and that label."""

    def __init__(self) -> None:
        super().__init__()
        self.by_input = nn.Parameter(torch.zeros(STEPS, SYMBOLS, SYMBOLS))
        self.by_label = nn.Parameter(0.1 * torch.randn(SYMBOLS + 1, SYMBOLS))

    def start(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return inputs, torch.full((len(inputs), 1), SYMBOLS)

    def score(self, state: tuple[Tensor, Tensor], step: int) -> Tensor:  # [batch, width, moves]
        inputs, last = state
        return self.by_input[step, inputs[:, step, None]] + self.by_label[last]

    def advance(
        self, state: tuple[Tensor, Tensor], parent: Tensor, move: Tensor
    ) -> tuple[Tensor, Tensor]:
        return state[0], move


torch.manual_seed(0)
model = Bigram()
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
for _ in range(60):
    inputs = torch.randint(SYMBOLS, (64, STEPS))
    gold = inputs[:, -1:].expand(-1, STEPS)
    task = raybeam.Tagging(gold, lengths=torch.full((64,), STEPS), labels=SYMBOLS)
    optimizer.zero_grad()
    raybeam.rollout(model, inputs, task, beam_size=4, strategy="reset").loss.mean().backward()
    optimizer.step()

for k in 1, 4:
    accuracy = (raybeam.decode(model, inputs, task, beam_size=k) == gold).float().mean()
    print(f"k={k}: {accuracy:.0%}")

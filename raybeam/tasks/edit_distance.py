"""Outputs of any length under edit distance, with an exact dynamic oracle.

The oracle is that of Sabour, Chan and Norouzi, "Optimal Completion Distillation for Sequence
Learning" (ICLR 2019).
"""

from math import inf

import torch
from torch import Tensor
from torch.nn.functional import pad

from raybeam.errors import InputError
from raybeam.search.beam import take_parents
from raybeam.search.ending import is_readable


class EditDistance:
    """A move writes a symbol or ends the output, which costs its edit distance from the gold one.

    The state is each hypothesis's row of the usual table, [batch, width, columns]: entry j is its
    distance from the first j gold symbols. A prefix costs the least distance of any completion.
    """

    def __init__(
        self,
        gold: Tensor,  # [batch, symbols]; a symbol that is not a move cannot be written
        gold_lengths: Tensor,  # [batch], or a mask like `gold`; an `end_move` also ends an output
        *,
        moves: int,
        end_move: int,
        limit: int,  # the most moves that an output may have, with its end
        limits: Tensor | None = None,  # [batch]; each example's own, where that is lower
    ) -> None:
        if gold.dim() != 2 or gold_lengths.shape not in (gold.shape[:1], gold.shape):
            raise InputError(
                f"gold must be [batch, symbols] and gold_lengths [batch], or a mask like gold, "
                f"not {list(gold.shape)} and {list(gold_lengths.shape)}."
            )
        if limit < 1:
            raise InputError(f"limit must be at least 1, not {limit}.")
        if end_move not in range(moves):
            raise InputError(f"end_move must be one move from 0 to {moves - 1}, not {end_move!r}.")
        gold, gold_lengths = _right_padded(gold, gold_lengths, end_move)
        self.moves, self.end_move, self.steps = moves, end_move, limit
        self.lengths = (
            torch.full_like(gold_lengths, limit) if limits is None else limits.clamp(max=limit)
        ).long()

        # All of these are [batch, 1, columns], to be broadcast over the beam.
        gold = pad(gold.long(), (0, 1), value=end_move).unsqueeze(1)
        self._column = column = torch.arange(gold.shape[2], device=gold.device)
        inside = (column < gold_lengths.view(-1, 1, 1)) & ((gold == end_move).cumsum(2) == 0)
        writable = inside & (gold >= 0) & (gold < moves)
        self._gold = gold.where(writable, end_move)  # which matches no symbol
        self._last = inside.sum(2, keepdim=True)  # [batch, 1, 1]
        # What the gold symbols from column j on must cost, if there is room to write them or not.
        beyond = column > self._last
        self._rest = _from_each_on(inside & ~writable).masked_fill(beyond, inf)
        self._rest_at_limit = _from_each_on(inside).masked_fill(beyond, inf)

    def start(self) -> Tensor:
        return self._column.float().expand_as(self._gold)

    def legal(self, row: Tensor, step: int) -> Tensor | None:
        return None

    def costs(self, row: Tensor, step: int) -> Tensor:  # [batch, width, moves]
        """The children's costs less the parent's, found without making the children's rows."""
        row = row - (row + self._rest).amin(2, keepdim=True)
        rest = self._rest_at_limit.where((self.lengths == step + 1).view(-1, 1, 1), self._rest)
        matched = row + pad(rest[:, :, 1:], (0, 1), value=inf)  # the move writes gold symbol j
        wrong = 1 + torch.minimum(matched, row + rest).amin(2, keepdim=True)  # replaces it, or adds
        costs = wrong.repeat(1, 1, self.moves)
        costs.scatter_reduce_(2, self._gold.expand_as(row), matched, "amin")
        costs[:, :, self.end_move] = row.gather(2, self._last.expand_as(wrong)).squeeze(2)
        return costs

    def advance(self, row: Tensor, parent: Tensor, move: Tensor) -> Tensor:
        row = take_parents(row, parent)
        aligned = row + (self._gold != move.unsqueeze(2))
        row = torch.minimum(row + 1, pad(aligned[:, :, :-1], (1, 0), value=inf))
        # An entry is at most its left neighbour plus 1, for a gold symbol that is left out.
        return (row - self._column).cummin(2).values + self._column


def _right_padded(gold: Tensor, lengths: Tensor, end_move: int) -> tuple[Tensor, Tensor]:
    """Turn a mask into lengths. Refuse outputs that a tokenizer has made empty by accident.

    A causal model's tokenizer often pads with the end token, on the left, or begins with it.
    """
    if lengths.dim() == 2:
        mask, order = lengths.long().sort(descending=True, stable=True)
        gold, lengths = gold.gather(1, order), mask.sum(1)
        suspect = lengths > 1
    else:
        padding = gold.shape[1] - lengths
        could_be_left = ((gold == end_move).cumprod(1).sum(1) >= padding).all()
        goes_on = (gold[:, 1:] != gold[:, -1:]).any(1)  # with more than padding on the right
        suspect = could_be_left & (padding > 0) & goes_on
    if is_readable(gold) and (gold[:, :1] == end_move)[suspect].any():
        raise InputError(
            "A gold output begins with end_move, so the rest of it would be ignored. Tokenize it "
            "with add_special_tokens=False, and give its attention_mask as gold_lengths."
        )
    return gold, lengths


def _from_each_on(counted: Tensor) -> Tensor:
    """How many are true in each column and those after it."""
    return counted.flip(2).cumsum(2).flip(2).float()

"""Labelled arc-hybrid dependency parsing, with a dynamic oracle.

The oracle is that of Goldberg and Nivre, "Training Deterministic Parsers with Non-Deterministic
Oracles" (TACL 2013). Words count from 0, and the root waits at the end of the buffer. With s0 on
top of the stack, s1 below it, and b0 first in the buffer:

    left    pops s0, and makes b0 its head
    right   pops s0, and makes s1 its head
    shift   pushes b0

The root takes only the last word left, so n words take 2n steps to one tree with one root.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Self

import torch
from torch import Tensor

from raybeam.data.batching import Batch
from raybeam.data.encoding import Vocabulary
from raybeam.errors import InputError
from raybeam.search.beam import take_parents
from raybeam.tasks.base import (
    Measures,
    Output,
    Prediction,
    Sentences,
    TaskBase,
    lookup_table,
    matches,
)

NONE = -1  # no word
NO_HEAD = -2  # equal to no word, and not to NONE either


@dataclass(frozen=True)
class StackAndBuffer:
    """A parser's state. Empty slots and finished sentences make illegal moves, which are safe."""

    stack: Tensor  # [batch, width, words + 3]; the top first, and NONE below the bottom
    b0: Tensor  # [batch, width]

    @classmethod
    def first(cls, batch: Batch) -> Self:
        sentences, words = batch.words.shape
        return cls(
            batch.words.new_full((sentences, 1, words + 3), NONE),
            batch.words.new_zeros(sentences, 1),
        )

    def advance(self, parent: Tensor, shift: Tensor) -> "StackAndBuffer":
        """Both are [batch, k]. Left and right differ only in the arc that they leave behind."""
        stack, b0 = take_parents(self.stack, parent), take_parents(self.b0, parent)
        pushed = torch.cat([b0.unsqueeze(2), stack[:, :, :-1]], dim=2)
        popped = torch.nn.functional.pad(stack[:, :, 1:], (0, 1), value=NONE)
        words = stack.shape[2] - 3
        return StackAndBuffer(
            pushed.where(shift.unsqueeze(2), popped), (b0 + shift).clamp(max=words)
        )


class Parsing(TaskBase, fast_path=True):
    """An output costs the number of words whose head or relation is wrong, as in LAS.

    The moves are left with each relation, right with each, and then shift. Ties in cost go to the
    first move, so an arc is made as soon as it can be. The costs are exact for projective trees.
    """

    def __init__(self, batch: Batch, labels: Sequence[str]) -> None:
        self._batch, self._labels = batch, len(labels)
        self.lengths, self.steps = 2 * batch.lengths, 2 * batch.words.shape[1]
        self._root = batch.lengths.unsqueeze(1)  # [batch, 1]; its place in the buffer
        self._word = torch.arange(batch.words.shape[1], device=batch.words.device)
        self._label = torch.arange(len(labels), device=batch.words.device)
        self._for_root, self._for_words = _relations(labels, self._label)

        # The gold head of each word that can be got right at all: [batch, words].
        gold = torch.zeros_like(batch.words) if batch.heads is None else batch.heads
        is_root, label = gold == 0, batch.labels.clamp(min=0)
        allowed = self._for_root[label].where(is_root, self._for_words[label])
        possible = allowed & (batch.labels >= 0) & (self._word < self._root)
        self._heads = self._root.where(is_root, gold - 1).where(possible, NO_HEAD)

    def start(self) -> StackAndBuffer:
        return StackAndBuffer.first(self._batch)

    def advance(self, state: StackAndBuffer, parent: Tensor, move: Tensor) -> StackAndBuffer:
        return state.advance(parent, shift=move == 2 * self._labels)

    def legal(self, state: StackAndBuffer, step: int) -> Tensor:
        has_s0, has_s1 = (state.stack[:, :, n, None] != NONE for n in (0, 1))
        at_root = (state.b0 >= self._root).unsqueeze(2)
        left = has_s0 & (self._for_root & ~has_s1).where(at_root, self._for_words)
        return torch.cat([left, has_s1 & self._for_words, ~at_root], dim=2)

    def costs(self, state: StackAndBuffer, step: int) -> Tensor:
        """The gold arcs still within reach that a move makes wrongly, or puts out of reach."""
        stack, b0 = state.stack, state.b0
        s0, s1 = stack[:, :, 0], stack[:, :, 1]
        heads = self._head_of(stack.flatten(1)).view_as(stack)  # of the stack's words
        s0_head, b0_head = heads[:, :, 0], self._head_of(b0)

        # Popping s0 loses its dependents in the buffer, and its own arc unless that is this one.
        in_buffer = self._word >= b0.unsqueeze(2)
        orphans = ((self._heads.unsqueeze(1) == s0.unsqueeze(2)) & in_buffer).sum(2)
        to_be_had = (s1 == NONE).where(s0_head == self._root, (s0_head == s1) | (s0_head >= b0))
        relation = self._batch.labels.gather(1, s0.clamp(0, len(self._word) - 1))
        right_label = self._label == relation.unsqueeze(2)  # [batch, width, labels]
        left, right = (
            orphans.unsqueeze(2) + (to_be_had.unsqueeze(2) & ~(right_label & hit.unsqueeze(2)))
            for hit in (s0_head == b0, s0_head == s1)
        )

        # Pushing b0 loses its dependents in the stack, and a head below s0. Only a word at the
        # stack's bottom can still reach the root.
        head_below = (stack[:, :, 1:] == b0_head.unsqueeze(2)).any(2)
        off_the_bottom = (b0_head == self._root) & (s0 != NONE)
        shift = (heads == b0.unsqueeze(2)).sum(2) + (head_below | off_the_bottom)
        return torch.cat([left, right, shift.unsqueeze(2)], dim=2).float()

    def prediction(self, moves: Tensor) -> Prediction:
        """Read the arcs off [batch, n, steps] of moves, all at once.

        The word at some height of the stack is the one that was last pushed to that height.
        """
        is_shift, words = moves == 2 * self._labels, len(self._word)
        is_arc, step = (moves >= 0) & ~is_shift, torch.arange(self.steps, device=moves.device)
        b0, height = is_shift.cumsum(2), (is_shift.long() - is_arc.long()).cumsum(2)  # after it
        pushes, order = (height * self.steps + step).where(is_shift, -1).sort(2)

        def word_at(height: Tensor) -> Tensor:  # counting from 1
            latest = torch.searchsorted(pushes, height * self.steps + step) - 1
            return b0.gather(2, order.gather(2, latest.clamp(min=0)))

        b0_or_root = (b0 + 1).where(b0 != self._root.unsqueeze(2), 0)
        head = b0_or_root.where(moves < self._labels, word_at(height))
        word = word_at(height + 1).where(is_arc, 0).clamp(max=words)
        by_word = moves.new_zeros(*moves.shape[:2], words + 1)  # the first is a spare
        return Prediction(
            *(by_word.scatter(2, word, x)[:, :, 1:] for x in (moves % self._labels, head))
        )

    @staticmethod
    def rules(labels: Sequence[str]) -> tuple[str, Tensor]:
        allowed = torch.stack(_relations(labels, torch.arange(len(labels))))
        return "parsing", torch.where(allowed, 0.0, inf)

    @staticmethod
    def move_names(labels: Sequence[str]) -> list[str]:
        return [f"{side} {label}" for side in ("left", "right") for label in labels] + ["shift"]

    @staticmethod
    def most_steps(words: int, vocabulary: Vocabulary) -> int:
        return 2 * words

    @staticmethod
    def measure(gold: Sentences, outputs: Sequence[Output], vocabulary: Vocabulary) -> Measures:
        """The gold trees count as they are, projective or not."""
        if not gold[0].heads:
            raise InputError("The task predicts heads, so read the corpus with --label tree.")
        found = (zip(output.heads or (), output.labels, strict=True) for output in outputs)
        arcs = matches((zip(s.heads, s.labels, strict=True) for s in gold), found)
        heads = matches((s.heads for s in gold), (output.heads or () for output in outputs))
        return Measures(arcs, {"uas": Measures(heads).metrics["accuracy"]}, "LAS")

    @staticmethod
    def look_up(train: Sentences, sentences: Sentences) -> list[Output]:
        """A word's answer is its relation and the way to its head, which is 0 for the root."""
        arc = lookup_table(
            (word, (label, head and head - place))
            for s in train
            for place, (word, label, head) in enumerate(
                zip(s.words, s.labels, s.heads, strict=True), start=1
            )
        )
        found = (list(enumerate(map(arc, sentence.words), start=1)) for sentence in sentences)
        return [
            Output([x for _, (x, _) in arcs], [way and (n + way or -1) for n, (_, way) in arcs])
            for arcs in found
        ]

    def _head_of(self, words: Tensor) -> Tensor:
        """Return the gold head of each of [batch, n] words."""
        inside = (words >= 0) & (words < len(self._word))
        return self._heads.gather(1, words.where(inside, 0)).where(inside, NO_HEAD)


def _relations(labels: Sequence[str], ids: Tensor) -> tuple[Tensor, Tensor]:  # 2 × [labels]
    """Return those for the root's arc, and for the others. One named root is for that arc alone."""
    named = [i for i, name in enumerate(labels) if name.lower() == "root"]
    return (ids == named[0], ids != named[0]) if len(named) == 1 < len(labels) else (ids >= 0,) * 2

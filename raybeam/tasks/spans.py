"""Tagging in which only well-formed sequences of span labels are legal."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from raybeam.data.batching import Batch
from raybeam.data.spans import must_end_spans, parse_label
from raybeam.tasks.tagging import Labelling

CLOSED = 0


class Scheme(NamedTuple):
    """A label set's rules, as an automaton. A state is the type of the open span, or CLOSED."""

    allows: Tensor  # [states, labels]
    leads_to: Tensor  # [labels]
    may_end: Tensor  # [states]
    as_beginning: Tensor  # [labels]; `B-X` for `I-X` in BIO, and else the label itself


@lru_cache(maxsize=16)
def scheme_of(labels: tuple[str, ...], device: torch.device) -> Scheme:
    """A span begins with a `B` if its type has one, and ends with an `E` if the set has an `S`.

    Without an `S`, ends are optional, and a span of one word may be a `B` or an `E`.
    """
    parsed = list(map(parse_label, labels))
    kinds = [None, *dict.fromkeys(kind for prefix, kind in parsed if prefix in "BI")]
    marks_ends = must_end_spans(labels)
    beginnings = {kind: label for label, (prefix, kind) in enumerate(parsed) if prefix == "B"}

    def allows(open_kind: str | None, prefix: str, kind: str) -> bool:
        if prefix in "IE" and kind == open_kind:
            return True
        may_begin = prefix not in ("IE" if marks_ends else "I") or kind not in beginnings
        return may_begin and (open_kind is None or not marks_ends)

    tables = (
        [[allows(open_kind, *label) for label in parsed] for open_kind in kinds],
        [kinds.index(kind) if prefix in "BI" else CLOSED for prefix, kind in parsed],
        [open_kind is None or not marks_ends for open_kind in kinds],
        [
            beginnings.get(kind, label) if prefix == "I" and not marks_ends else label
            for label, (prefix, kind) in enumerate(parsed)
        ],
    )
    return Scheme(*(torch.tensor(table, device=device) for table in tables))


class Spans(Labelling, fast_path=True):
    """`task=spans`: Hamming cost, over the sequences that BIO, BIOES or BILOU allows.

    One wrong label can force more: after `O` for a gold `B-PER`, the gold `I-PER` is illegal. So a
    move's cost comes from a backward pass over the sentence, and not from its own label alone.
    """

    def __init__(self, batch: Batch, labels: Sequence[str]) -> None:
        self.lengths, self.steps = batch.lengths, batch.labels.shape[1]
        self._scheme = scheme_of(tuple(labels), batch.labels.device)
        self._gold = _as_bio(batch.labels, self._scheme)

    def start(self) -> Tensor:  # [batch, width]; each hypothesis's state
        return self.lengths.new_full((len(self.lengths), 1), CLOSED)

    def legal(self, state: Tensor, step: int) -> Tensor:  # [batch, width, labels]
        return self._scheme.allows[state] & self._least[step].isfinite()

    def costs(self, state: Tensor, step: int) -> Tensor:  # [batch, width, labels]
        least = self._least[step].where(self._scheme.allows[state], inf)
        return (least - least.amin(2, keepdim=True)).nan_to_num(0, 0)

    def advance(self, state: Tensor, parent: Tensor, move: Tensor) -> Tensor:
        return self._scheme.leads_to[move]

    @staticmethod
    def rules(labels: Sequence[str]) -> tuple[str, Tensor]:
        allows, leads_to, may_end, as_beginning = scheme_of(tuple(labels), torch.device("cpu"))
        penalties = torch.where(torch.vstack([may_end[leads_to], allows]), 0.0, inf)
        return "spans", torch.vstack([leads_to, as_beginning, penalties])

    @cached_property
    def _least(self) -> list[Tensor]:  # steps × [batch, 1, labels]
        """The fewest errors from each step on, given its label; inf if its span could not end."""
        allows, leads_to, may_end, _ = self._scheme
        labels = torch.arange(len(leads_to), device=leads_to.device)
        rest = at_end = torch.where(may_end, 0.0, inf).expand(len(self.lengths), -1)
        least = []
        for step in reversed(range(self.steps)):
            inside = (step < self.lengths).unsqueeze(1)
            errors = (labels != self._gold[:, step, None]) + rest[:, leads_to]  # [batch, labels]
            least.append(errors.where(inside, 0.0).unsqueeze(1))
            rest = least[-1].where(allows, inf).amin(2).where(inside, at_end)  # [batch, states]
        return least[::-1]


def _as_bio(gold: Tensor, scheme: Scheme) -> Tensor:
    """Read an `I-X` that continues nothing as `B-X`, as IOB1 means it. `gold` is [batch, steps]."""
    known = gold.clamp(min=0)
    before = pad(scheme.leads_to[known][:, :-1], (1, 0), value=CLOSED)
    return gold.where(scheme.allows[before, known] | (gold < 0), scheme.as_beginning[known])

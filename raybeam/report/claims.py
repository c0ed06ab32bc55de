"""The paper's nine findings, each as a contrast between cells of its tables."""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import NamedTuple


class Cell(NamedTuple):
    """The fields are `paper.CELL`."""

    table: int
    model: str
    strategy: str
    loss: str
    accumulate_scores: bool
    update_rule: str
    beam_size: int
    decode_beam_size: int


Pairs = list[tuple[Cell, Cell]]
"""Stands for the mean of the first cell less the second, over the pairs that have been run."""


@dataclass(frozen=True)
class Claim:
    number: int
    model: str
    finding: str
    pairs: Pairs
    less: Pairs | None = None  # makes it a difference of differences
    within: float | None = None  # claims a contrast so near zero; otherwise, one above zero

    def weights(self, available: Container[Cell]) -> dict[Cell, float]:
        """What each cell counts. Empty if one side has no pair with both its cells available."""
        weights: dict[Cell, float] = defaultdict(float)
        sides = [(1, self.pairs), (-1, self.less)] if self.less else [(1, self.pairs)]
        for sign, pairs in sides:
            shared = [(a, b) for a, b in pairs if a in available and b in available]
            if not shared:
                return {}
            for a, b in shared:
                weights[a] += sign / len(shared)
                weights[b] -= sign / len(shared)
        return weights

    def verdict(self, low: float, high: float) -> str:
        if self.within is None:
            holds, opposite = low > 0, high < 0
        else:
            holds = -self.within <= low <= high <= self.within
            opposite = low > self.within or high < -self.within
        return "holds" if holds else "reversed" if opposite else "undecided"


CONTRASTS = {
    1: "Table 2 continue at k=8, less Table 1 continue decoded with 8",
    2: "Table 2 continue, less reset, reset_multiple and stop",
    3: "Table 2 oracle at k=2, less k=8",
    4: "Table 2 continue at k=8, less k=1: simplified's gain, less main's",
    5: "Table 3 both margins and log_neighbors, less both perceptrons",
    6: "Table 3 log_neighbors less log_beam at k of 1 and 2, less the same at 4 and 8",
    7: "Table 4 with accumulation, less without, at k above 1",
    8: "Table 5 always, less on_cost_increase",
    9: "Table 6 less Table 2, without oracle; claimed to be within 0.5 of zero",
}
BEAM_SIZES = 1, 2, 4, 8


def claims() -> list[Claim]:
    """Finding 4 compares the models. Each of the others is claimed of both."""
    simplified, main = ([(_cell(2, m, 8), _cell(2, m, 1))] for m in ("simplified", "main"))
    compared = Claim(4, "both", "The beam helps simplified more than main", simplified, less=main)
    return sorted([*_of("main"), *_of("simplified"), compared], key=lambda claim: claim.number)


def _cell(table: int, model: str, k: int, **keys: str | int) -> Cell:
    usual = Cell(table, model, "continue", "log_neighbors", True, "always", k, k)
    return usual._replace(**keys)  # type: ignore[arg-type]


def _of(model: str) -> Iterator[Claim]:
    def cell(table: int, k: int, **keys: str | int) -> Cell:
        return _cell(table, model, k, **keys)

    pairs = [(cell(2, 8), cell(1, 1, decode_beam_size=8))]
    yield Claim(1, model, "Training with the beam beats adding it at decoding", pairs)

    others = "reset", "reset_multiple", "stop"
    pairs = [(cell(2, k), cell(2, k, strategy=other)) for k in BEAM_SIZES for other in others]
    yield Claim(2, model, "continue is the best strategy", pairs)

    pairs = [(cell(2, 2, strategy="oracle"), cell(2, 8, strategy="oracle"))]
    yield Claim(3, model, "oracle gets worse at large k", pairs)

    pairs = [
        (cell(3, k, loss=better), cell(3, k, loss=perceptron))
        for k in BEAM_SIZES
        for better in ("margin_last", "cost_sensitive_margin_last", "log_neighbors")
        for perceptron in ("perceptron_first", "perceptron_last")
    ]
    yield Claim(5, model, "Perceptron losses trail", pairs)

    pairs = [(cell(3, k), cell(3, k, loss="log_beam")) for k in BEAM_SIZES]
    yield Claim(6, model, "log_beam needs a wide beam", pairs[:2], less=pairs[2:])

    pairs = [
        (cell(4, k, loss=loss), cell(4, k, loss=loss, accumulate_scores=False))
        for k in BEAM_SIZES[1:]
        for loss in ("log_neighbors", "log_beam", "cost_sensitive_margin_last")
    ]
    yield Claim(7, model, "Accumulating scores helps", pairs)

    pairs = [
        (cell(5, k, loss=loss), cell(5, k, loss=loss, update_rule="on_cost_increase"))
        for k in BEAM_SIZES
        for loss in ("log_neighbors", "log_beam")
    ]
    yield Claim(8, model, "Updating always helps", pairs)

    pairs = [
        (cell(6, k, strategy=strategy), cell(2, k, strategy=strategy))
        for k in BEAM_SIZES
        for strategy in ("continue", *others)
    ]
    yield Claim(9, model, "Twice the epochs change little", pairs, within=0.5)

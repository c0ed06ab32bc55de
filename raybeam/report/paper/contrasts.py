"""The paper's nine findings, each as a contrast between cells of its tables."""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple


class Cell(NamedTuple):
    """What identifies a cell of the paper's tables."""

    table: int
    model: str
    strategy: str
    loss: str
    accumulate_scores: bool
    update_rule: str
    beam_size: int
    decode_beam_size: int


Pairs = list[tuple[Cell, Cell]]
"""The first cell minus the second, averaged over the pairs that have been run."""


@dataclass(frozen=True)
class Finding:
    number: int
    model: str
    contrasts: list[Pairs]  # of several, the least decides
    minus: Pairs | None = None  # is subtracted from the contrast
    within: float | None = None  # if set, the contrast should be this close to zero, not above it

    def weights(self, available: Container[Cell]) -> Iterator[dict[Cell, float]]:
        """Yield the cells' weights in each contrast that has a complete pair on each side."""
        for pairs in self.contrasts:
            sides = {1: pairs, -1: self.minus} if self.minus else {1: pairs}
            weights: dict[Cell, float] = defaultdict(float)
            for sign, side in sides.items():
                if not (shared := [(a, b) for a, b in side if a in available and b in available]):
                    break
                for a, b in shared:
                    weights[a] += sign / len(shared)
                    weights[b] -= sign / len(shared)
            else:
                yield weights

    def verdict(self, low: float, high: float, tested: int) -> str:
        """One contrast can refute a finding, but it holds only if all were `tested`."""
        if self.within is None:
            holds, opposite = low > 0 and tested == len(self.contrasts), high < 0
        else:
            holds = -self.within <= low <= high <= self.within
            opposite = low > self.within or high < -self.within
        return "holds" if holds else "reversed" if opposite else "undecided"


STATEMENTS = {
    1: "Training with the beam beats adding it at decoding, at k=8",
    2: "continue is the best strategy, averaged over k",
    3: "oracle gets worse from k=2 to k=8",
    4: "The beam is worth more to simplified than to main",
    5: "Perceptron losses trail the margins and log_neighbors, on average",
    6: "log_beam gains on log_neighbors in a wide beam",
    7: "Accumulating scores helps in a beam, on average",
    8: "Updating always helps, on average",
    9: "Twice the epochs change the mean score little",
}
CONTRASTS = {
    1: "Table 2 continue at k=8, minus Table 1 continue decoded with 8",
    2: "Table 2 continue, minus the best of reset, reset_multiple and stop, each averaged over k; "
    "the paper claims this for simplified alone",
    3: "Table 2 oracle at k=2, minus k=8",
    4: "Table 2 continue at k=8, minus k=1: simplified's gain, minus main's",
    5: "Table 3 both margins and log_neighbors, minus both perceptrons",
    6: "Table 3 log_neighbors minus log_beam at k of 1 and 2, minus the same at 4 and 8",
    7: "Table 4 with accumulation, minus without, at k above 1",
    8: "Table 5 always, minus on_cost_increase",
    9: "Table 6 minus Table 2, without oracle; should be within 0.5 of zero",
}
BEAM_SIZES = 1, 2, 4, 8


def published_findings() -> list[Finding]:
    """Finding 4 compares the two models. Each of the others is tested once for each model."""
    simplified, main = ([(_cell(m, 2, 8), _cell(m, 2, 1))] for m in ("simplified", "main"))
    fourth = Finding(4, "both", [simplified], minus=main)
    return sorted([*_of("main"), *_of("simplified"), fourth], key=lambda finding: finding.number)


def _cell(model: str, table: int, k: int, **keys: str | int) -> Cell:
    usual = Cell(table, model, "continue", "log_neighbors", True, "always", k, k)
    return usual._replace(**keys)  # type: ignore[arg-type]


def _of(model: str) -> Iterator[Finding]:
    cell = partial(_cell, model)
    yield Finding(1, model, [[(cell(2, 8), cell(1, 1, decode_beam_size=8))]])

    others = "reset", "reset_multiple", "stop"
    leads = [[(cell(2, k), cell(2, k, strategy=other)) for k in BEAM_SIZES] for other in others]
    yield Finding(2, model, leads)

    pairs = [(cell(2, 2, strategy="oracle"), cell(2, 8, strategy="oracle"))]
    yield Finding(3, model, [pairs])

    pairs = [
        (cell(3, k, loss=better), cell(3, k, loss=perceptron))
        for k in BEAM_SIZES
        for better in ("margin_last", "cost_sensitive_margin_last", "log_neighbors")
        for perceptron in ("perceptron_first", "perceptron_last")
    ]
    yield Finding(5, model, [pairs])

    pairs = [(cell(3, k), cell(3, k, loss="log_beam")) for k in BEAM_SIZES]
    yield Finding(6, model, [pairs[:2]], minus=pairs[2:])

    pairs = [
        (cell(4, k, loss=loss), cell(4, k, loss=loss, accumulate_scores=False))
        for k in BEAM_SIZES[1:]
        for loss in ("log_neighbors", "log_beam", "cost_sensitive_margin_last")
    ]
    yield Finding(7, model, [pairs])

    pairs = [
        (cell(5, k, loss=loss), cell(5, k, loss=loss, update_rule="on_cost_increase"))
        for k in BEAM_SIZES
        for loss in ("log_neighbors", "log_beam")
    ]
    yield Finding(8, model, [pairs])

    pairs = [
        (cell(6, k, strategy=strategy), cell(2, k, strategy=strategy))
        for k in BEAM_SIZES
        for strategy in ("continue", *others)
    ]
    yield Finding(9, model, [pairs], within=0.5)

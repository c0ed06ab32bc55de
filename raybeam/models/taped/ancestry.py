"""Which hypotheses a backward pass has to visit. numpy is quicker than torch at so little."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raybeam.data.encoding import Ints


class Visit(NamedTuple):
    """One step's rows that have a gradient. A row's place counts only the rows that are visited."""

    places: slice
    slot: Tensor  # [rows]; counted from the start of the step
    label_index: Tensor  # [rows]; into `Ancestry.labels`
    parent_place: Tensor  # [rows]
    family: Tensor  # [rows]; which of the distinct parents is each one's
    family_place: Tensor  # [parents]
    family_slot: Tensor  # [parents]; counted from the start of the step before


class Ancestry(NamedTuple):
    visits: list[Visit]  # for each step but the first
    labels: Tensor  # the distinct labels of all visited rows
    scored_place: Tensor  # [scored rows]
    places: int


def trace(
    scored: Tensor, parents: Sequence[Tensor], labels: Sequence[Tensor], starts: Sequence[int]
) -> Ancestry:
    """Find the ancestors of the `scored` rows. Step t has the rows starts[t] to starts[t + 1].

    `parents`, as slots, and `labels` have a tensor for each step but the first.
    """
    roots = np.zeros(starts[1], np.int64)  # they have no parent or label; zeros keep their places
    parent = np.concatenate([roots, *(slot.numpy() + starts[t] for t, slot in enumerate(parents))])
    label = np.concatenate([roots, *(label.numpy() for label in labels)])

    visited = _with_ancestors(scored.numpy(), parent, starts)
    place = visited.cumsum() - 1
    rows = np.flatnonzero(visited[starts[1] :]) + starts[1]  # without the roots
    distinct_parents, family = np.unique(parent[rows], return_inverse=True)
    distinct_labels, label_index = np.unique(label[rows], return_inverse=True)
    row_bounds = rows.searchsorted(starts[1:]).tolist()
    parent_bounds = distinct_parents.searchsorted(starts).tolist()

    first, visits = int(visited[: starts[1]].sum()), []
    for t in range(len(parents)):
        here, above = slice(*row_bounds[t : t + 2]), slice(*parent_bounds[t : t + 2])
        row, parent_row = rows[here], distinct_parents[above]
        visits.append(
            Visit(
                places=slice(first + here.start, first + here.stop),
                slot=torch.from_numpy(row - starts[t + 1]),
                label_index=torch.from_numpy(label_index[here]),
                parent_place=torch.from_numpy(place[parent[row]]),
                family=torch.from_numpy(family[here] - above.start),
                family_place=torch.from_numpy(place[parent_row]),
                family_slot=torch.from_numpy(parent_row - starts[t]),
            )
        )
    scored_place = torch.from_numpy(place[scored.numpy()])
    return Ancestry(visits, torch.from_numpy(distinct_labels), scored_place, first + len(rows))


def _with_ancestors(rows: Ints, parent: Ints, starts: Sequence[int]) -> np.ndarray:
    """For each row, whether it is one of `rows` or an ancestor of one."""
    needed = np.zeros(len(parent), bool)
    needed[rows] = True
    for start, end in reversed(list(pairwise(starts[1:]))):
        needed[parent[start:end][needed[start:end]]] = True
    return needed

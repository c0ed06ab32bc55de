"""Which hypotheses a backward pass has to visit. numpy is quicker than torch at so little."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raybeam.data.encoding import Ints


class Visit(NamedTuple):
    """One step's rows that have a gradient, and their distinct parents."""

    row: Tensor  # [rows]
    slot: Tensor  # [rows]; the same, counted from the start of the step
    its_parent: Tensor  # [rows]; each one's parent's row
    label_index: Tensor  # [rows]; into `Ancestry.labels`
    parent_index: Tensor  # [rows]; into the distinct parents of all steps
    parent_range: slice  # this step's part of those
    parent_row: Tensor  # [parents]
    parent_slot: Tensor  # [parents]; the same, counted from the start of the step before


class Ancestry(NamedTuple):
    visits: list[Visit]  # for each step but the first
    labels: Tensor  # the distinct labels of all visited rows
    parents: int  # how many distinct parents they have


def trace(
    scored: Tensor, parents: Sequence[Tensor], labels: Sequence[Tensor], starts: Sequence[int]
) -> Ancestry:
    """Find the ancestors of the `scored` rows. Step t has the rows starts[t] to starts[t + 1].

    `parents`, as slots, and `labels` have a tensor for each step but the first.
    """
    roots = np.zeros(starts[1], np.int64)  # they have no parent or label; zeros keep their places
    parent = np.concatenate([roots, *(slot.numpy() + starts[t] for t, slot in enumerate(parents))])
    label = np.concatenate([roots, *(label.numpy() for label in labels)])

    rows = _with_ancestors(scored.numpy(), parent, starts)
    distinct_parents, parent_index = np.unique(parent[rows], return_inverse=True)
    distinct_labels, label_index = np.unique(label[rows], return_inverse=True)
    row_bounds = rows.searchsorted(starts[1:]).tolist()
    parent_bounds = distinct_parents.searchsorted(starts).tolist()

    visits = []
    for t in range(len(parents)):
        here, above = slice(*row_bounds[t : t + 2]), slice(*parent_bounds[t : t + 2])
        row, parent_row = rows[here], distinct_parents[above]
        visits.append(
            Visit(
                row=torch.from_numpy(row),
                slot=torch.from_numpy(row - starts[t + 1]),
                its_parent=torch.from_numpy(parent[row]),
                label_index=torch.from_numpy(label_index[here]),
                parent_index=torch.from_numpy(parent_index[here]),
                parent_range=above,
                parent_row=torch.from_numpy(parent_row),
                parent_slot=torch.from_numpy(parent_row - starts[t]),
            )
        )
    return Ancestry(visits, torch.from_numpy(distinct_labels), len(distinct_parents))


def _with_ancestors(rows: Ints, parent: Ints, starts: Sequence[int]) -> Ints:
    """The rows and their ancestors, in order, without the first step's."""
    needed = np.zeros(len(parent), bool)
    needed[rows] = True
    for start, end in reversed(list(pairwise(starts[1:]))):
        needed[parent[start:end][needed[start:end]]] = True
    needed[: starts[1]] = False
    return np.flatnonzero(needed)

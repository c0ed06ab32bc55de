"""The table that closes `raybeam sweep`."""

from collections.abc import Sequence

import pandas as pd

from raybeam.console.terminal import console, print_table, say
from raybeam.errors import printable
from raybeam.report.summary import SweepSummary
from raybeam.store.schema import Row
from raybeam.text import count

MAX_SAMPLES_SHOWN = 30


def print_summary(name: str, results: Sequence[Row]) -> None:
    """Print a table for each corpus and metric, with its best cell marked.

    `results` are rows of `runs/`, each with the columns `given_keys` and `search` of `sweeps/`.
    """
    for i, sweep in enumerate(SweepSummary.split(name, pd.DataFrame(results))):
        table, marks = sweep.table(), bool(sweep.axes)
        shown = table.rows if sweep.search is None else table.rows[:MAX_SAMPLES_SHOWN]
        console.print("\n" * (i > 0) + printable(table.caption), end="\n\n")
        rows = [[f"{e} *" if e.is_best and marks else e for e in row] for row in shown]
        print_table(table.header, rows)
        if hidden := len(table.rows) - len(shown):
            say(f"and {count(hidden, 'more configuration')}")
        if marks and sweep.best is not None:
            say(f"\n* best on dev: {printable(sweep.label(sweep.best))}")

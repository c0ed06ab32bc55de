"""Drawing a search's samples, and finding in `sweeps/` those that were drawn before.

A draw depends only on the search's seed and on what the folder holds. So no state has to outlive a
process, and a search that is killed goes on as it would have.
"""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from itertools import cycle, islice
from statistics import mean
from typing import Any, NamedTuple

import numpy as np

from raybeam.config.run import Run
from raybeam.errors import InputError
from raybeam.spaces.distributions import Distribution, Search
from raybeam.spaces.references import read_value
from raybeam.spaces.space import Grid, Space
from raybeam.store.folder import ResultsFolder
from raybeam.store.older import with_path
from raybeam.store.schema import RESULTS
from raybeam.sweeps.defaults import Defaults

MAX_ATTEMPTS = 1000  # to draw a sample that is new, valid and not excluded


class Sample(NamedTuple):
    values: dict[str, Any]  # of the sampled keys
    runs: list[Run]  # one for each seed


@dataclass
class Series:
    """The samples for one corpus and one combination of the listed values, apart from the seeds."""

    space: Space
    search: Search
    grid: Grid
    defaults: Defaults
    among_corpora: bool
    samples: list[Sample] = field(default_factory=list)
    run_ids: set[str] = field(default_factory=set)
    is_exhausted: bool = False

    @cached_property
    def id(self) -> str:
        """Leaves out the number of samples, the scheduler and the seeds, which may change."""
        grid, search = self.grid, self.search
        values = grid.values if "seed" in grid.distributions else grid.values | {"seed": []}
        corpus = self.defaults.dataset.fingerprint
        return digest([corpus, search.algorithm, search.seed, grid.epochs_factor, values])

    @property
    def id_with_paths(self) -> str:
        """Its id in a folder whose rows name an encoder by its whole path."""
        values = dict(self.grid.values)
        match values.get("encoder"):
            case [Distribution() as one]:
                names = tuple(name and with_path(name) for name in one.arguments)
                values["encoder"] = [replace(one, arguments=names)]
            case [str(name)]:
                values["encoder"] = [with_path(name)]
        return replace(self, grid=replace(self.grid, values=values)).id

    @property
    def left(self) -> int:
        """The number of samples that are still to be drawn."""
        size = math.prod(one.size for one in self.grid.distributions.values())
        return 0 if self.is_exhausted else int(min(self.search.samples, size)) - len(self.samples)

    def add(self, values: dict[str, Any]) -> bool:
        """Take a sample, unless it is excluded, invalid, or the same as an earlier one."""
        try:
            runs = self._runs(self.grid.fixed(values))
        except InputError:  # such as a number of heads that does not divide a size
            return False
        if is_new := bool(runs) and runs[0].id not in self.run_ids:
            self.run_ids.add(runs[0].id)
            self.samples.append(Sample(values, runs))
        return is_new

    def draw(self, scores: Mapping[str, float] | None = None) -> list[Run]:
        """Add a sample, and return its runs. Given the `scores` by run id, Optuna chooses it."""
        rng = np.random.default_rng([self.search.seed, len(self.samples)])
        distributions = sorted(self.grid.distributions.items())
        if scores is not None and self.add(self._ask_optuna(scores, int(rng.integers(2**32)))):
            return self.samples[-1].runs
        for _ in range(MAX_ATTEMPTS):
            if self.add({key: distribution.draw(rng) for key, distribution in distributions}):
                return self.samples[-1].runs
        self.is_exhausted = True
        return []

    @cached_property
    def span(self) -> list[list[Run]]:
        """The runs of a few samples that cover the distributions, with the largest first."""
        return [self._runs(grid) for grid in reversed(self.grid.span())]

    def _runs(self, grid: Grid) -> list[Run]:
        corpus = self.defaults.dataset.name, self.defaults.dataset.fingerprint, self.among_corpora
        return [self.space.run(point, *corpus) for point in grid.points(self.defaults)]

    def _ask_optuna(self, scores: Mapping[str, float], seed: int) -> dict[str, Any]:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        distributions = dict(sorted(self.grid.distributions.items()))
        space = {key: distribution.for_optuna() for key, distribution in distributions.items()}
        sampler = optuna.samplers.TPESampler(seed=seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(
            optuna.trial.create_trial(params=values, distributions=space, value=mean(known))
            for values, runs in self.samples
            if (known := [scores[run.id] for run in runs if run.id in scores])
        )
        return {key: distributions[key].rounded(v) for key, v in study.ask(space).params.items()}


class Sampler:
    """All series of a search."""

    def __init__(self, space: Space, search: Search, corpora: Sequence[Defaults]) -> None:
        if search.algorithm == "optuna" and not find_spec("optuna"):
            raise InputError("algorithm: optuna needs Optuna. Install it with: pip install optuna")
        self.space, self.search = space, search
        self.series = [
            Series(space, search, part, defaults, len(corpora) > 1)
            for defaults in corpora
            for grid in space.grids
            for part in grid.split(defaults)
        ]
        asked = [[series.id, series.grid.values.get("seed")] for series in self.series]
        self.sweep_id = digest([space.name, asked])

    def load(self, folder: ResultsFolder) -> None:
        """Take the stored samples: this sweep's, and then those that others drew for its series."""
        columns = ["sweep_id", "launched_at", "sample"]
        rows = folder.table("sweeps").scan(columns=columns).rows.drop_null().to_pylist()
        rows.sort(key=lambda row: (row["sweep_id"] != self.sweep_id, row["launched_at"]))
        stored: dict[str, list[dict[str, Any]]] = {}
        for sample in map(json.loads, dict.fromkeys(row["sample"] for row in rows)):
            stored.setdefault(sample["series"], []).append(sample["values"])
        for series in self.series:
            for series_id in dict.fromkeys([series.id_with_paths, series.id]):
                for values in stored.get(series_id, []):
                    if values.get("encoder"):
                        values["encoder"] = read_value("encoder", values["encoder"])
                    if series.left:
                        series.add(values)

    def draw_at_random(self) -> None:
        """Draw all that a random search lacks, since it waits for no results."""
        for series in self.series if self.search.algorithm == "random" else ():
            while series.left:
                series.draw()

    def draw_from_results(self, folder: ResultsFolder) -> list[Run]:
        """Have Optuna choose one sample, for the series that lacks the most."""
        series = max(self.series, key=lambda series: series.left)
        return series.draw(_scores(folder, [run for _, runs in series.samples for run in runs]))

    def drawn(self) -> Iterator[tuple[Run, Series, Sample]]:
        for series in self.series:
            yield from ((run, series, sample) for sample in series.samples for run in sample.runs)

    def span(self) -> list[Run]:
        return [run for series in self.series for runs in series.span for run in runs]

    def stand_ins(self) -> list[Run]:
        """Return as many runs as are still to be drawn."""
        samples = (runs for one in self.series for runs in islice(cycle(one.span), one.left))
        return [run for runs in samples for run in runs]

    def columns(self) -> list[dict[str, str]]:
        """Return what `sweeps/` says of the search, for each run that has been drawn."""
        drawn = list(self.drawn())
        size = len({run.id for run, _, _ in drawn}) + len(self.stand_ins())
        distributions = {k: d for grid in self.space.grids for k, d in grid.distributions.items()}
        search = _json(self.search.model_dump() | {"runs": size, "distributions": distributions})
        return [
            {"search": search, "sample": _json({"series": series.id, "values": sample.values})}
            for _, series, sample in drawn
        ]


def stored_scores(folder: ResultsFolder, runs: list[Run]) -> dict[str, list[float]]:
    """Return each run's dev score after each of its sound epochs, by the metric that it selects."""
    metrics = {run.id: f"dev_{run.config.select}" for run in runs}
    scores: dict[str, list[float]] = {run_id: [] for run_id in metrics}
    for row in folder.table("epochs").read(metrics).to_pylist():
        if (score := row[metrics[row["run_id"]]]) is not None:
            scores[row["run_id"]].append(score)
    return scores


def _scores(folder: ResultsFolder, runs: list[Run]) -> dict[str, float]:
    """A pruned run is worth its best epoch so far, and one that diverged is worth nothing."""
    epochs = stored_scores(folder, runs)
    return {
        run_id: 0.0 if row["status"] == "diverged" else max(epochs[run_id])
        for run_id, row in folder.read_runs(epochs).items()
        if row["status"] in RESULTS
    }


def digest(content: Any) -> str:
    return hashlib.sha256(_json(content, sort_keys=True).encode()).hexdigest()[:16]


def _json(content: Any, sort_keys: bool = False) -> str:
    return json.dumps(content, sort_keys=sort_keys, default=Distribution.as_written)

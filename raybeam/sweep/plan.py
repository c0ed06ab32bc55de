"""What a launch asks for, and how much of it the results folder still lacks."""

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from raybeam.data.encoding import Dataset
from raybeam.results.folder import ResultsFolder
from raybeam.results.schema import SETTLED, Row
from raybeam.sweep.space import Space
from raybeam.training.run import Run


@dataclass(frozen=True)
class Plan:
    space: Space
    dataset: Dataset
    folder: ResultsFolder
    runs: list[Run]  # one for each point of the space; two presets may come to the same run
    epochs_factors: list[int]  # of each of those

    @classmethod
    def of(cls, space: Space, dataset: Dataset, folder: ResultsFolder) -> Self:
        points = space.points()
        runs = [Run(point.config, dataset.name, dataset.fingerprint) for point in points]
        return cls(space, dataset, folder, runs, [point.epochs_factor for point in points])

    def results(self) -> list[Row]:
        """Each run as it was asked for, with its stored outcome if it has one."""
        return [(self.folder.read_run(run.id) or {}) | run.columns() for run in self.runs]

    def missing(self) -> list[Run]:
        """The runs to train, each once. The longest come first, so that few cores idle last."""
        missing: dict[str, Run] = {}
        for run, result in zip(self.runs, self.results(), strict=True):
            if result.get("status") not in SETTLED:
                missing.setdefault(run.id, run)
        return sorted(missing.values(), key=work, reverse=True)

    def record(self, command: str) -> None:
        """Make the folder and note the launch in `sweeps/`, unless the same one is there."""
        self.folder.create()
        points = [(run.id, run.config.preset) for run in self.runs]
        asked = json.dumps([self.space.name, points, self.epochs_factors])
        sweep_id = hashlib.sha256(asked.encode()).hexdigest()[:16]
        if not self.folder.has("sweeps", sweep_id):
            launch = {
                "sweep_id": sweep_id,
                "sweep": self.space.name,
                "launched_at": datetime.now(UTC),
                "command": command,
                "given_keys": self.space.keys,
            }
            rows = [
                launch | run.columns() | {"epochs_factor": factor}
                for run, factor in zip(self.runs, self.epochs_factors, strict=True)
            ]
            self.folder.write("sweeps", sweep_id, rows)


def work(run: Run) -> float:
    """A rough guess at a run's duration, in no unit: only ratios are used."""
    config = run.config
    shared = 4 if config.model == "main" else 1.5  # what a token costs besides its hypotheses
    return config.epochs * (shared + config.beam_size) * (1 + 8 / config.batch_size)

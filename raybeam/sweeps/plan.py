"""What a launch asks for, and how much of it the results folder still lacks."""

import hashlib
import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

from raybeam.config import Config, Run
from raybeam.data.encoding import Dataset
from raybeam.data.reading import DataRequest
from raybeam.data.sources import load_requested
from raybeam.errors import InputError
from raybeam.store.folder import ResultsFolder
from raybeam.store.leases import delete_abandoned_leases
from raybeam.store.schema import SETTLED, Row
from raybeam.sweeps.space import Space


@dataclass(frozen=True)
class Plan:
    space: Space
    dataset: Dataset
    folder: ResultsFolder
    runs: list[Run]  # one for each point of the space; two presets may come to the same run
    epochs_factors: list[int]  # of each of those

    @classmethod
    def of(cls, space: Space, data: Dataset | DataRequest, folder: ResultsFolder) -> Self:
        points = space.points()
        outputs = {p.config.task: p.config.component("task").traits.output for p in points}
        dataset = data if isinstance(data, Dataset) else _load(data, outputs)
        runs = [Run(point.config, dataset.name, dataset.fingerprint) for point in points]
        return cls(space, dataset, folder, runs, [point.epochs_factor for point in points])

    def results(self) -> list[Row]:
        """Each run as it was asked for, with its stored outcome if it has one."""
        stored = self.folder.read_runs([run.id for run in self.runs])
        return [stored.get(run.id, {}) | run.columns() for run in self.runs]

    def missing(self, results: list[Row] | None = None) -> list[Run]:
        """The runs to train, each once. The longest come first, so that few cores idle last."""
        missing: dict[str, Run] = {}
        for run, result in zip(self.runs, results or self.results(), strict=True):
            if result.get("status") not in SETTLED:
                missing.setdefault(run.id, run)
        return sorted(missing.values(), key=lambda run: work(run.config), reverse=True)

    def changed_data(self) -> str | None:
        """A warning, if the folder knows a corpus of this name with other content."""
        name, now = self.dataset.name, self.dataset.fingerprint
        launches = self.folder.read("sweeps")
        earlier = launches[launches.dataset == name].data_fingerprint.unique()
        if not len(earlier) or now in earlier:
            return None
        return (
            f"The data in {name} has changed: its fingerprint was {' or '.join(earlier)}, and is "
            f"now {now}. Runs on the earlier data are kept, but neither reused nor mixed in."
        )

    def record(self, command: str) -> None:
        """Make the folder and note the launch in `sweeps/`, unless the same one is there."""
        self.folder.create()
        points = [(run.id, run.config.preset) for run in self.runs]
        asked = json.dumps([self.space.name, points, self.epochs_factors])
        sweep_id = hashlib.sha256(asked.encode()).hexdigest()[:16]
        if not self.folder.table("sweeps").has(sweep_id):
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
            self.folder.table("sweeps").write(sweep_id, rows)

    def tidy(self) -> None:
        """Remove what a launch leaves if it is killed just as a run ends."""
        for run_id, row in self.folder.read_runs(self.folder.runs_with_checkpoints()).items():
            if row["status"] in SETTLED:
                self.folder.delete_checkpoints(run_id)
        delete_abandoned_leases(self.folder.storage)


def _load(request: DataRequest, outputs: dict[str, str]) -> Dataset:
    """Read the corpus as the tasks need it. `outputs` says what each task predicts."""
    tree_task = next((task for task, output in outputs.items() if output == "trees"), None)
    if tree_task:
        if request.reading.label != "tree" and (len(outputs) > 1 or request.reading.label):
            raise InputError(
                f"task={tree_task} reads trees, so all of a sweep's runs need --label tree."
            )
        request = request._replace(reading=replace(request.reading, label="tree"))
    corpus = load_requested(request)
    if tree_task and not corpus.splits["train"][0].heads:
        raise InputError(
            f"{corpus.name} has no trees. Give --data a treebank, such as ud-ewt-small."
        )
    return Dataset.of(corpus)


def work(config: Config) -> float:
    """A rough guess at a run's duration, in no unit: only ratios are used."""
    model = config.component("model").traits
    per_token = model.time_per_token + config.beam_size * model.time_per_hypothesis
    return config.epochs * per_token * (1 + 8 / config.batch_size)

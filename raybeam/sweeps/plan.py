"""The runs that a command asks for, and which of them the results folder still lacks."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

from raybeam.config import Config, Run
from raybeam.data.encoding import Dataset
from raybeam.data.reading import DataRequest
from raybeam.data.sources import load_requested
from raybeam.errors import InputError
from raybeam.store.folder import ResultsFolder
from raybeam.store.leases import Activity, delete_abandoned_leases, hold_lease
from raybeam.store.schema import SETTLED, Row
from raybeam.sweeps.space import Space

FEW_UPDATES = 1000  # with fewer, the default recipe may leave a model undertrained


@dataclass(frozen=True)
class Plan:
    space: Space
    dataset: Dataset
    folder: ResultsFolder
    runs: list[Run]  # one for each point of the space; two presets can give the same run
    epochs_factors: list[int]  # one for each run
    command: str  # stored with the results, so that `raybeam status` can say how to resume

    @classmethod
    def of(cls, space: Space, data: Dataset | DataRequest, out: str, command: str = "") -> Self:
        """Check the results folder, the space and the data. Nothing is started or written."""
        folder, points = ResultsFolder.open(out), space.points()
        outputs = {p.config.task: p.config.component("task").traits.output for p in points}
        dataset = data if isinstance(data, Dataset) else _load(data, outputs)
        runs = [Run(point.config, dataset.name, dataset.fingerprint) for point in points]
        return cls(space, dataset, folder, runs, [p.epochs_factor for p in points], command)

    def results(self) -> list[Row]:
        """Return each run's keys, merged with its row in `runs/` if it has ended."""
        stored = self.folder.read_runs([run.id for run in self.runs])
        return [stored.get(run.id, {}) | run.columns() for run in self.runs]

    def missing(self, results: list[Row] | None = None) -> list[Run]:
        """Return the distinct runs to train, longest first, so that few cores idle at the end."""
        missing: dict[str, Run] = {}
        for run, result in zip(self.runs, results or self.results(), strict=True):
            if result.get("status") not in SETTLED:
                missing.setdefault(run.id, run)
        return sorted(missing.values(), key=lambda run: work(run.config), reverse=True)

    def changed_data_warning(self) -> str | None:
        """Warn if the folder has runs on a corpus with the same name but other content."""
        name, now = self.dataset.name, self.dataset.fingerprint
        sweeps = self.folder.read("sweeps")
        earlier = sweeps[sweeps.dataset == name].data_fingerprint.unique()
        if not len(earlier) or now in earlier:
            return None
        return (
            f"The data in {name} has changed: its fingerprint was {' or '.join(earlier)}, and is "
            f"now {now}. Runs on the earlier data are kept, but neither reused nor mixed in."
        )

    def few_updates_warning(self, runs: Sequence[Run]) -> str | None:
        """Warn if a run would make few updates, unless the user chose a recipe or batch size."""
        if not runs or {"recipe", "batch_size"} & set(self.space.keys):
            return None
        sentences = len(self.dataset.splits["train"].lengths)
        updates = min(r.config.epochs * math.ceil(sentences / r.config.batch_size) for r in runs)
        if updates >= FEW_UPDATES:
            return None
        return (
            f"With the default recipe, a run would make only {updates} update{'s' * (updates > 1)} "
            "here, which may be too few. Try recipe=paper, which updates after every sentence, or "
            "give recipe=fast to keep the default and hide this warning."
        )

    @contextmanager
    def lease(
        self, runs: Sequence[Run], activity: Callable[[], Activity]
    ) -> Iterator[tuple[ResultsFolder, list[Run]]]:
        """Lease the runs and record the plan. Yield the folder to write to and what is missing."""
        self.folder.create()
        with hold_lease(self.folder, [run.id for run in runs], activity) as folder:
            self.record()
            yield folder, self.missing()  # another process may just have trained some

    def record(self) -> None:
        """Create the folder, and add this plan to `sweeps/` unless it is already there."""
        points = [(run.id, run.config.preset) for run in self.runs]
        asked = json.dumps([self.space.name, points, self.epochs_factors])
        sweep_id = hashlib.sha256(asked.encode()).hexdigest()[:16]
        if not self.folder.table("sweeps").has(sweep_id):
            self.folder.create()
            sweep = {
                "sweep_id": sweep_id,
                "sweep": self.space.name,
                "launched_at": datetime.now(UTC),
                "command": self.command,
                "given_keys": self.space.keys,
            }
            rows = [
                sweep | run.columns() | {"epochs_factor": factor}
                for run, factor in zip(self.runs, self.epochs_factors, strict=True)
            ]
            self.folder.table("sweeps").write(sweep_id, rows)

    def clean_up(self) -> None:
        """Delete the checkpoints and leases that killed processes have left behind."""
        for run_id, row in self.folder.read_runs(self.folder.runs_with_checkpoints()).items():
            if row["status"] in SETTLED:
                self.folder.delete_checkpoints(run_id)
        delete_abandoned_leases(self.folder.storage)


def _load(request: DataRequest, outputs: dict[str, str]) -> Dataset:
    """Read the corpus as the tasks need it. `outputs` says what each task predicts."""
    tree_task = next((task for task, output in outputs.items() if output == "trees"), None)
    if tree_task:
        if request.reading.label != "tree" and (len(outputs) > 1 or request.reading.label):
            raise InputError(f"task={tree_task} reads trees, so all runs need --label tree.")
        request = request._replace(reading=replace(request.reading, label="tree"))
    corpus = load_requested(request)
    if tree_task and not corpus.splits["train"][0].heads:
        raise InputError(f"{corpus.name} has no trees. Use a treebank, such as ud-ewt-small.")
    return Dataset.of(corpus)


def work(config: Config) -> float:
    """Roughly estimate a run's duration in arbitrary units. Only ratios are meaningful."""
    model = config.component("model").traits
    per_token = model.time_per_token + config.beam_size * model.time_per_hypothesis
    return config.epochs * per_token * (1 + 8 / config.batch_size)

"""A run as a plain Tune trainable, for a Tuner of the user's own.

Tune may stop or pause a trial between any two steps, and two trials may have the same run. So a
trial keeps nothing between steps: each leases the run, resumes it from its checkpoint for one
epoch, and lets go. An epoch that the folder already has is only reported.
"""

import json
import math
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import tune

from raybeam.assets.plugins.parcels import Parcel
from raybeam.config import Run, UserFile
from raybeam.errors import InputError, RunError, warn
from raybeam.runtime.self_check import check_gpus
from raybeam.spaces.space import Space
from raybeam.spaces.syntax import space_of
from raybeam.store.folder import ResultsFolder, read_search, write_search
from raybeam.store.leases import RENEWAL_SECONDS, Activity, LeaseError, hold_lease
from raybeam.store.repair import repair, retire
from raybeam.store.schema import METRICS, SETTLED, Row
from raybeam.sweeps.options import ComputeOptions
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.ray.fitting import check_local_memory
from raybeam.sweeps.ray.trial import place
from raybeam.sweeps.sampling import digest
from raybeam.training.reuse import check_reuse
from raybeam.training.run import Listener, record_pruned, train_and_record

SEARCH = json.dumps({"algorithm": "tuner", "scheduler": "tuner", "distributions": {}})
"""A trial cannot see how its keys were chosen."""

NOTE = "run.json"  # in Tune's checkpoint
KEYS_CHANGED = (
    "The scheduler has given this trial other keys in the middle of its run, as Population Based "
    "Training does. A run id stands for one configuration from its first epoch to its last, so "
    "raybeam refuses that. Use a scheduler that only stops or pauses, such as ASHA or HyperBand."
)


def trainable_of(base: Plan, out: str, compute: ComputeOptions) -> type[tune.Trainable]:
    """`base` is the plan of the one run that a trial with an empty config would train."""
    base.folder.create()
    repair(base.folder, warn)
    base.keep_encoders()
    trainable = tune.with_parameters(
        RunTrainable,
        base=base,
        out=out if base.folder.storage.on_s3 else base.folder.storage.root,
        parcel=Parcel.of(base.user_files()),
        compute=compute,
    )
    trainable.__name__ = "raybeam"  # starts the names of the experiment and its trials
    return tune.with_resources(trainable, {"cpu": compute.threads})


class RunTrainable(tune.Trainable):
    def setup(  # type: ignore[override]
        self,
        config: dict[str, Any],
        base: Plan,
        out: str,
        parcel: Parcel,
        compute: ComputeOptions,
    ) -> None:
        self.base, self.out, self.parcel, self.compute = base, out, parcel, compute
        self.files: list[UserFile] = []
        self.run: Run | None = None  # known from the first step on, where Tune shows errors best
        self.restored_id: str | None = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.run = self.restored_id = None
        return True

    def step(self) -> Row:
        run, epoch = self.run or self._begin(), self.iteration + 1
        self.run = run
        with self.parcel.using(self.files):
            while not (result := self._stored_result(run, epoch)):
                if result := self._with_lease(run.id, partial(self._train, run, epoch)):
                    break
        return result | {"should_checkpoint": True}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Name the run, whose state stays in the results folder. The last one has the model too."""
        if self.run:
            note = {"run_id": self.run.id, "epoch": self.iteration}
            Path(checkpoint_dir, NOTE).write_text(json.dumps(note))
            model = self.folder.model(self.run.id)
            for name in self.folder.storage.walk(f"models/{self.run.id}") if self.is_over else ():
                path = Path(checkpoint_dir, relative := name.split("/", 2)[2])
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(model.read(relative) or b"")

    def load_checkpoint(self, checkpoint: Any) -> None:
        self.restored_id = json.loads(Path(checkpoint, NOTE).read_text())["run_id"]

    def cleanup(self) -> None:
        """A run that Tune has stopped or paused is pruned, unless another trial is training it."""
        if (run := self.run) and not self.is_over:
            with suppress(LeaseError), hold_lease(self.folder, [run.id]) as folder:
                row, epochs = _stored(folder, run)
                if row.get("status") not in SETTLED and len(epochs) > (row.get("last_epoch") or 0):
                    record_pruned(folder, run)

    def _begin(self) -> Run:
        """Make the trial's run, and add it to the search in `sweeps/`."""
        self.folder = ResultsFolder.open_existing(self.out)  # with a writer's id of its own
        self.is_over = False
        with self.parcel.using([]):  # for paths among the keys
            own = space_of(self.config, self.base.space.name)
        self.files = self.parcel.open()
        with self.parcel.using(self.files):
            return self._plan(own)

    def _plan(self, own: Space) -> Run:
        if own.search or len(own.grids) > 1 or own.size > 1:
            raise InputError("A trial takes one value for each key. For a list, use tune.choice.")
        space = self.base.space.override(own.grids[0].values)
        plan = Plan.of(space, list(self.base.datasets.values()), self.out, self.base.command)
        (run,), (usual,) = plan.runs, self.base.runs
        if len({one.config.component("task").traits.output for one in (run, usual)}) > 1:
            task = run.config.task
            raise InputError(f"task={task} reads the corpus anew, so give it to raybeam.trainable.")
        if self.restored_id not in (None, run.id):
            raise InputError(KEYS_CHANGED)

        if plan.resumed is not None:
            warn(next(plan.notices()))
        self.on_gpu = bool(ray.get_gpu_ids()) and check_gpus()
        plan.keep_encoders()
        check_local_memory([run], plan.datasets, self.on_gpu)
        check_reuse([run], plan.datasets, self.folder)
        sweep_id = digest([space.name, run.data_fingerprint, SEARCH])
        row = plan.sweep_rows(sweep_id)[0] | {"search": SEARCH}
        while not any(old["run_id"] == run.id for old in read_search(self.folder, sweep_id)):
            self._with_lease(sweep_id, lambda folder: _append(folder, row))
        return replace(run, label=own.run(run.config, "", "", among_corpora=False).label)

    def _with_lease(self, owner: str, action: Callable[[ResultsFolder], Row | None]) -> Row | None:
        """If another process has the lease, only wait a moment."""
        activity = Activity(places={owner: place()})
        try:
            with hold_lease(self.folder, [owner], lambda: activity) as folder:
                return action(folder)
        except LeaseError:
            time.sleep(random.SystemRandom().uniform(0, RENEWAL_SECONDS))
            return None

    def _stored_result(self, run: Run, epoch: int) -> Row | None:
        """Return an epoch's result if the folder has it, and shows whether it is the last."""
        row, epochs = _stored(self.folder, run)
        is_settled = row.get("status") in SETTLED
        if len(epochs) <= epoch and not is_settled:
            return None
        self.is_over = is_settled and epoch >= len(epochs)
        return _result(epochs[min(epoch, len(epochs)) - 1], self.is_over)

    def _train(self, run: Run, epoch: int, folder: ResultsFolder) -> Row | None:
        """Train up to `epoch`. If that is the last, the run's model and row are written too."""
        if result := self._stored_result(run, epoch):  # another trial was faster
            return result
        retire(folder, [run.id])
        backend = self.compute.backend(run.config, self.on_gpu)
        dataset = self.base.datasets[run.data_fingerprint]
        try:
            row = train_and_record(run, dataset, folder, backend, _Until(epoch))
        except _Reached as reached:
            return _result(reached.args[0], is_last=False)
        if row["status"] == "failed":
            self.is_over = True
            raise RunError(f"{row['error']}\n\n{row['traceback']}")
        return None


class _Reached(BaseException):
    """Leaves the epoch loop without counting as the run's error. It holds the epoch's row."""


class _Until(Listener):
    def __init__(self, epoch: int) -> None:
        self.epoch = epoch

    def on_notice(self, text: str) -> None:
        if self.epoch == 1:
            warn(text)

    def on_continue(self, epochs: Sequence[Row]) -> None:
        if len(epochs) >= self.epoch:
            raise _Reached(epochs[self.epoch - 1])


def _stored(folder: ResultsFolder, run: Run) -> tuple[Row, list[Row]]:
    """Return the run's row, which is empty unless it has ended, and its epochs."""
    row = folder.read_runs([run.id]).get(run.id, {})
    return row, folder.table("epochs").read([run.id]).to_pylist()


def _append(folder: ResultsFolder, row: Row) -> None:
    stored = read_search(folder, row["sweep_id"])
    if all(old["run_id"] != row["run_id"] for old in stored):
        write_search(folder, [*stored, row], stored)


def _result(row: Row, is_last: bool) -> Row:
    """Tune demands its metric in every result, so an epoch that diverged has NaN for scores."""
    has_diverged = row.get("dev_accuracy") is None
    lacking = ["train_accuracy", *(f"dev_{name}" for name in METRICS)] if has_diverged else []
    known = {name: value for name, value in row.items() if value is not None}
    return dict.fromkeys(lacking, math.nan) | known | {"done": is_last}

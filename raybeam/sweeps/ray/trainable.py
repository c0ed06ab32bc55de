"""A run as a plain Tune trainable, for a Tuner of the user's own.

Tune may stop or pause a trial between any two steps, and two trials may have the same run. So an
epoch that the folder has is only reported, and a trial holds the run's lease only during a step.
"""

import json
import math
import random
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray import tune

from raybeam.assets.plugins.parcels import Parcel
from raybeam.assets.registry import Asset
from raybeam.config.run import Run
from raybeam.errors import InputError, RunError, warn
from raybeam.runtime.host import capacity
from raybeam.runtime.limits import check_training
from raybeam.runtime.options import ComputeOptions
from raybeam.spaces.space import Point, Space
from raybeam.spaces.syntax import space_of
from raybeam.store.folder import ResultsFolder, read_search, write_search
from raybeam.store.leases import RENEWAL_SECONDS, Activity, LeaseError, hold_lease
from raybeam.store.repair import repair, retire
from raybeam.store.schema import METRICS, SETTLED, Row, metrics_of
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.ray.trial import has_gpu, place
from raybeam.sweeps.sampling import digest
from raybeam.training.events import Due, Ended, Event, Notice
from raybeam.training.launch import keep_pretrained
from raybeam.training.records import record_pruned
from raybeam.training.reuse import check_reuse
from raybeam.training.run import train_run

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
    keep_pretrained(base)
    trainable = tune.with_parameters(
        RunTrainable,
        base=base,
        out=out if base.folder.storage.on_s3 else base.folder.storage.root,
        parcel=Parcel.of(base.runs[0].user_files()),
        compute=compute,
    )
    trainable.__name__ = "raybeam"  # starts the names of the experiment and its trials
    return tune.with_resources(trainable, {"cpu": compute.threads or 1})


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
        self.files: list[Asset] = []
        self.run: Run | None = None  # known from the first step on, where Tune shows errors best
        self.restored_id: str | None = None
        self.training: Generator[Event, None, None] | None = None  # which waits between steps
        self.epochs_trained = 0  # by it

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.run = self.restored_id = None
        return True

    def step(self) -> Row:
        run = self.run = self.run or self._begin()
        activity = Activity(places={run.id: place()})
        with self.parcel.using(self.files):
            while not (result := self._stored_result(run)):
                with (
                    _unless_leased(),
                    hold_lease(self.folder, [run.id], lambda: activity) as folder,
                ):
                    if result := self._stored_result(run) or self._train(run, folder):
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
        self._stop_training()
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
        self.on_gpu, self.dataset = has_gpu(), plan.datasets[run.data_fingerprint]
        keep_pretrained(plan)
        check_training([run], plan.datasets, capacity(self.on_gpu))
        check_reuse([run], plan.datasets, self.folder)
        sweep_id = digest([space.name, run.data_fingerprint, SEARCH])
        row = plan.sweep_rows(sweep_id)[0] | {"search": SEARCH}
        while all(old["run_id"] != run.id for old in read_search(self.folder, sweep_id)):
            with _unless_leased(), hold_lease(self.folder, [sweep_id]) as folder:
                stored = read_search(folder, sweep_id)
                if all(old["run_id"] != run.id for old in stored):
                    write_search(folder, [*stored, row], stored)
        return replace(run, label=own.run(Point(run.config, 1), "", "", among_corpora=False).label)

    def _stored_result(self, run: Run) -> Row | None:
        """Return this step's epoch from the folder. Tune must be told if it is the run's last."""
        (row, epochs), epoch = _stored(self.folder, run), self.iteration + 1
        is_settled = row.get("status") in SETTLED
        if len(epochs) <= epoch and not is_settled:  # only training can tell
            return None
        self.is_over = is_settled and epoch >= len(epochs)
        return _result(epochs[:epoch], self.is_over)

    def _train(self, run: Run, folder: ResultsFolder) -> Row | None:
        """Train up to this step's epoch. If that is the last, the run is stored and has ended."""
        retire(folder, [run.id])
        if len(folder.table("epochs").read([run.id])) != self.epochs_trained:
            self._stop_training()  # another trial has gone on
        if self.training is None:
            backend = self.compute.backend(run.config, self.on_gpu)
            self.training = train_run(run, self.dataset, folder, backend, place())
        for event in self.training:
            match event:
                case Notice(text):
                    warn(text)
                case Due(epochs=epochs) if len(epochs) > self.iteration:
                    self.epochs_trained = len(epochs)
                    return _result(epochs[: self.iteration + 1], is_last=False)
                case Ended(row={"status": "failed"} as row):
                    self.is_over = True
                    raise RunError(f"{row['error']}\n\n{row['traceback']}")
        self._stop_training()
        return None

    def _stop_training(self) -> None:
        if self.training:
            self.training.close()
        self.training = None


@contextmanager
def _unless_leased() -> Iterator[None]:
    """If another process has the lease, only wait a moment."""
    try:
        yield
    except LeaseError:
        time.sleep(random.SystemRandom().uniform(0, RENEWAL_SECONDS))


def _stored(folder: ResultsFolder, run: Run) -> tuple[Row, list[Row]]:
    """Return the run's row, which is empty unless it has ended, and its epochs."""
    row = folder.read_runs([run.id]).get(run.id, {})
    return row, folder.table("epochs").read([run.id]).to_pylist()


def _result(epochs: list[Row], is_last: bool) -> Row:
    """Tune demands its metric in every result, so an epoch that diverged has NaN for scores."""
    scores = ["train_accuracy", *(f"dev_{name}" for name in (*METRICS, *metrics_of(epochs[0])))]
    known = {name: value for name, value in epochs[-1].items() if value is not None}
    lacking = [] if "dev_accuracy" in known else scores
    return dict.fromkeys(lacking, math.nan) | known | {"done": is_last}

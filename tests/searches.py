"""Searches on a few sentences, driven as Tune drives them but in this process."""

from pathlib import Path

import pandas as pd

from raybeam.data.corpus import Corpus
from raybeam.data.encoding import Dataset
from raybeam.data.sources import load_corpus
from raybeam.runtime.options import ComputeOptions
from raybeam.spaces.syntax import space_of
from raybeam.sweeps.dispatch import Dispatcher
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.ray.pruning import Pruner
from raybeam.training.progress import Progress
from raybeam.training.run import Listener, train_and_record

CORPUS = Corpus("few", {split: text[:12] for split, text in load_corpus("toy").splits.items()})
DATASET = Dataset.of(CORPUS)
TINY = {"model": "simplified", "beam_size": 2, "hidden_dim": 8, "batch_size": 4, "epochs": 3}
LR = {"lr": {"loguniform": [0.001, 0.3]}}


def search_plan(folder, keys=LR, data=DATASET, **search):
    space = space_of(TINY | keys | {"search": {"samples": 4} | search}, "mine")
    return Plan.of(space, data, str(folder), "raybeam sweep mine.yaml")


def table(folder, name):
    return pd.read_parquet(Path(folder, name))


class Stopped(BaseException):
    pass


class Killed(BaseException):
    pass


def drive(plan, kill_after=None):
    """Train what the plan lacks, or only so many epochs. Return the number that were trained."""
    progress, trained = Progress(), []

    class Trial(Listener):
        def on_epoch(self, row):
            trained.append(row)
            if len(trained) == kill_after:
                raise Killed

        def on_continue(self, epochs):
            scores = [row["dev_accuracy"] for row in epochs]
            report = {"event": "continue", "run_id": run.id, "scores": scores}
            if dispatcher.should_stop("trial", report):
                dispatcher.on_report("trial", report | {"done": True})
                raise Stopped

    with plan.lease(plan.missing(), progress.activity) as (folder, missing, draws):
        if pruner := Pruner(plan.sampler) if plan.prunes else None:
            pruner.recall(folder, [run for run in plan.runs if run not in missing])
        dispatcher = Dispatcher(missing, folder, progress, 1, draws, pruner)
        while load := dispatcher.assign("trial"):
            (run,) = load.runs
            try:
                backend = ComputeOptions().backend(run.config, on_gpu=False)
                row = train_and_record(run, DATASET, folder, backend, Trial())
                dispatcher.on_report("trial", {"event": "end", "run_id": run.id, "outcome": row})
            except Stopped:
                continue
            except Killed:
                return len(trained)
        assert dispatcher.is_done()
    plan.clean_up()
    return len(trained)

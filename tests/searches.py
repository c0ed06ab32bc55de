"""Searches on a few sentences, driven as Tune drives them but in this process."""

from contextlib import closing
from pathlib import Path

import pandas as pd

from raybeam.data.corpus import Corpus
from raybeam.data.encoding import Dataset
from raybeam.data.sources import load_corpus
from raybeam.runtime.options import ComputeOptions
from raybeam.spaces.syntax import space_of
from raybeam.stacking.loads import Division, Load
from raybeam.sweeps.dispatch import Dispatcher
from raybeam.sweeps.plan import Plan
from raybeam.sweeps.ray.pruning import Pruner
from raybeam.training import launch
from raybeam.training.events import EpochStored
from raybeam.training.progress import Progress
from raybeam.training.run import train_run

CORPUS = Corpus("few", {split: text[:12] for split, text in load_corpus("toy").splits.items()})
DATASET = Dataset.of(CORPUS)
TINY = {"model": "simplified", "beam_size": 2, "hidden_dim": 8, "batch_size": 4, "epochs": 3}
LR = {"lr": {"loguniform": [0.001, 0.3]}}


def search_plan(folder, keys=LR, data=(DATASET,), **search):
    space = space_of(TINY | keys | {"search": {"samples": 4} | search}, "mine")
    return Plan.of(space, data, str(folder), "raybeam sweep mine.yaml")


def table(folder, name):
    return pd.read_parquet(Path(folder, name))


def drive(plan, kill_after=None):
    """Train what the plan lacks, or only so many epochs. Return the number that were trained."""
    progress, trained = Progress(), 0
    with launch.lease(plan, plan.missing(), progress.activity) as leased:
        folder, missing, _ = leased
        if pruner := Pruner(plan.sampler) if plan.prunes else None:
            pruner.recall(folder, [run for run in plan.runs if run not in missing])
        loads = Division(list(map(Load.of, missing)))
        dispatcher = Dispatcher(loads, folder, progress, 1, plan.draws(leased), pruner)
        while load := dispatcher.assign("trial"):
            (run,) = load.runs
            backend = ComputeOptions().backend(run.config, on_gpu=False)
            with closing(train_run(run, DATASET, folder, backend, "here")) as events:
                for event in events:
                    dispatcher.on("trial", event, is_stopped := dispatcher.should_stop(event))
                    if (trained := trained + isinstance(event, EpochStored)) == kill_after:
                        return trained
                    if is_stopped:
                        break
        assert dispatcher.is_done()
    launch.clean_up(plan)
    return trained

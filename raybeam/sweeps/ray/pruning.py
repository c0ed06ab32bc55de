"""Asking Tune's ASHA whether a run should go on.

ASHA is told of runs and not of trials, so an epoch counts once however often its run is retried,
and the epochs of earlier launches can be told to it again.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from ray.tune.schedulers import ASHAScheduler

from raybeam.config.run import Run
from raybeam.store.folder import ResultsFolder
from raybeam.sweeps.sampling import Sampler, stored_scores


class _Trial(NamedTuple):
    trial_id: str  # all that ASHA reads of a trial


class Pruner:
    """A run competes with those of its own series and seed."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._schedulers: dict[tuple[str, int | None], Any] = defaultdict(self._new_scheduler)
        self._scheduler_of: dict[str, Any] = {}  # by run id
        self._epochs_told: Counter[str] = Counter()

    def recall(self, folder: ResultsFolder, runs: list[Run]) -> None:
        """Fill the rungs with the stored epochs of runs that need no training."""
        ended = folder.read_runs([run.id for run in runs])
        for run_id, scores in stored_scores(folder, runs).items():
            is_finished = ended[run_id]["status"] == "finished"  # no last epoch is ever judged
            self.should_stop(run_id, scores[:-1] if is_finished else scores)

    def should_stop(self, run_id: str, scores: Sequence[float]) -> bool:
        """Judge a run at the last of its epochs' scores."""
        scheduler, decision = self._scheduler(run_id), ASHAScheduler.CONTINUE
        for epoch in range(self._epochs_told[run_id] + 1, len(scores) + 1):
            result = {"epoch": epoch, "score": scores[epoch - 1]}
            decision = scheduler.on_trial_result(None, _Trial(run_id), result)
            self._epochs_told[run_id] = epoch
        return decision == ASHAScheduler.STOP

    def _scheduler(self, run_id: str) -> Any:
        for run, series, sample in () if run_id in self._scheduler_of else self._sampler.drawn():
            if run.id not in self._scheduler_of:
                seed = None if "seed" in sample.values else run.config.seed
                self._scheduler_of[run.id] = scheduler = self._schedulers[series.id, seed]
                scheduler.on_trial_add(None, _Trial(run.id))
        return self._scheduler_of[run_id]

    def _new_scheduler(self) -> ASHAScheduler:
        search = self._sampler.search
        return ASHAScheduler(
            time_attr="epoch",
            metric="score",
            mode="max",
            max_t=2**31,  # a run ends by its own `epochs`
            grace_period=search.grace_period,
            reduction_factor=search.reduction_factor,
        )

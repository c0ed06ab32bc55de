"""The path of a stack: one rollout for all of its runs, each with its own weights."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

from torch import Tensor

from raybeam.config.keys import Config
from raybeam.data.batching import Batch
from raybeam.models.pipeline import Pipeline
from raybeam.runtime.paths import PlainPath
from raybeam.search.decoding import Outputs, Scoring, n_best
from raybeam.search.entry import LOSSES, STRATEGIES
from raybeam.search.interfaces import Task
from raybeam.search.rollout import Rollout
from raybeam.stacking.grouped import Groups, Search
from raybeam.stacking.layers import StackedWeights, add_gradients
from raybeam.stacking.taggers import stacked_class

RUN_BUDGET = 2**26
"""The most numbers that one search on a GPU may hold for each run."""


class StackPath(PlainPath):
    """The plain rollout over a batch that holds each sentence once for each run."""

    name = "stack"

    def __init__(self, pipeline: Pipeline, configs: Sequence[Config], budget: int) -> None:
        super().__init__(pipeline, pipeline.model, budget)
        self._scorer_class, self._runs = stacked_class(self.config), len(configs)
        self.weights = StackedWeights.repeat(pipeline.model, len(configs))  # they share their seed
        self.gradients: Tensor = self.weights.rows.new_zeros(self.weights.rows.shape)
        searches = [
            Search(STRATEGIES[c.strategy], LOSSES[c.loss], c.accumulate_scores, c.update_rule)
            for c in configs
        ]
        self._groups = Groups.of(searches, self.gradients.device)

    def select(self, runs: list[int]) -> Self:
        """Return a path that decodes these runs alone. It cannot train."""
        chosen = copy(self)
        chosen.weights = self.weights.select(runs)
        return chosen

    def max_tokens(self, beam_size: int, longest: int) -> int:
        budget = min(RUN_BUDGET, self._budget)
        if self.gradients.is_cpu:  # where a trial's memory does not follow from the stack's size
            budget = self._budget // self._runs
        return budget // self._scorer_class.activation_count(self.pipeline.sizes, beam_size)

    def backward(self, batch: Batch, arguments: dict[str, Any]) -> Rollout:
        scorer, groups = self._scorer_class(self.weights), self._groups.repeat(len(batch.lengths))
        batch = self._for_each_run(batch)
        result = groups.rollout(scorer, batch, self.pipeline.task(batch), arguments["beam_size"])
        loss = result.loss.sum() / self.config.batch_size
        add_gradients(loss, scorer.layers, self.weights.layout.views(self.gradients))
        return result

    def n_best(
        self, batch: Batch, task: Task[Any], beam_size: int, n: int, scoring: Scoring
    ) -> Outputs:
        scorer, batch = self._scorer_class(self.weights), self._for_each_run(batch)
        task = self.pipeline.task(batch)
        return n_best(scorer, batch, task, beam_size=beam_size, n=n, scoring=scoring)

    def _for_each_run(self, batch: Batch) -> Batch:
        runs = len(self.weights.rows)
        ids = (ids.repeat(runs, 1) for ids in (batch.words, batch.postags, batch.labels))
        words, postags, labels = ids
        return Batch(words, postags, labels, batch.lengths.repeat(runs))

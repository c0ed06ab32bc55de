"""Stacks: runs of one shape that are trained side by side, in the same launches."""

from collections.abc import Hashable, Sequence
from copy import copy
from typing import Any, Self

from torch import Tensor

from raybeam.config.ids import stated
from raybeam.config.keys import Config
from raybeam.config.recipes import SHORTHANDS
from raybeam.data.batching import Batch
from raybeam.data.encoding import Dataset
from raybeam.models.base import model_class
from raybeam.models.pipeline import Pipeline
from raybeam.runtime import memory
from raybeam.runtime.paths import PlainPath
from raybeam.search import LOSSES, STRATEGIES, Rollout, Task
from raybeam.search.decoding import Outputs, Scoring, n_best
from raybeam.stacking.grouped import Groups, Search
from raybeam.stacking.layers import StackedWeights, add_gradients
from raybeam.stacking.taggers import STACKED, stacked_class

OWN_KEYS = (
    *("strategy", "loss", "accumulate_scores", "update_rule", "epochs", "select", "patience"),
    *("lr", "final_lr", "schedule", "warmup", "clip_norm", "weight_decay"),
    *("adam_beta1", "adam_beta2", "adam_eps", *SHORTHANDS),
)
"""Each run of a stack has its own value of these."""

SHARED_KEYS = (
    *("model", "word_dim", "pos_dim", "label_dim", "hidden_dim", "min_count"),
    *("beam_size", "batch_size", "seed", "optimizer", "precision"),
)
"""A stack has one value of these. A run that sets a key of neither kind is not stacked."""

RUN_BUDGET = 2**26
"""The most numbers that one search on a GPU may hold for each run."""


def stack_key(config: Config) -> Hashable | None:
    """Return what the runs of a stack have in common, or None if this run must go alone."""
    if (
        stated(config.model_dump(exclude={*OWN_KEYS, *SHARED_KEYS}))
        or config.plugins
        or config.strategy not in STRATEGIES
        or config.precision == "bfloat16"
        or model_class(config) not in STACKED
    ):
        return None
    return tuple(getattr(config, key) for key in SHARED_KEYS)


def stacked_run_bytes(config: Config, dataset: Dataset) -> int:
    """Return a generous estimate of what each run adds to a stack's peak memory on its device."""
    sizes = memory.training_sizes(config, dataset)
    longest = int(dataset.splits["train"].lengths.max())
    weights = model_class(config).weight_count(config, sizes)
    per_token = stacked_class(config).activation_count(sizes, config.beam_size)
    tokens = max(longest, min(config.batch_size * longest, RUN_BUDGET // per_token))
    # The run's model, its row, a copy for decoding and the gradient; Adam's moments and their root.
    copies = 7 if config.optimizer == "adam" else 4
    # Graphs pad the sentences and their length by up to half, and a new shape first runs without.
    return int(4 * (copies * weights + memory.OVERHEAD * 1.5**2 * tokens * per_token))


class StackPath(PlainPath):
    """The plain rollout over a batch that holds each sentence once for each run."""

    name = "stack"

    def __init__(self, pipelines: Sequence[Pipeline], budget: int) -> None:
        super().__init__(pipelines[0], model := pipelines[0].model, budget)
        self._pipelines, self._scorer_class = pipelines, stacked_class(self.config)
        self.weights = StackedWeights.repeat(model, len(pipelines))  # they share their seed
        self.gradients: Tensor = self.weights.rows.new_zeros(self.weights.rows.shape)
        searches = [
            Search(STRATEGIES[c.strategy], LOSSES[c.loss], c.accumulate_scores, c.update_rule)
            for c in (pipeline.config for pipeline in pipelines)
        ]
        self._groups = Groups.of(searches, self.gradients.device)

    def alone(self, run: int) -> PlainPath:
        pipeline = self._pipelines[run]
        own = self.weights.layout.views(self.weights.rows[run])
        pipeline.model.load_state_dict(own | self.weights.fixed)
        return PlainPath(pipeline, pipeline.model, self._budget)

    def adopt(self, run: int) -> None:
        self.weights.layout.pack(self._pipelines[run].model.state_dict(), self.weights.rows[run])

    def select(self, runs: list[int]) -> Self:
        """Return a path that decodes these runs alone. It cannot train."""
        chosen = copy(self)
        chosen.weights = self.weights.select(runs)
        return chosen

    def max_tokens(self, beam_size: int, longest: int) -> int:
        budget = min(RUN_BUDGET, self._budget)
        if self.gradients.is_cpu:  # where a trial's memory does not follow from the stack's size
            budget = self._budget // len(self._pipelines)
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

"""The paths that compute a search: plain PyTorch, the compiled core, or the core as a scorer."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from raybeam.data.batching import Batch
from raybeam.kernels.build import InstructionSet
from raybeam.kernels.core import Core, Embeddings, InputLayer, Rules, Step, knows
from raybeam.kernels.scorer import CoreScorer
from raybeam.models.base import ModelBase, model_class
from raybeam.models.inputs import feature_kinds
from raybeam.models.pipeline import Pipeline
from raybeam.runtime import memory
from raybeam.search.decoding import Outputs, Scoring, n_best
from raybeam.search.entry import rollout
from raybeam.search.guards import guarded_n_best
from raybeam.search.interfaces import Scorer, Task
from raybeam.search.rollout import Rollout


class PlainPath:
    """The reference: the search in Python and autograd, for any model, task and device."""

    name = "plain"
    instruction_set: str | None = None
    can_descend = False  # whether it has a `descend` that takes the optimizer's place

    def __init__(self, pipeline: Pipeline, scorer: Scorer[Batch, Any], budget: int) -> None:
        self.pipeline, self.config, self.scorer = pipeline, pipeline.config, scorer
        self._budget = budget
        self._input_count = model_class(self.config).input_count(self.config, pipeline.sizes)

    def max_tokens(self, beam_size: int, longest: int) -> int:
        """Return how many tokens, padding included, to search at once."""
        per_token = memory.activations_per_token(self.config, self.pipeline.sizes, longest)
        return self._budget // (beam_size * per_token + self._input_count)

    def backward(self, batch: Batch, arguments: dict[str, Any]) -> Rollout:
        """Roll out a batch, and add its part of the minibatch's gradient to each `grad`."""
        result = rollout(self.scorer, batch, self.pipeline.task(batch), **arguments)
        (result.loss.sum() / self.config.batch_size).backward()
        return result

    def n_best(
        self, batch: Batch, task: Task[Any], beam_size: int, n: int, scoring: Scoring
    ) -> Outputs:
        search = guarded_n_best if self.config.plugins else n_best
        return search(self.scorer, batch, task, beam_size=beam_size, n=n, scoring=scoring)


class CorePath(PlainPath):
    """For the models that have a fast path, on a CPU.

    With a task, strategy or loss that the core does not know, it is the plain rollout's scorer.
    """

    def __init__(
        self, pipeline: Pipeline, instructions: InstructionSet, bfloat16: bool, threads: int
    ) -> None:
        model, config, task = pipeline.model, pipeline.config, pipeline.task_class
        self._decodes = task.has_fast_path
        self._trains = self._decodes and knows(instructions, config.strategy, config.loss)
        self.name = "core" if self._trains else "core_scorer"
        self.instruction_set = instructions.name

        embeds = feature_kinds(config).keys() <= {"spelling"} and not config.lookahead
        one_group = model_class(config).parameter_groups is ModelBase.parameter_groups
        known_optimizer = one_group and (config.optimizer == "adam" or not config.weight_decay)
        self.can_descend = self._trains and embeds and known_optimizer
        inputs: Embeddings | InputLayer = InputLayer(model.embed, model.trained_dim())
        if config.spelling and self.can_descend:  # torch's optimizer needs autograd's sparse rows
            spelling = model.features.spelling
            inputs = Embeddings(config.dropout, spelling.ids, spelling.kept)
        elif embeds and not config.spelling:
            inputs = Embeddings(config.dropout)

        rules = Rules(*task.rules(pipeline.vocabulary.labels)) if self._decodes else None
        self._core = Core(model, instructions, bfloat16, inputs, rules, threads)
        super().__init__(pipeline, CoreScorer(self._core), memory.CORE_BUDGET)

    def max_tokens(self, beam_size: int, longest: int) -> int:
        return self._budget // (self._core.numbers_per_token(beam_size) + self._input_count)

    def backward(self, batch: Batch, arguments: dict[str, Any]) -> Rollout:
        if not self._trains:
            return super().backward(batch, arguments)
        totals = self._rollout(batch, arguments["beam_size"])
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._core.trained]
        if (dx := self._core.add_gradients(gradients, 1 / self.config.batch_size)) is not None:
            torch.autograd.backward([self._core.x], [dx])
        for parameter, gradient in zip(self._core.trained, gradients, strict=True):
            parameter.grad = gradient
        return Rollout(totals[:, 0], *totals.T[1:].long())

    def descend(self, chunks: Iterable[Batch], beam_size: int, step: Step) -> Tensor:
        """Roll out a minibatch and update the weights. Return the sums of a `Rollout`: [3]."""
        results = [self._rollout(x, beam_size, accumulating=n > 0) for n, x in enumerate(chunks)]
        self._core.descend(1 / self.config.batch_size, step)
        return torch.cat(results).sum(0)

    def n_best(
        self, batch: Batch, task: Task[Any], beam_size: int, n: int, scoring: Scoring
    ) -> Outputs:
        if not self._decodes:
            return super().n_best(batch, task, beam_size, n, scoring)
        return self._core.n_best(batch, beam_size=beam_size, n=n, scoring=scoring, steps=task.steps)

    def _rollout(self, batch: Batch, beam_size: int, accumulating: bool = False) -> Tensor:
        return self._core.rollout(
            batch,
            beam_size=beam_size,
            strategy=self.config.strategy,
            loss=self.config.loss,
            accumulate_scores=self.config.accumulate_scores,
            update_rule=self.config.update_rule,
            accumulating=accumulating,
        )

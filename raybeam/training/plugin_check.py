"""What a run's plug-ins compute on one small batch. No hash sees a file that they read, say.

The search is steered by a table of exact scores, and a model's own are only noted. So rounding,
which differs between machines, never changes a beam, and a small tolerance is enough.
"""

import json
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raybeam.assets.plugins import parcels
from raybeam.assets.plugins.files import describe, using_plugins
from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.data.batching import Batch, DeviceSplit
from raybeam.data.corpus import NO_POS, Sentence
from raybeam.data.encoding import Dataset, Vocabulary
from raybeam.models.pipeline import Pipeline, sizes_of, vocabulary_of
from raybeam.search.decoding import n_best
from raybeam.search.rollout import rollout

Numbers = dict[str, list[float]]
"""For each thing that is computed, such as the loss, a few random sums of its numbers."""

TOLERANCE = 1e-4
SENTENCES = WORDS = 8
TABLE = torch.tensor(np.random.RandomState(0).permutation(65_521) - 32_760) / 2**13  # from -4 to 4


def compute(run: Run, dataset: Dataset) -> tuple[Numbers, str | None]:
    """Return the numbers that copies of the plug-ins give, and any error that cut them short."""
    numbers: Numbers = {}
    problem = None
    with using_plugins(parcels.copies(run.plugin_files())):
        for part in partial(_training, dataset=dataset), _decoding:
            try:
                numbers |= _measure(part, run.config, vocabulary_of(run.config, dataset))
            except (Exception, SystemExit) as error:
                problem = problem or describe(error)
    return numbers, problem


def differences(stored: Numbers, found: Numbers) -> list[str]:
    """Name what was stored and is not found again."""

    def agree(a: Any, b: Any) -> bool:
        return bool(np.linalg.norm(np.subtract(a, b)) <= TOLERANCE * np.linalg.norm(a))

    return [name for name in stored if not (name in found and agree(stored[name], found[name]))]


def decodes_as_stored(config: Config, vocabulary: Vocabulary, stored: bytes | None) -> bool:
    """Check the registered model and task of a stored model. This needs no corpus."""
    with suppress(Exception):
        numbers = {k: v for k, v in json.loads(stored or b"").items() if k.startswith("decoding")}
        return bool(numbers) and not differences(numbers, _measure(_decoding, config, vocabulary))
    return False


@dataclass
class _Steered:
    """A scorer that answers from the table. It takes a plug-in model along the same beams."""

    pipeline: Pipeline
    device: torch.device
    scores: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)  # the model's

    def start(self, batch: Batch) -> Any:
        return self._ask("start", batch), (len(batch.lengths), 1)

    def score(self, state: Any, step: int) -> Tensor:
        if (outputs := self._ask("score", state[0], step)) is not None:
            self.outputs.append(outputs)
        scores = _from_table((*state[1], self.pipeline.sizes.moves), start=1009 * step)
        self.scores.append(scores.to(self.device).requires_grad_())
        return self.scores[-1]

    def advance(self, state: Any, parent: Tensor, move: Tensor) -> Any:
        return self._ask("advance", state[0], parent, move), parent.shape

    @torch.no_grad()
    def _ask(self, method: str, *arguments: Any) -> Any:
        model = self.pipeline.model
        return None if model is None else getattr(model, method)(*arguments)


Part = Callable[[Pipeline, torch.device], Iterator[tuple[str, Sequence[Tensor]]]]


def _measure(part: Part, config: Config, vocabulary: Vocabulary) -> Numbers:
    """Take the CPU, unless a plug-in fails there, as it does if it holds tensors on a GPU."""

    def on(device: torch.device) -> Numbers:
        with _seeded(), torch.enable_grad():
            if "model" in config.plugins:
                pipeline = Pipeline.of(config, vocabulary)
                pipeline.model.to(device).eval()  # dropout's masks differ between machines
            else:
                sizes = sizes_of(config, vocabulary)
                pipeline = Pipeline(config, vocabulary, sizes, None, config.bind("task"))
            return {name: _sums(tensors) for name, tensors in part(pipeline, device)}

    config = config.model_copy(update={"seed": 0})
    try:
        return on(torch.device("cpu"))
    except RuntimeError:
        if not torch.cuda.is_available():
            raise
        return on(torch.device("cuda"))


def _training(
    pipeline: Pipeline, device: torch.device, dataset: Dataset
) -> Iterator[tuple[str, Sequence[Tensor]]]:
    config, sample = pipeline.config, dataset.splits["train"].sample(8 * SENTENCES)
    rows = sample.lengths.argsort(kind="stable")[::4][:SENTENCES]
    batch = DeviceSplit(pipeline.encode(sample.sentences), device).batch(rows)
    if pipeline.model is not None:
        yield "first weights", list(pipeline.model.parameters())
        _fill_weights(pipeline)
    scorer, results = _Steered(pipeline, device), []
    asks = any(config.component(kind).epoch_parameters() for kind in ("strategy", "loss"))
    for epoch in sorted({1, (config.epochs + 1) // 2, config.epochs}) if asks else [1]:
        keys = config.model_dump(include={"beam_size", "accumulate_scores", "update_rule"})
        keys |= {kind: config.bind(kind, epoch) for kind in ("strategy", "loss")}
        results.append(rollout(scorer, batch, pipeline.task(batch), **keys))
    total = torch.stack([result.loss.sum() for result in results]).sum()
    yield "loss", [result.loss for result in results]
    yield "gradient", torch.autograd.grad(total, scorer.scores, materialize_grads=True)
    yield "scores", scorer.outputs


def _decoding(pipeline: Pipeline, device: torch.device) -> Iterator[tuple[str, Sequence[Tensor]]]:
    """Decode a sentence that is made of the vocabulary's first words and tags."""
    if not pipeline.config.plugins.keys() & {"model", "task"}:
        return
    vocabulary, scorer = pipeline.vocabulary, _Steered(pipeline, device)
    words, postags = (vocabulary.words or ["a"]) * WORDS, (vocabulary.postags or [NO_POS]) * WORDS
    sentence = Sentence(tuple(words[:WORDS]), tuple(postags[:WORDS]), ())
    batch = DeviceSplit(pipeline.encode([sentence]), device).batch(np.array([0]))
    if pipeline.model is not None:
        _fill_weights(pipeline)
    task = pipeline.task(replace(batch, labels=torch.full_like(batch.labels, -1), heads=None))
    moves = n_best(scorer, batch, task, beam_size=4, n=4).moves
    yield "decoding scores", scorer.outputs
    yield (
        "decoding outputs",
        [task.prediction(moves).labels if hasattr(task, "prediction") else moves],
    )


@torch.no_grad()
def _fill_weights(pipeline: Pipeline) -> None:
    """First weights may be zeros, which would hide what a model does with them."""
    for i, weight in enumerate(p for p in pipeline.model.parameters() if p.requires_grad):
        inputs = weight[0].numel() if weight.dim() > 1 and len(weight) else 1
        weight.copy_(_from_table(weight.shape, start=1009 * i) / 4 / inputs**0.5)


def _from_table(shape: Sequence[int], start: int) -> Tensor:
    size = int(np.prod(shape))
    return TABLE.roll(-start).repeat(size // len(TABLE) + 1)[:size].view(tuple(shape)).float()


def _sums(tensors: Sequence[Tensor]) -> list[float]:
    """Return four sums with random signs and weights. Of a large tensor, a sample is taken."""
    parts = [t.detach().flatten()[:: t.numel() // 4096 + 1].double().cpu() for t in tensors]
    numbers = torch.cat([torch.zeros(1).double(), *parts]).nan_to_num(0.5, 1, -1)
    numbers = numbers.asinh()  # or else a mask of -1e9 would drown the rest
    return (_from_table((4, len(numbers)), start=0).double() @ numbers).tolist()


@contextmanager
def _seeded() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            for seed in random.seed, np.random.seed, torch.default_generator.manual_seed:
                seed(0)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)

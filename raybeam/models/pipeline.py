"""A run's model, with the vocabulary and the task that are needed to apply it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import nn

from raybeam.config.keys import Config
from raybeam.data.batching import Batch
from raybeam.data.corpus import Sentence
from raybeam.data.encoding import Dataset, Split, Vocabulary
from raybeam.errors import InputError
from raybeam.models.base import Sizes, model_class
from raybeam.models.encoders.features import EncoderFeatures, Splits
from raybeam.models.inherited import inherit_weights
from raybeam.models.inputs import Embedder
from raybeam.search.guards import component_name
from raybeam.search.interfaces import Task
from raybeam.tasks.base import TaskBase
from raybeam.tasks.inherited import symbols_of
from raybeam.tasks.plugins import move_names, task_class

ENCODER_ADAM = {"betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.01}
"""BERT's settings. The recipes' large epsilon would drown an encoder's small gradients."""


@dataclass(frozen=True)
class Pipeline:
    config: Config
    vocabulary: Vocabulary
    sizes: Sizes
    model: Any  # an nn.Module that is a scorer of batches
    make_task: Callable[..., Task[Any]]

    @classmethod
    def of(cls, config: Config, vocabulary: Vocabulary) -> Self:
        """Build a new model on the CPU. Its weights follow from the seed alone."""
        require_input_layer(config)
        sizes = sizes_of(config, vocabulary)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(config.seed)
            model: Any = config.bind("model")(sizes)
        methods = (getattr(model, name, None) for name in ("start", "score", "advance"))
        if not (issubclass(type(model), nn.Module) and all(map(callable, methods))):
            name = component_name(model)
            raise InputError(f"The model {name} must be an nn.Module that is a scorer.")
        model_class(config).initialize(model, torch.Generator().manual_seed(config.seed))
        return cls(config, vocabulary, sizes, model, config.bind("task"))

    @classmethod
    def for_training(cls, config: Config, dataset: Dataset) -> Self:
        """Build a run's model with its first weights, which `init` may give."""
        pipeline = cls.of(config, vocabulary_of(config, dataset))
        if config.init:
            inherit_weights(pipeline.model, config, pipeline.vocabulary)
        return pipeline

    @property
    def encoder(self) -> EncoderFeatures | None:
        return self.model.features["pretrained"] if self.config.encoder else None

    @cached_property
    def task_class(self) -> type[TaskBase]:
        return task_class(self.config)

    def encode(self, sentences: Sequence[Sentence]) -> Split:
        answers = self.task_class.encode(sentences, self.vocabulary)
        return Split(sentences, self.vocabulary.input_ids(sentences) | answers)

    def prepare(self, dataset: Dataset) -> Splits:
        """Encode a corpus, and add what the encoder can work out before training."""
        splits = dataset.once(
            ("splits", self.config.task, self.config.min_count, self.config.init),
            lambda: {name: self.encode(split.sentences) for name, split in dataset.splits.items()},
        )
        if not (encoder := self.encoder):
            return splits
        scales = {name: scale.clone() for name, scale in encoder.named_buffers(recurse=False)}
        splits = encoder.prepare(splits)
        if self.config.init:  # whose weights were trained for the scales of its own corpus
            encoder.load_state_dict(scales, strict=False)
        return splits

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return the model's groups for the optimizer, and a fine-tuned encoder as one more."""
        config = self.config
        groups = model_class(config).parameter_groups(self.model, config)
        if not (self.encoder and config.encoder_lr):
            return groups
        tuned = self.encoder.tuned_parameters()
        own = {"params": tuned, "lr_factor": config.encoder_lr / config.lr}
        apart = set(tuned)
        groups = [g | {"params": [p for p in g["params"] if p not in apart]} for g in groups]
        return [*groups, own | (ENCODER_ADAM if config.optimizer == "adam" else {})]

    def task(self, batch: Batch) -> Task[Any]:
        task = self.make_task(batch, self.vocabulary.labels, **self.vocabulary.notes)
        if (
            task.steps != (words := batch.words.shape[1])
            and model_class(self.config).one_step_per_word
        ):
            steps = f"The task {component_name(task)} takes {task.steps} steps for {words} words"
            raise InputError(f"{steps}, but model={self.config.model} takes one for each.")
        return task


def require_input_layer(config: Config) -> None:
    if config.encoder and not issubclass(model_class(config), Embedder):
        this = f"model={config.model} with task={config.task}"
        raise InputError(f"Only the built-in taggers and parsers take an encoder, not {this}.")


def vocabulary_of(config: Config, dataset: Dataset) -> Vocabulary:
    """Return what a run knows of its training split, with its task's notes."""
    learn = partial(task_class(config).learn, dataset.splits["train"].sentences)
    notes = dataset.once(("notes", config.task), learn)
    return symbols_of(config, dataset).with_notes(notes)


def sizes_of(config: Config, vocabulary: Vocabulary) -> Sizes:
    words, postags = len(vocabulary.words) + 1, len(vocabulary.postags) + 1
    dimensions = config.word_dim, config.pos_dim, config.label_dim, config.hidden_dim
    moves = len(move_names(config, vocabulary.labels))
    return Sizes(words, postags, moves, *dimensions, vocabulary, config)

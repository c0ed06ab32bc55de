"""A configuration's pieces, built and bound to their keys."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import nn

from raybeam.data.batching import Batch
from raybeam.data.encoding import Vocabulary
from raybeam.errors import InputError
from raybeam.models.layers import initialize
from raybeam.models.sizes import Sizes
from raybeam.search import Task
from raybeam.search.guards import piece_name
from raybeam.training import own_code, pieces
from raybeam.training.config import Config


def bound(config: Config, kind: str, epoch: int | None = None) -> Callable[..., Any]:
    name, prefix = getattr(config, kind), f"{kind}."
    keys = {k.removeprefix(prefix): v for k, v in config.own.items() if k.startswith(prefix)}
    supplied = zip(pieces.SUPPLIED, (epoch, config.epochs), strict=True)
    asked = pieces.keywords(kind, name)
    keys |= {k: value for k, value in supplied if k in asked and pieces.is_supplied(kind, k)}
    piece = pieces.find(kind, name, config.task)
    return partial(piece, **keys) if keys else piece


@dataclass(frozen=True)
class Assembly:
    """What decoding needs. A strategy and a loss are for training alone."""

    config: Config
    vocabulary: Vocabulary
    moves: list[str]
    sizes: Sizes
    model: Any  # an nn.Module that is a scorer of batches

    @classmethod
    def of(cls, config: Config, vocabulary: Vocabulary) -> Self:
        """With a new model on the CPU, whose weights follow from the seed alone."""
        move_names = getattr(pieces.find("task", config.task), "move_names", list)
        moves = list(move_names(vocabulary.labels))
        sizes = Sizes(
            words=len(vocabulary.words) + 1,
            postags=len(vocabulary.postags) + 1,
            moves=len(moves),
            word_dim=config.word_dim,
            pos_dim=config.pos_dim,
            label_dim=config.label_dim,
            hidden_dim=config.hidden_dim,
        )
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(config.seed)
            model = bound(config, "model")(sizes)
        methods = (getattr(model, name, None) for name in ("start", "score", "advance"))
        if not (isinstance(model, nn.Module) and all(map(callable, methods))):
            raise InputError(
                f"The model {piece_name(model)} must be an nn.Module that is a scorer."
            )
        if not own_code.is_own(config.model):
            initialize(model, torch.Generator().manual_seed(config.seed))
        return cls(config, vocabulary, moves, sizes, model)

    def task(self, batch: Batch) -> Task[Any]:
        config = self.config
        task = bound(config, "task")(batch, self.vocabulary.labels)
        has_own_steps = own_code.is_own(config.model) or config.task == "parsing"
        if not has_own_steps and task.steps != batch.words.shape[1]:
            steps = (
                f"The task {piece_name(task)} takes {task.steps} steps for {batch.words.shape[1]}"
            )
            raise InputError(f"{steps} words, but model={config.model} takes one for each.")
        return task

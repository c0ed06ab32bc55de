"""What a model is built from, and what it says about itself."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import nn

from raybeam.config.keys import Config, Precision
from raybeam.data.batching import Batch
from raybeam.data.encoding import Vocabulary


@dataclass(frozen=True)
class Sizes:
    words: int  # ids, of which 0 is the unknown word's
    postags: int
    moves: int  # in tagging, the labels
    word_dim: int
    pos_dim: int
    label_dim: int
    hidden_dim: int
    vocabulary: Vocabulary = field(
        default_factory=lambda: Vocabulary([], [], []), compare=False, repr=False
    )
    config: Config = field(default_factory=lambda: Config.resolve({}), compare=False, repr=False)


class ModelBase(nn.Module):
    """A scorer, built as `Model(sizes, **options)`. Override whichever defaults do not fit."""

    precisions: ClassVar[tuple[Precision, ...]] = "float32", "tf32", "bfloat16"
    one_step_per_word: ClassVar[bool] = False  # whether it needs a task that works so
    can_stream: ClassVar[bool] = False  # whether it implements `next_word`
    has_fast_path: ClassVar[bool] = False  # whether the compiled core computes it

    def __init_subclass__(cls, fast_path: bool = False) -> None:
        """A fast path is never inherited, since it would ignore what a subclass overrides."""
        cls.has_fast_path = fast_path

    @classmethod
    def check_options(cls, config: Config) -> None:
        """Raise an InputError if the model's options do not fit the run's other keys."""

    @classmethod
    def reads_text(cls, config: Config) -> bool:
        """Return whether the model reads `batch.text`. It then trains without CUDA graphs."""
        return False

    @classmethod
    def activation_count(cls, config: Config, sizes: Sizes, longest: int) -> int:
        """Estimate how many numbers one step of one hypothesis keeps for the backward pass."""
        return sizes.moves + 8 * sizes.hidden_dim

    @classmethod
    def input_count(cls, config: Config, sizes: Sizes) -> int:
        """Estimate how many more numbers each word keeps, whatever the beam size."""
        return 0

    @classmethod
    def decoding_count(cls, config: Config, sizes: Sizes) -> int:
        """Estimate how many numbers one step of one hypothesis keeps until decoding ends."""
        return 0

    def initialize(self, generator: torch.Generator) -> None:
        """Set the first weights. By default they stay as the constructor made or loaded them."""

    def parameter_groups(self, config: Config) -> list[dict[str, Any]]:
        """Return the optimizer's groups. A group's `lr_factor` scales its learning rate."""
        return [{"params": [p for p in self.parameters() if p.requires_grad]}]

    def next_word(self, state: Any, word: Batch) -> Any:
        """Return `state` (None at a sentence's start) changed so that step 0 scores `word`.

        That batch holds one word, and after it those that the run's `lookahead` shows.
        """
        raise NotImplementedError


def model_class(config: Config) -> type[ModelBase]:
    """Return the class that describes a run's model. Other plug-ins get this module's defaults."""
    model = config.component("model").load()
    return model if isinstance(model, type) and issubclass(model, ModelBase) else ModelBase

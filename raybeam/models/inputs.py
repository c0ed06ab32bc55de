"""The input layer of the built-in models, which turns a batch into a vector for each word."""

import torch
from torch import Tensor, nn

from raybeam.config.keys import Config
from raybeam.data.batching import Batch
from raybeam.kernels.noise import uniform
from raybeam.models.base import ModelBase, Sizes
from raybeam.models.characters import Characters
from raybeam.models.encoders.features import FineTuned, Frozen
from raybeam.models.features import WordFeatures
from raybeam.models.layers import OptionalEmbedding, initialize_as_dynet
from raybeam.models.pretrained_vectors import PretrainedVectors
from raybeam.models.spelling import Spelling


def feature_kinds(config: Config) -> dict[str, type[WordFeatures]]:
    """Return the features that a run's keys ask for, by name. Put trained ones first."""
    kinds: dict[str, type[WordFeatures]] = {}
    if config.spelling:
        kinds["spelling"] = Spelling
    if config.encoder:
        kinds["pretrained"] = Frozen if config.freeze_encoder else FineTuned
    if config.char_dim:
        kinds["characters"] = Characters
    if config.vectors:
        kinds["vectors"] = PretrainedVectors
    return kinds


class Embedder(ModelBase):
    """A model that begins with `embed`.

    It is a base class and not a submodule, so that the stored weights are `word.weight` and
    `pos.weight` in every model.
    """

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.word = OptionalEmbedding(sizes.words, _word_dim(sizes))
        self.pos = OptionalEmbedding(sizes.postags, sizes.pos_dim)
        kinds = feature_kinds(sizes.config)
        self.features = nn.ModuleDict({name: kind(sizes) for name, kind in kinds.items()})

    @classmethod
    def reads_text(cls, config: Config) -> bool:
        return bool(feature_kinds(config))

    @classmethod
    def input_count(cls, config: Config, sizes: Sizes) -> int:
        features = sum(kind.activation_count(sizes) for kind in feature_kinds(config).values())
        only_embeds = not (features or config.dropout or config.lookahead)
        return 0 if only_embeds else features + 4 * input_dim(sizes)

    def initialize(self, generator: torch.Generator) -> None:
        for module in self.children():
            if module is not self.features:
                initialize_as_dynet(module, generator)
        for features in self.features.values():
            features.initialize(generator)  # type: ignore[operator]

    def trained_dim(self) -> int:
        """Return how many of x's features come before those that need no gradient."""
        fixed = 0
        for name, kind in feature_kinds(self.sizes.config).items():
            fixed = 0 if list(self.features[name].parameters()) else fixed + kind.width(self.sizes)
        return input_dim(self.sizes) - fixed

    def embed(self, batch: Batch) -> Tensor:
        """x: [steps, batch, input_dim(sizes)]"""
        config = self.sizes.config
        more = (features(batch) for features in self.features.values())
        x = torch.cat([self.word(batch.words.T), self.pos(batch.postags.T), *more], dim=2)
        if self.training and config.dropout:
            x = x * ((uniform(batch, x.shape[2]) >= config.dropout) / (1 - config.dropout))
        return with_next_words(x, batch.lengths, config.lookahead) if config.lookahead else x


def with_next_words(x: Tensor, lengths: Tensor, count: int) -> Tensor:
    """Put the next `count` words' vectors after each word's. Past a sentence's end they are 0."""
    inside = torch.arange(len(x), device=x.device).view(-1, 1, 1) < lengths.view(1, -1, 1)
    padded = nn.functional.pad(x.where(inside, 0), (0, 0, 0, 0, 0, count))
    return torch.cat([padded[ahead : ahead + len(x)] for ahead in range(count + 1)], dim=2)


def input_dim(sizes: Sizes) -> int:
    features = sum(kind.width(sizes) for kind in feature_kinds(sizes.config).values())
    return (_word_dim(sizes) + sizes.pos_dim + features) * (1 + sizes.config.lookahead)


def _word_dim(sizes: Sizes) -> int:
    replaced = any(kind.replaces_words for kind in feature_kinds(sizes.config).values())
    return 0 if replaced else sizes.word_dim

"""An encoder's vectors as a model's input: fine-tuned with the model, or frozen and cached."""

import hashlib
import json
from dataclasses import replace
from functools import cached_property
from math import sqrt

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from raybeam.assets import encoders
from raybeam.assets.cache import cached
from raybeam.config.ids import ALGORITHM_VERSION
from raybeam.data.batching import Batch, Text
from raybeam.data.encoding import Ints, Split
from raybeam.models.base import Sizes
from raybeam.models.encoders.loading import shape_of
from raybeam.models.encoders.words import WordEncoder
from raybeam.models.features import WordFeatures

SENTENCES_AT_ONCE = 512
SAMPLED_WORDS, SAMPLED_SENTENCES = 4096, 128  # for the features' means and deviations

Splits = dict[str, Split]


class EncoderFeatures(WordFeatures):
    """Each word's vector from the encoder, projected to `word_dim`.

    Each feature is standardised, as a few nearly constant ones would otherwise dwarf the others.
    The vectors are then scaled to a length near 1, at which the recipes' rates suit the projection.
    """

    replaces_words = True
    encoder: WordEncoder
    mean: Tensor  # [encoder_width]; over a sample of the training split, before any training
    deviation: Tensor
    in_bfloat16 = False  # set by the backend

    def __init__(self, sizes: Sizes, encoder_width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(encoder_width, sizes.word_dim, bias=False)
        self.register_buffer("mean", torch.zeros(encoder_width))
        self.register_buffer("deviation", torch.ones(encoder_width))

    @classmethod
    def width(cls, sizes: Sizes) -> int:
        return sizes.word_dim

    @classmethod
    def activation_count(cls, sizes: Sizes) -> int:
        return 1024 + sizes.word_dim

    def initialize(self, generator: torch.Generator) -> None:
        nn.init.normal_(self.projection.weight, generator=generator)

    def prepare(self, splits: Splits) -> Splits:
        """Do what can be done once for a corpus, before training on it."""
        return splits

    def padded_lengths(self, split: Split) -> Ints:
        """Return the lengths by which sentences are put into minibatches."""
        return split.lengths

    def with_encodings(self, split: Split) -> Split:
        """Make ready a split that is to be evaluated, as `prepare` would."""
        return split

    def for_decoding_often(self, split: Split) -> Split:
        """Make ready a prepared split that is to be decoded several times with these weights."""
        return split

    def tuned_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that are trained at `encoder_lr`."""
        return []

    def forward(self, batch: Batch) -> Tensor:
        vectors = (self.vectors(batch) - self.mean) / self.deviation
        with torch.autocast(vectors.device.type, torch.bfloat16, enabled=self.in_bfloat16):
            x = self.projection(vectors)
        x = x.float() / sqrt(self.projection.in_features)
        return pad_sequence(list(x.split([len(words) for words in batch.text or ()])))

    def vectors(self, batch: Batch) -> Tensor:
        """[words, encoder_width], sentence after sentence"""
        if batch.encodings is not None:
            return batch.encodings
        assert batch.text is not None
        sentences = [(*batch.earlier, *words) for words in batch.text]
        return self.encoder(sentences, self.in_bfloat16, skip=len(batch.earlier))

    def _standardise_by(self, words: NDArray[np.floating]) -> None:
        sample = torch.tensor(words[:: -(-len(words) // SAMPLED_WORDS)]).float()
        variance, mean = torch.var_mean(sample, 0, correction=0)
        self.mean.copy_(mean)
        self.deviation.copy_((variance + 1e-4).sqrt())

    @torch.no_grad()
    def _encode(self, text: Text, dtype: type[np.floating]) -> NDArray[np.floating]:
        """[words, encoder_width], without dropout"""
        encoder, done = self.encoder.eval(), 0
        encodings = np.empty((sum(map(len, text)), encoder.width), dtype)
        for first in range(0, len(text), SENTENCES_AT_ONCE):
            vectors = encoder(text[first : first + SENTENCES_AT_ONCE], self.in_bfloat16)
            encodings[done : (done := done + len(vectors))] = vectors.cpu().numpy()
        return encodings


class FineTuned(EncoderFeatures):
    """Reads the last layer.

    The table of pieces stays fixed. A corpus would change few of its rows, while it is a third or
    more of the weights that the optimizer and every checkpoint would have to carry.
    """

    def __init__(self, sizes: Sizes) -> None:
        encoder = WordEncoder(encoders.find(str(sizes.config.encoder)), upper_half=False)
        super().__init__(sizes, encoder.width)
        self.encoder = encoder
        encoder.transformer.get_input_embeddings().requires_grad_(False)

    def prepare(self, splits: Splits) -> Splits:
        sample = splits["train"].sample(SAMPLED_SENTENCES)
        self._standardise_by(self._encode(sample.text, np.float32))
        return splits

    def padded_lengths(self, split: Split) -> Ints:
        """Padding costs most in the encoder, so its pieces count, and not the words."""
        return np.array([len(self.encoder.splitter.split(words).ids) for words in split.text])

    def for_decoding_often(self, split: Split) -> Split:
        return replace(split, encodings=self._encode(split.text, np.float32))

    def tuned_parameters(self) -> list[nn.Parameter]:
        return [p for p in self.encoder.parameters() if p.requires_grad]


class Frozen(EncoderFeatures):
    """Reads the mean of the upper half of the layers.

    The last one alone is fitted to the pretraining task. The lower ones say more of the word than
    of its context, and so invite a model to learn its training words by heart.
    """

    def __init__(self, sizes: Sizes) -> None:
        files = encoders.find(str(sizes.config.encoder))
        super().__init__(sizes, shape_of(files).width)
        self.files = files

    @cached_property
    def encoder(self) -> WordEncoder:  # type: ignore[override]
        """It is no submodule, so it is neither trained nor stored, and loaded only when needed."""
        with torch.random.fork_rng(devices=[]):
            encoder = WordEncoder(self.files, upper_half=True)
        return encoder.requires_grad_(False).to(self.mean.device)

    def prepare(self, splits: Splits) -> Splits:
        splits = {name: self._with_cached_encodings(split) for name, split in splits.items()}
        vars(self).pop("encoder", None)
        words = splits["train"].encodings
        assert words is not None
        self._standardise_by(words)
        return splits

    def with_encodings(self, split: Split) -> Split:
        return replace(split, encodings=self._encode(split.text, np.float16))

    def vectors(self, batch: Batch) -> Tensor:
        return super().vectors(batch).half().float()

    def _with_cached_encodings(self, split: Split) -> Split:
        deciding = json.dumps(
            [ALGORITHM_VERSION, "upper half", self.in_bfloat16, self.mean.device.type, split.text]
        )
        name = hashlib.sha256(deciding.encode()).hexdigest()[:32]
        entry = cached(
            f"encoders/{self.files.hash}/{name}",
            lambda: self._encode(split.text, np.float16).ravel().data,
        )
        encodings = np.frombuffer(entry, np.float16).reshape(-1, self.projection.in_features)
        return replace(split, encodings=encodings)

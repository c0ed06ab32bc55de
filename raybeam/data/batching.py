"""Sentences of similar length, as padded tensors."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from raybeam.data.encoding import Ints, Ragged, Split
from raybeam.errors import InputError

Text = Sequence[tuple[str, ...]]


@dataclass(frozen=True)
class Batch:
    """Past a sentence's end, the ids repeat those of its last token.

    The task encodes `labels` and `heads`, and may give them a width of their own.
    """

    words: Tensor  # [batch, steps]
    postags: Tensor  # [batch, steps]
    labels: Tensor  # [batch, steps]; the gold ones, or negative where training has not seen them
    lengths: Tensor  # [batch]
    heads: Tensor | None = None  # [batch, steps]; of gold trees, from 1, and 0 for the root
    text: Text | None = None  # each sentence's words, without padding
    earlier: Sequence[str] = ()  # in a stream, the sentence's words before these
    encodings: Tensor | None = None  # [words, width]; an encoder's vectors, without padding


class _NoText(Text):
    """A CUDA graph replays no Python, so it would keep the words of the batch that it recorded."""

    def __getitem__(self, index: object = None) -> NoReturn:
        raise InputError("batch.text cannot be read with --cuda-graphs. Train without them.")

    __len__ = __getitem__


class _DeviceRows:
    """The fields whose rows have the same lengths, and so are padded together."""

    def __init__(self, fields: Mapping[str, Ragged], device: torch.device) -> None:
        self.names, self.on_host = list(fields), next(iter(fields.values())).lengths
        self._ids = torch.tensor(np.stack([ids for ids, _ in fields.values()]), device=device)
        lengths = np.append(self.on_host, 0)  # [sentences + 1]
        self.lengths = torch.tensor(lengths, device=device)
        ends = lengths.cumsum()
        self._bounds = torch.tensor(np.stack([ends - lengths, ends - 1]), device=device)

    def padded(self, rows: Tensor, width: int) -> Tensor:  # [fields, batch, width]
        """Indexing would wake torch's threads, which then spin on the compiled core's cores."""
        first, last = self._bounds[:, rows, None]
        places = (first + torch.arange(width, device=rows.device)).minimum(last)
        return self._ids.index_select(1, places.flatten()).unflatten(1, places.shape)


class DeviceSplit:
    """A split that is kept on the device, so that the host sends only a batch's row numbers.

    Row -1 is an empty sentence, with which a batch can be filled up to a given size.
    """

    def __init__(self, split: Split, device: torch.device) -> None:
        self.encoded, self.lengths = split, split.lengths
        alike = defaultdict[bytes, dict[str, Ragged]](dict)
        for name, rows in split.ids.items():
            alike[rows.lengths.tobytes()][name] = rows
        self._groups = [_DeviceRows(fields, device) for fields in alike.values()]  # words first
        self._device, self._ends = device, split.lengths.cumsum()

    def batch(self, sentences: Ints) -> Batch:
        rows = torch.from_numpy(sentences).to(self._device, non_blocking=True)
        text = list(map(self.encoded.text.__getitem__, sentences.tolist()))
        batch = self._gather(rows, lambda lengths: lengths[sentences].max(), text)
        if (encodings := self.encoded.encodings) is None:
            return batch
        parts = [encodings[self._ends[i] - self.lengths[i] : self._ends[i]] for i in sentences]
        return replace(batch, encodings=torch.from_numpy(np.concatenate(parts)).to(self._device))

    def batch_of_shape(self, rows: Tensor, words: int) -> Batch:
        """Return a batch whose shapes hold any sentences of up to so many words.

        `rows`, [batch], is on the device already, so the host never waits.
        """
        fitting = self.lengths <= words

        def width(lengths: Ints) -> int:
            return words if np.array_equal(lengths, self.lengths) else lengths[fitting].max()

        return self._gather(rows, width, _NoText())

    def _gather(self, rows: Tensor, width: Callable[[Ints], int], text: Text) -> Batch:
        ids: dict[str, Any] = {}
        for group in self._groups:
            ids.update(zip(group.names, group.padded(rows, int(width(group.on_host))), strict=True))
        return Batch(**ids, lengths=self._groups[0].lengths[rows], text=text)

    def chunks(
        self, sentences: Ints, max_tokens: int, max_sentences: int = sys.maxsize
    ) -> Iterator[Ints]:
        """Group sentences by length, with at most `max_tokens` in a group, padding included.

        A sentence longer than that stands alone.
        """
        remaining = sentences[np.argsort(-self.lengths[sentences], kind="stable")]
        while len(remaining):
            size = min(max(1, max_tokens // self.lengths[remaining[0]]), max_sentences)
            yield remaining[:size]
            remaining = remaining[size:]


def minibatches(lengths: Ints, batch_size: int, rng: np.random.Generator) -> list[Ints]:
    """One epoch: every sentence once, in batches of similar length, in random order."""
    shuffled = rng.permutation(len(lengths))
    by_length = shuffled[np.argsort(lengths[shuffled], kind="stable")]
    starts = rng.permutation(np.arange(0, len(lengths), batch_size))
    return [by_length[start : start + batch_size] for start in starts]


def spread_over_lengths(batches: list[Ints], lengths: Ints, count: int) -> list[Ints]:
    """A fair sample: at most `count` batches at even quantiles of length, in their given order."""
    by_length = np.argsort([lengths[sentences].max() for sentences in batches], kind="stable")
    quantiles = ((np.arange(count) + 0.5) * len(batches) / count).astype(int)
    return [batches[i] for i in np.unique(by_length[quantiles])]

"""From words to the rows that an encoder reads: pieces, windows, and batches of windows."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from raybeam.data.encoding import Ints

NO_WORD = -1
CACHED_WORDS = 2**16

MAX_PIECES = 2048
"""The most pieces in a batch of rows, padding included."""

PASS_COST = 64
"""One more pass through the encoder costs about as much as this many pieces of padding."""


class Row(NamedTuple):
    ids: Ints  # [pieces]
    words: Ints  # [pieces]; the word that each piece gives its vector to, or NO_WORD


class Window(NamedTuple):
    read: slice  # the sentence's pieces that the encoder sees
    kept: slice  # those that take their vectors from this window


class Splitter:
    """Splits words into a tokenizer's pieces, of which the first `embedded` have embeddings.

    Only added tokens may lack one, as BART-large-CNN's `<mask>` does. They count as unknown.
    """

    def __init__(self, tokenizer: Any, embedded: int, leading_piece: int | None) -> None:
        self._tokenizer, self._embedded = tokenizer, embedded
        self._backend: Any = getattr(tokenizer, "backend_tokenizer", None)
        if self._backend:
            self._backend.no_truncation()
            self._backend.no_padding()
            self._backend.encode_special_tokens = True  # a word such as [SEP] is only text
        self._pieces_of = lru_cache(CACHED_WORDS)(
            partial(tokenizer.encode, add_special_tokens=False, split_special_tokens=True)
        )
        unknown = tokenizer.unk_token_id, tokenizer.eos_token_id
        self._stand_in = next((piece for piece in unknown if piece and piece < embedded), 0)

        self._before, self._after = self._special_pieces()
        if not self._before:
            # GPT-2 parks its attention on the first piece, whose vector then says little.
            leading = leading_piece, tokenizer.bos_token_id
            self._before = [piece for piece in leading if piece is not None and piece < embedded]
        needed = {*self._before, *self._after}
        if len(tokenizer) > embedded:
            needed |= set(tokenizer.get_vocab().values()) - tokenizer.added_tokens_decoder.keys()
        if max(needed, default=0) >= embedded:
            raise ValueError("its tokenizer has more pieces than its embeddings")

    def split(self, words: Sequence[str]) -> Row:
        """Give each word one piece or more, in order. One that is dropped counts as unknown.

        A space goes before each word, the first too: byte-level BPE knows a word's start by it.
        """
        texts = ["".join(f" {part}" for part in word.split()) for word in words]
        texts = [text.encode(errors="replace").decode() for text in texts]  # no lone surrogates
        ids, owners = self._by_offsets(texts) if self._backend else self._word_by_word(texts)
        ids[ids >= self._embedded] = self._stand_in
        dropped = np.flatnonzero(np.bincount(owners, minlength=len(words)) == 0)
        places = owners.searchsorted(dropped)
        return Row(np.insert(ids, places, self._stand_in), np.insert(owners, places, dropped))

    def rows(self, sentence: Row, length: int, causal: bool) -> Iterator[Row]:
        """Cover a sentence with rows of at most `length` pieces, special tokens included."""
        before, after = self._before, self._after
        for read, kept in windows(len(sentence.ids), length - len(before + after), causal):
            ids = np.array([*before, *sentence.ids[read], *after], np.int64)
            words, first = np.full(len(ids), NO_WORD), len(before) + kept.start - read.start
            words[first : first + kept.stop - kept.start] = sentence.words[kept]
            if (words != NO_WORD).any():
                yield Row(ids, words)

    def _by_offsets(self, texts: list[str]) -> Row:
        found = self._backend.encode("".join(texts), add_special_tokens=False)
        ends = np.cumsum([len(text) for text in texts])
        owners = ends.searchsorted([max(end, 1) for _, end in found.offsets])
        return Row(np.array(found.ids, np.int64), owners)

    def _word_by_word(self, texts: list[str]) -> Row:
        """Serves a tokenizer that is written in Python, and so gives no offsets."""
        pieces = list(map(self._pieces_of, texts))
        owners = np.repeat(np.arange(len(texts)), list(map(len, pieces)))
        ids = np.fromiter(chain.from_iterable(pieces), np.int64)
        ids[np.isin(ids, self._tokenizer.all_special_ids)] = self._stand_in  # some keep [SEP] whole
        return Row(ids, owners)

    def _special_pieces(self) -> tuple[list[int], list[int]]:
        """Return the pieces that the tokenizer puts before and after a text."""
        if self._backend:
            ids = (sample := self._backend.encode("a")).ids
            text = [i for i, sequence in enumerate(sample.sequence_ids) if sequence is not None]
            return ids[: text[0]], ids[text[-1] + 1 :]
        ids = self._tokenizer.build_inputs_with_special_tokens([NO_WORD])
        return ids[: ids.index(NO_WORD)], ids[ids.index(NO_WORD) + 1 :]


def windows(pieces: int, size: int, causal: bool) -> Iterator[Window]:
    """Overlap windows by half, and keep each piece where it has the most context.

    For a causal encoder that is the first window that holds it, whatever follows in the sentence.
    """
    stride = max(size // 2, 1)
    margin = 0 if causal else (size - stride) // 2
    start = done = 0
    while (end := start + size) < pieces:
        yield Window(slice(start, end), slice(done, end - margin))
        start, done = start + stride, end - margin
    yield Window(slice(start, pieces), slice(done, pieces))


def batches(rows: Sequence[Row]) -> Iterator[list[Row]]:
    """Group rows by length, the longest first, so that little of a batch is padding."""
    batch: list[Row] = []
    for i, row in enumerate(sorted(rows, key=lambda row: -len(row.ids))):
        longest = len(batch[0].ids) if batch else 0
        saved = (longest - len(row.ids)) * min(len(rows) - i, MAX_PIECES // len(row.ids))
        if saved > PASS_COST or (len(batch) + 1) * longest > MAX_PIECES:
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch

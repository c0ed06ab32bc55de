"""What a column seems to hold. This only words errors and warnings, and never decides a reading."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import groupby, pairwise

from raybeam.data.reading import Column, Columns
from raybeam.data.spans import OUTSIDE, span_type
from raybeam.data.trees import word_off_the_tree

NUMBER = re.compile(r"-?[0-9]+([.:_-][0-9]+)*")
PLACEHOLDERS = {"", " ", "_", "-", "*", "-X-"}
PHRASE_TYPES = {"NP", "VP", "PP", "NC", "VC", "PC"}  # those of chunks, as against entities


class Profile:
    """One column's values in a few sentences."""

    def __init__(self, sentences: Iterable[Sequence[object]]) -> None:
        self.sentences = [list(map(str, values)) for values in sentences]
        self.values = [value for values in self.sentences for value in values]
        self.distinct = len(set(self.values))

    @cached_property
    def is_numbers(self) -> bool:
        return share(map(NUMBER.fullmatch, self.values)) > 0.9

    @cached_property
    def is_span_labels(self) -> bool:
        fitting = share(value == OUTSIDE or span_type(value) for value in self.values)
        return fitting > 0.9 and any(map(span_type, self.values))

    @property
    def is_chunk_labels(self) -> bool:
        return share(kind in PHRASE_TYPES for kind in map(span_type, self.values) if kind) > 0.5

    @cached_property
    def is_heads(self) -> bool:
        """Whether the values are word numbers that make a tree of nearly every sentence."""
        trees = share(_is_tree(values) for values in self.sentences)
        return trees > 0.8 and len(self.values) > 2 and len(self.values) > len(self.sentences)

    @cached_property
    def is_ids(self) -> bool:
        """Whether the values count the words or the sentences, as `3`, `s1_t3` or `1-3` do."""
        numbers = [[_numbers_in(value) for value in values] for values in self.sentences]
        pairs = [pair for row in numbers for pair in pairwise(row)]
        if len(pairs) < 3 or self.distinct < 2 or not all(n for row in numbers for n in row):
            return False
        return all(a < b for a, b in pairs) or all(a == b for a, b in pairs) or self.is_sentence_ids

    @cached_property
    def is_sentence_ids(self) -> bool:
        """Whether the values come in runs, and none returns after its run."""
        runs = [value for value, _ in groupby(value for value in self.values if value.strip())]
        are_runs = 1 < len(runs) == len(set(runs)) <= len(self.values) / 2
        return are_runs and all(map(_numbers_in, runs[1:]))  # the first may be a heading

    def copies(self, words: "Profile") -> bool:
        """Whether most values are the word itself, as lemmas are."""
        pairs = zip(self.values, words.values, strict=False)
        return (
            share(a.casefold() == b.casefold() for a, b in pairs if any(map(str.isalpha, b))) > 0.5
        )


def share(votes: Iterable[object]) -> float:
    """The share of true values, or 0 if there are none at all."""
    counted = list(map(bool, votes))
    return sum(counted) / max(len(counted), 1)


def suggest_columns(sentences: Sequence[Mapping[Column, Sequence[object]]]) -> Columns | None:
    """The columns that most likely hold the words, POS tags and labels, if there are such."""
    names = [name for name in sentences[0] if all(name in cells for cells in sentences)]
    profiles = {name: Profile(cells[name] for cells in sentences) for name in names}
    ids = [name for name in names if len(sentences) == 1 and profiles[name].is_sentence_ids]
    usable = {
        name: column
        for name, column in profiles.items()
        if not (name in ids or column.is_ids or column.is_heads or {*column.values} <= PLACEHOLDERS)
    }
    texts = {n: c for n, c in usable.items() if not (c.is_numbers or c.is_span_labels)}
    if not texts:
        return None
    most = max(column.distinct for column in texts.values())
    word = next(name for name, column in texts.items() if column.distinct >= 0.8 * most)
    tags = [
        name
        for name, column in usable.items()
        if name != word and not column.copies(usable[word]) and column.distinct <= max(most / 2, 25)
    ]
    spans = [name for name in tags if usable[name].is_span_labels]
    entities = [name for name in spans if not usable[name].is_chunk_labels]
    worded = [name for name in tags if name in texts]
    if not (label := next(iter(entities or spans or worded[::-1] or tags[::-1]), None)):
        return None
    postags = [n for n in tags[: tags.index(label)] if n in texts and usable[n].distinct > 1]
    return Columns(word, next(iter(postags), None), label, next(iter(ids), None))


def _numbers_in(value: str) -> list[int]:
    return [int(digits) for digits in re.findall("[0-9]{1,18}", value)]


def _is_tree(values: Sequence[str]) -> bool:
    """A root's head is 0, or -1 where words count from 0. Old treebanks allow a few roots."""
    if not all(re.fullmatch("-1|[0-9]{1,4}", value) for value in values):
        return False
    shift = "-1" in values
    heads = [int(value) + shift for value in values]
    if not 0 < heads.count(0) <= max(1, len(heads) / 4) or max(heads) > len(heads):
        return False
    under_one_root = [head or len(heads) + 1 for head in heads] + [0]
    return word_off_the_tree(under_one_root) is None

"""What a column seems to hold, and so which columns are most likely right."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import combinations, groupby, pairwise

from raybeam.data.formats.cells import holds_sentences, items_of
from raybeam.data.formats.tables import Table, is_number, share
from raybeam.data.reading import Column, Columns
from raybeam.data.spans import OUTSIDE, mark_spans, span_type
from raybeam.data.trees import word_off_the_tree

PHRASE_TYPES = {"NP", "VP", "PP", "NC", "VC", "PC"}  # those of chunks, as against entities
MANY = 20  # fewer labels may well be all distinct


class Profile:
    """One column's values in a few sentences."""

    def __init__(self, sentences: Iterable[Sequence[object]]) -> None:
        self.sentences = [list(map(str, values)) for values in sentences]
        self.values = [value for values in self.sentences for value in values]
        self.counts = Counter(self.values)
        self.distinct = len(self.counts)

    def share(self, fits: Callable[[str], object]) -> float:
        return sum(n for value, n in self.counts.items() if fits(value)) / max(len(self.values), 1)

    @cached_property
    def is_numbers(self) -> bool:
        return self.share(is_number) > 0.9

    @cached_property
    def is_span_labels(self) -> bool:
        fitting = self.share(lambda value: value == OUTSIDE or span_type(value))
        return fitting > 0.9 and mark_spans(list(filter(span_type, self.counts)))

    @property
    def is_chunk_labels(self) -> bool:
        phrases = self.share(lambda value: span_type(value) in PHRASE_TYPES)
        return 2 * phrases > self.share(span_type)

    @cached_property
    def is_heads(self) -> bool:
        """Whether the values are word numbers that make a tree of nearly every sentence."""
        trees = share(_is_tree(values) for values in self.sentences)
        return trees > 0.8 and len(self.values) > 2 and len(self.values) > len(self.sentences)

    @cached_property
    def is_ids(self) -> bool:
        """Whether the values count the words or the sentences, as `3`, `s1_t3` or `1-3` do."""
        if self.distinct < 2 or not all(map(_numbers_in, self.counts)):
            return False
        numbers = [[_numbers_in(value) for value in values] for values in self.sentences]
        pairs = [pair for row in numbers for pair in pairwise(row)]
        are_ordered = all(a < b for a, b in pairs) or all(a == b for a, b in pairs)
        return len(pairs) > 2 and (are_ordered or self.is_sentence_ids)

    @cached_property
    def is_sentence_ids(self) -> bool:
        """Whether the values come in runs, and none returns after its run."""
        runs = [value for value, _ in groupby(value for value in self.values if value.strip())]
        are_runs = 1 < len(runs) == len(set(runs)) <= len(self.values) / 2
        return are_runs and all(map(_numbers_in, runs[1:]))  # the first may be a heading

    def copies(self, words: "Profile") -> bool:
        """Whether most values are the word itself, as lemmas are."""
        pairs = zip(self.values, words.values, strict=False)
        alike = (a in (b, b.lower()) for a, b in pairs if any(map(str.isalpha, b)))
        return share(alike) > 0.5


def hold_pairs(table: Table, columns: Sequence[Column]) -> bool:
    """Whether the second column holds targets, and not a label for each word of the first."""
    distinct = {str(p): p for p in zip(*map(table.values, columns[:2]), strict=True)}.values()
    words, labels = (Profile(items_of(pair[side]) for pair in distinct) for side in (0, 1))
    if words.is_span_labels or labels.is_span_labels:
        return False
    lengths = zip(map(len, words.sentences), map(len, labels.sentences), strict=True)
    if share(one == other > 1 for one, other in lengths) > 0.5:
        return labels.distinct >= max(MANY, 0.7 * words.distinct)
    is_spaced = len(distinct) > 1 and share(row[1:] for row in labels.sentences) > 0.5
    varied = len({str(target) for _, target in distinct}) / max(len(distinct), 1)
    return (is_spaced and varied > 0.5) or (len(distinct) >= MANY and varied > 0.8)


def suggest_columns(table: Table) -> Columns | None:
    """The columns that most likely hold the words, POS tags and labels, if there are such."""
    profiles, is_unbroken = _profiles(table), len(table.blocks()) == 1
    ids = [name for name in profiles if is_unbroken and profiles[name].is_sentence_ids]
    usable = {
        name: column
        for name, column in profiles.items()
        if not (name in ids or column.is_ids or column.is_heads or column.distinct < 2)
        and column.share(lambda value: value.count(" ") > 2) < 0.5
    }
    if not (texts := [n for n, c in usable.items() if not (c.is_numbers or c.is_span_labels)]):
        return None
    most = max(usable[name].distinct for name in texts)
    word = next(name for name in texts if usable[name].distinct >= 0.8 * most)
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
    stays = mark_spans(usable[label].counts) and len(table.values(label)) == len(table.data)
    if table.is_ragged and label == table.width and not stays:
        return Columns(word, label=-1)
    pos = next((name for name in tags[: tags.index(label)] if name in texts), None)
    return Columns(word, pos, label, next(iter(ids), None))


def _profiles(table: Table) -> dict[Column, Profile]:
    """The columns that have a value for each word, whether a row is a word or a sentence."""
    for first, second in combinations(table.names[:MANY], 2):
        if holds_sentences(table, Columns(first, label=second)):
            found = {name: Profile(map(items_of, table.values(name))) for name in table.names}
            lengths = Counter(len(column.values) for column in found.values())
            length = max(lengths, key=lambda n: (lengths[n] > 1 and n > len(table.data), n))
            return {name: column for name, column in found.items() if len(column.values) == length}
    blocks, places = table.blocks(), enumerate(table.names)
    return {name: Profile([r.cells[n] for r in rows] for rows in blocks) for n, name in places}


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

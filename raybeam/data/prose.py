"""Splitting running text into words, in the way that a model's vocabulary shows of its corpus."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby
from typing import Self

import regex

from raybeam.data.encoding import Vocabulary

SPACED = regex.compile(r"[^ \t\r\n]+")  # a word of split text, which may hold a no-break space
CHUNK = regex.compile(r"[^\s\u200b\ufeff]{1,1000}")  # the bound keeps every pattern below linear
GRAPHEME = regex.compile(r"\X")
KEPT_WHOLE = (
    r"(?i:https?://|www\.)[!-~\p{Cased}]*[\p{Cased}0-9/=#](?:(?<=\w\([^()]*)\))?",
    r"[a-zA-Z0-9][a-zA-Z0-9_.+-]{0,63}@[a-zA-Z0-9](?:[a-zA-Z0-9.-]*[a-zA-Z0-9])?",
    r"(?<!\w)[@#][\p{L}_]\w*",
    r"(?:[\p{Lu}\p{Ll}]\.){2,}(?!\w)",  # U.S.
    r"\d+(?:[:/]\d+)+|\d+(?:-\d+){2,}",  # 10:30, 1/2/2024
    r"-[LR][RSC]B-",  # the Penn Treebank's brackets
    r"[.!?]{2,}|(?P<sign>[-*=+_~<>$])(?P=sign)+",
)
HYPHENATED = r"\w+(?:-\w+)+"
FLAGS = regex.WORD | regex.DOTALL  # WORD makes \b Unicode's default word boundary (UAX #29)
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]")
SHORT_UNSPACED = regex.compile(UNSPACED.pattern + "{1,4}")
CLITICS = [*map(regex.compile, [r"(?i)n['\u2019]t$", r"['\u2019]\w+$", r"^\w+['\u2019]"])]
MARK = regex.compile(r'[\p{Terminal_Punctuation}\p{Ps}\p{Pe}\p{Pi}\p{Pf}"…]+')
STOP = regex.compile(r"[\p{Sentence_Terminal},\uff0c\u060c]")
FULL_STOPS = ".", "。", "।"
LONGEST_JOINED = 50  # characters

MOST, MANY, SOME = 0.9, 0.1, 0.01
"""Shares of a vocabulary. Less than `SOME` of it are exceptions, or slips of the annotators."""


class Splitter:
    """Cuts at Unicode's word boundaries, and then joins the pieces that make a known word.

    Words are slices of the text, and only white space lies between them. `known` may give counts.
    """

    def __init__(self, known: Iterable[str] = ()) -> None:
        counts = Counter({_key(word): n for word, n in reversed(Counter(known).most_common())})
        self._known = set(counts)
        total = max(len(self._known), 1)
        self._of_characters = sum(len(word) == 1 for word in self._known) > MOST * total
        self._of_phrases = sum(" " in word for word in self._known) > MANY * total
        hyphenated = [w for w in self._known if "-" in w and regex.fullmatch(HYPHENATED, w)]
        keeps_hyphens = sum(word[0].isalpha() for word in hyphenated) > SOME * total
        whole = [*KEPT_WHOLE, HYPHENATED] if keeps_hyphens else KEPT_WHOLE
        self._piece = regex.compile("|".join([*whole, r".+?(?:\b|\Z)"]), FLAGS)

        # A corpus that cuts off "'s" and full stops still has a few words such as "it's" and "no."
        cuts = {word: cut for word in self._known if (cut := self._clitic_cut(word))}
        clitics = {word[cut:] if "'" in word[cut:] else word[:cut] for word, cut in cuts.items()}
        if sum(map(counts.__getitem__, cuts)) < MANY * sum(map(counts.__getitem__, clitics)):
            self._known -= cuts.keys()
        self._known -= {w for w in counts if w[-1:] == "." and counts[w] < MANY * counts[w[:-1]]}

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> Self:
        """Only a model that reads spelling has counted its words."""
        counts = vocabulary.features
        return cls({word: counts.get(f"word {word.lower()}", 1) for word in vocabulary.words})

    def split(self, text: str) -> list[str]:
        pieces, words, first = list(self._pieces(text)), [], 0
        while first < len(pieces):
            start, last = pieces[first][0], first
            for n in range(first, len(pieces)):
                key = _key(text[start : pieces[n][1]])
                if key in self._known and (key[-1] != "." or n + 1 < len(pieces)):
                    last = n  # but the last full stop is the sentence's, and no abbreviation's
                if key not in self._beginnings:
                    break
            words.append(text[start : pieces[last][1]])
            first = last + 1
        return words

    def rawness(self, line: str) -> int:
        """Count the signs that a line is running text, less those that it is split already."""
        chunks = SPACED.findall(line[:2000])
        signs = sum(self._sign(chunk) for chunk, _ in groupby(chunks))  # ". . ." is one
        are_words = not self._of_characters and all(map(SHORT_UNSPACED.fullmatch, chunks))
        is_settled = len(chunks) > 1 and (are_words or chunks[-2] != chunks[-1] in FULL_STOPS)
        return min(signs, -1) if is_settled else signs

    def is_split(self, lines: Iterable[str], if_unclear: bool) -> bool:
        """Return whether spaces divide the words already. They cannot if many words hold some."""
        rawness = sum(map(self.rawness, lines))
        return not self._of_phrases and (rawness < 0 if rawness else if_unclear)

    def _sign(self, chunk: str) -> int:
        if _key(chunk) in self._known or len(words := self.split(chunk)) <= 1:
            return -bool(STOP.fullmatch(chunk) or self._of_characters or UNSPACED.match(chunk))
        is_glued = MARK.fullmatch(words[0]) or MARK.fullmatch(words[-1]) or "'" in _key(words[-1])
        return bool(is_glued or self._of_characters or UNSPACED.search(chunk))

    def _pieces(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the start and the end of each."""
        pattern = GRAPHEME if self._of_characters else self._piece
        for chunk in CHUNK.finditer(text):
            if _is_plain(chunk[0]) and not self._of_characters:
                yield chunk.span()
                continue
            for piece in pattern.finditer(chunk[0]):
                start, end = (chunk.start() + at for at in piece.span())
                cut = start + self._clitic_cut(piece[0])
                yield from [(start, cut), (cut, end)] if cut > start else [(start, end)]

    def _clitic_cut(self, word: str) -> int:
        """Return where to cut off a known word such as `n't`, `'s` or `l'`, or else 0."""
        for pattern in CLITICS if "'" in _key(word) else ():
            if (clitic := pattern.search(word)) and _key(clitic[0]) in self._known:
                return clitic.start() or clitic.end() % len(word)
        return 0

    @cached_property
    def _beginnings(self) -> set[str]:
        """What the known words of several pieces start with."""
        several = (word for word in self._known if self._of_characters or not _is_plain(word))
        return {word[:n] for word in several for n in range(1, min(len(word), LONGEST_JOINED))}


def is_text(cell: str) -> bool:
    """Whether this is too long to be one word."""
    return len(cell.split(maxsplit=3)) > 3 or len(UNSPACED.findall(cell[:100])) > 8


def _is_plain(word: str) -> bool:
    return word.isascii() and word.isalpha()


def _key(word: str) -> str:
    """Words match whatever their case, their apostrophes and the encoding of their accents."""
    return unicodedata.normalize("NFC", word).lower().replace("\u2019", "'")

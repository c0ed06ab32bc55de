"""Splitting running text into words, in the way that a model's vocabulary shows of its corpus."""

import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property

import regex

CHUNK = regex.compile(r"[^\s\u200b\ufeff]{1,1000}")  # the bound keeps every pattern below linear
GRAPHEME = regex.compile(r"\X")
KEPT_WHOLE = (
    r"(?i:https?://|www\.)[!-~]*[a-zA-Z0-9/=#]",
    r"[a-zA-Z0-9][a-zA-Z0-9_.+-]{0,63}@[a-zA-Z0-9](?:[a-zA-Z0-9.-]*[a-zA-Z0-9])?",
    r"(?<!\w)[@#][\p{L}_]\w*",
    r"(?:[\p{Lu}\p{Ll}]\.){2,}(?!\w)",  # U.S.
    r"\d+(?:[:/]\d+)+|\d+(?:-\d+){2,}",  # 10:30, 1/2/2024
    r"[.!?]{2,}|(?P<sign>[-*=+_~<>$])(?P=sign)+",
)
HYPHENATED = r"\w+(?:-\w+)+"
FLAGS = regex.WORD | regex.DOTALL  # WORD makes \b Unicode's default word boundary (UAX #29)
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]")
SHORT_UNSPACED = regex.compile(UNSPACED.pattern + "{1,4}")
CLITICS = [*map(regex.compile, [r"(?i)n['\u2019]t$", r"['\u2019]\w+$", r"^\w+['\u2019]"])]
MARKS, STOPS = frozenset(',.;:!?()[]"“”«»'), frozenset(",.!?\uff0c。")
LONGEST_JOINED = 50  # characters

MOST, MANY, SOME = 0.9, 0.1, 0.01
"""Shares of a vocabulary. Less than `SOME` of it are exceptions, or slips of the annotators."""


class Splitter:
    """Cuts at Unicode's word boundaries, and then joins the pieces that make a known word.

    Words are slices of the text, and only white space lies between them.
    """

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._known = set(map(_key, known))
        total = max(len(self._known), 1)
        self._of_characters = sum(len(word) == 1 for word in self._known) > MOST * total
        self._of_phrases = sum(" " in word for word in self._known) > MANY * total
        hyphenated = [w for w in self._known if "-" in w and regex.fullmatch(HYPHENATED, w)]
        keeps_hyphens = sum(word[0].isalpha() for word in hyphenated) > SOME * total
        whole = [*KEPT_WHOLE, HYPHENATED] if keeps_hyphens else KEPT_WHOLE
        self._piece = regex.compile("|".join([*whole, r".+?(?:\b|\Z)"]), FLAGS)
        contracted = {word for word in self._known if "'" in word and self._clitic_cut(word)}
        if len(contracted) < SOME * total:
            self._known -= contracted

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
        chunks = CHUNK.findall(line[:2000])
        signs = sum(map(self._sign, chunks))
        are_words = not self._of_characters and all(map(SHORT_UNSPACED.fullmatch, chunks))
        is_settled = len(chunks) > 1 and (chunks[-1] in (".", "。") or are_words)
        return min(signs, -1) if is_settled else signs

    def is_split(self, lines: Iterable[str], if_unclear: bool) -> bool:
        """Return whether spaces divide the words already. They cannot if many words hold some."""
        rawness = sum(map(self.rawness, lines))
        return not self._of_phrases and (rawness < 0 if rawness else if_unclear)

    def _sign(self, chunk: str) -> int:
        if _key(chunk) in self._known or len(words := self.split(chunk)) == 1:
            return -bool(chunk in STOPS or self._of_characters or UNSPACED.match(chunk))
        is_glued = words[0] in MARKS or words[-1] in MARKS or "'" in _key(words[-1])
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


def _is_plain(word: str) -> bool:
    return word.isascii() and word.isalpha()


def _key(word: str) -> str:
    """Words match whatever their case, their apostrophes and the encoding of their accents."""
    return unicodedata.normalize("NFC", word).lower().replace("\u2019", "'")

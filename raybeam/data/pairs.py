"""Pairs of a source and a target. As a `Sentence`, their symbols are its words and its labels."""

import re
import sys
import unicodedata
from collections.abc import Sequence

from raybeam.data.corpus import NO_POS, Sentence
from raybeam.data.reading import Units


def pair_of(source: str, target: str, units: Units) -> Sentence:
    """Split both sides. The source is decomposed, so that `é` is `e` and an accent, and a Hangul
    syllable its letters. The target stays as it is, since outputs are to be spelled like it.
    """
    source = source if units.source == "auto" else source.replace("\t", " ")
    words = _split(unicodedata.normalize("NFD", source), units.source)
    return Sentence(words, (NO_POS,) * len(words), _split(target, units.target))


def joined(symbols: Sequence[str], unit: str) -> str:
    return (" " if unit == "tokens" else "").join(symbols)


def source_text(symbols: Sequence[str], units: Units) -> str:
    """A source as people write it."""
    return unicodedata.normalize("NFC", joined(symbols, units.source))


def settle_units(train: Sequence[Sentence], asked: Units) -> tuple[list[Sentence], Units]:
    """Decide each `auto` from the training pairs, and split them anew by the result."""
    texts = [(joined(s.words, asked.source), joined(s.labels, asked.target)) for s in train]
    sides = zip(asked, zip(*texts, strict=True), strict=True)
    units = Units._make(_likely_unit(side) if unit == "auto" else unit for unit, side in sides)
    return [pair_of(*pair, units) for pair in texts], units


def _split(text: str, unit: str) -> tuple[str, ...]:
    """Until `auto` is settled it keeps the characters, from which nothing is lost."""
    symbols = re.findall("[^ ]+", text) if unit == "tokens" else text.strip(" ")
    return tuple(map(sys.intern, symbols))


def _likely_unit(texts: Sequence[str]) -> str:
    """Tokens, if most texts have several. Short phrases of ever new words are better spelled out.

    Such are people's names, and the words of Vietnamese. Of joined columns, the first decides.
    """
    rows = [_split(text.partition("\t")[0], "tokens") for text in texts if text]
    if 2 * sum(len(row) > 1 for row in rows) <= len(rows):
        return "characters"
    tokens = [token for row in rows for token in row]
    are_phrases = len(tokens) < 3 * len(rows) and len(set(tokens)) > 5 * len(set("".join(tokens)))
    return "characters" if are_phrases else "tokens"

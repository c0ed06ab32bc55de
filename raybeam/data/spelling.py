"""A word's features under `spelling=true`. Stored models depend on them, so they never change."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping

PREFIXES, SUFFIXES = (1, 2, 3, 4), (1, 2, 3, 4, 5)


def features_of(word: str) -> list[str]:
    """Return the lowercase form, its affixes, its first and last part, and two shapes.

    A shape lists the characters' Unicode categories, with runs cut to four or to one.
    """
    word = unicodedata.normalize("NFC", word)
    lower, categories = word.lower(), "".join(map(unicodedata.category, word))
    parts = re.split(r"[\s_-]+", lower)
    return [
        f"word {lower}",
        *(f"prefix{n} {lower[:n]}" for n in PREFIXES),
        *(f"suffix{n} {lower[-n:]}" for n in SUFFIXES),
        f"part {parts[0]}",
        f"part {parts[-1]}",
        "shape4 " + re.sub(r"(..)\1{4,}", r"\1" * 4, categories),
        "shape1 " + re.sub(r"(..)\1+", r"\1", categories),
    ]


def count_features(word_counts: Mapping[str, int], min_count: int) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for word, count in word_counts.items():
        counts.update(dict.fromkeys(features_of(word), count))
    return {feature: count for feature, count in counts.items() if count >= min_count}

"""A word's features under `spelling=true`. Stored models depend on them, so they never change."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

AFFIXES = [(f"prefix{n} ", slice(n)) for n in (1, 2, 3, 4)]
AFFIXES += [(f"suffix{n} ", slice(-n, None)) for n in (1, 2, 3, 4, 5)]
BETWEEN_PARTS = re.compile(r"[\s_-]+")


def features_of(word: str) -> list[str]:
    """Return the lowercase form, its affixes, its first and last part, and two shapes.

    A shape lists the characters' Unicode categories, with runs cut to four or to one.
    """
    word = unicodedata.normalize("NFC", word)
    lower, categories = word.lower(), "".join(map(unicodedata.category, word))
    parts = BETWEEN_PARTS.split(lower)
    affixes = [name + lower[affix] for name, affix in AFFIXES]
    return [
        "word " + lower,
        *affixes,
        "part " + parts[0],
        "part " + parts[-1],
        *_shapes(categories),
    ]


def count_features(word_counts: Mapping[str, int], min_count: int) -> dict[str, int]:
    counts: dict[str, int] = {}
    for word, count in word_counts.items():
        for feature in dict.fromkeys(features_of(word)):
            counts[feature] = counts.get(feature, 0) + count
    return {feature: count for feature, count in counts.items() if count >= min_count}


@lru_cache(maxsize=4096)
def _shapes(categories: str) -> tuple[str, str]:
    up_to_four = re.sub(r"(..)\1{4,}", r"\1" * 4, categories)
    return "shape4 " + up_to_four, "shape1 " + re.sub(r"(..)\1+", r"\1", categories)

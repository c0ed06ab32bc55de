"""What a score owes to memory alone: a lookup table's score, and the overlap with training."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from raybeam.data.encoding import Dataset, EncodedSplit
from raybeam.data.spans import span_f1, spans_of

LARGE_OVERLAP = 0.1  # from this share on, it is stated beside a score

Answer = tuple[int, ...]  # a word's label, with the way to its head if it has one; or a target


def lookup_scores(dataset: Dataset, split: str) -> dict[str, float]:
    """Give each word its commonest answer in training, and a new word that of the rarest words.

    In pairs, a whole source counts as a word.
    """
    seen: dict[Hashable, Counter[Answer]] = defaultdict(Counter)
    for word, answer in _answers(dataset.splits["train"]):
        seen[word][answer] += 1
    fewest = min(answers.total() for answers in seen.values())
    rare = Counter(a for answers in seen.values() if answers.total() == fewest for a in answers)
    table = {word: answers.most_common(1)[0][0] for word, answers in seen.items()}
    ((otherwise, _),), gold = rare.most_common(1), dataset.splits[split]
    pairs = [(table.get(word, otherwise), answer) for word, answer in _answers(gold)]
    scores = {"accuracy": sum(found == answer for found, answer in pairs) / len(pairs)}
    if gold.spans is not None:
        labels = np.array([dataset.vocabulary.labels[found[0]] for found, _ in pairs], object)
        scores["f1"] = span_f1(gold.spans, spans_of(np.split(labels, gold.lengths.cumsum()[:-1])))
    return scores


def overlap(dataset: Dataset, split: str) -> float:
    """Return the share of a split's words that lie in sentences that training has too."""
    train, other = set(dataset.splits["train"].text or ()), dataset.splits[split]
    return sum(len(words) for words in other.text or () if words in train) / int(
        other.lengths.sum()
    )


def is_copy(dataset: Dataset, split: str) -> bool:
    """Whether a split has the training sentences with their answers and no others, in any order."""
    train, other = dataset.splits["train"], dataset.splits[split]
    same_text = set(train.text or ()) == set(other.text or ())
    return same_text and set(_answers(train)) == set(_answers(other))


def _answers(split: EncodedSplit) -> Iterator[tuple[Hashable, Answer]]:
    assert split.text is not None
    if targets := split.targets:
        each = np.split(targets.ids[0], targets.lengths.cumsum()[:-1])
        return zip(split.text, (tuple(target.tolist()) for target in each), strict=True)
    columns = [split.ids[2]]
    if split.heads is not None:
        places = np.concatenate([np.arange(1, length + 1) for length in split.lengths])
        columns.append(np.where(split.heads > 0, split.heads - places, 0))
    words = (word for sentence in split.text for word in sentence)
    return zip(words, map(tuple, np.stack(columns, 1).tolist()), strict=True)

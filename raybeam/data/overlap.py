"""How much of a split training has seen too."""

from raybeam.data.encoding import Dataset

LARGE_OVERLAP = 0.1  # from this share on, it is stated beside a score


def overlaps(dataset: Dataset) -> dict[str, float]:
    """Return the share of dev's and test's words that lie in sentences that training has too."""
    train = set(dataset.splits["train"].text)
    return {
        name: sum(len(words) for words in split.text if words in train) / int(split.lengths.sum())
        for name, split in dataset.splits.items()
        if name != "train"
    }


def is_copy(dataset: Dataset, split: str) -> bool:
    """Whether a split has the training sentences with their answers and no others, in any order."""
    train, other = (
        {(s.words, s.labels, s.heads) for s in dataset.splits[name].sentences}
        for name in ("train", split)
    )
    return train == other

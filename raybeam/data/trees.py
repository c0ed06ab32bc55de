"""Dependency trees as each word's head. Words count from 1, and the root's head is 0."""

from collections.abc import Iterator, Sequence


def word_off_the_tree(heads: Sequence[int]) -> int | None:
    """A second root, or a word from which the heads lead in a circle."""
    roots = [word for word, head in enumerate(heads, start=1) if head == 0]
    if len(roots) > 1:
        return roots[1]
    return min(set(range(1, len(heads) + 1)) - set(_descendants(heads, 0)), default=None)


def projective(heads: Sequence[int]) -> list[int]:
    """Lift the shortest arc that crosses another to its head's head, until none does.

    After Nivre and Nilsson, "Pseudo-Projective Dependency Parsing" (ACL 2005).
    """
    lifted = list(heads)
    while crossing := list(_crossing(lifted)):
        word = min(crossing, key=lambda word: abs(lifted[word - 1] - word))
        lifted[word - 1] = lifted[lifted[word - 1] - 1]
    return lifted


def _crossing(heads: Sequence[int]) -> Iterator[int]:
    """The words whose arc passes over a word that does not descend from its head."""
    order = list(_descendants(heads, 0))
    place, size = {word: i for i, word in enumerate(order)}, dict.fromkeys([0, *order], 1)
    for word in reversed(order):
        size[heads[word - 1]] += size[word]
    for word, head in enumerate(heads, start=1):
        between = range(min(word, head) + 1, max(word, head))
        if head and any(not 0 < place[other] - place[head] < size[head] for other in between):
            yield word


def _descendants(heads: Sequence[int], top: int) -> Iterator[int]:
    """The words below `top`, depth first, so that each is followed by its own descendants."""
    children: list[list[int]] = [[] for _ in range(len(heads) + 1)]
    for word, head in enumerate(heads, start=1):
        children[head].append(word)
    waiting = children[top]
    while waiting:
        yield (word := waiting.pop())
        waiting += children[word]

"""Dependency trees as each word's head. Words count from 1, and the root's head is 0."""

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush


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
    head, words = [0, *heads], range(len(heads) + 1)
    below = [1 << word for word in words]  # each word's subtree, as a bit for each word
    for word in reversed(list(_descendants(heads, 0))):
        below[head[word]] |= below[word]
    unchecked = sorted((abs(head[word] - word), word) for word in words[1:])  # a heap, by length
    while unchecked:
        length, word = heappop(unchecked)
        low, high = sorted((word, old := head[word]))
        between = (1 << high) - (2 << low)
        if length == high - low and between & ~below[old]:
            changed = [other for other in words if head[other] == old]  # only these may now cross
            head[word], below[old] = head[old], below[old] & ~below[word]
            for other in changed:
                heappush(unchecked, (abs(head[other] - other), other))
    return head[1:]


def _descendants(heads: Sequence[int], top: int) -> Iterator[int]:
    """The words below `top`, depth first, so that each is followed by its own descendants."""
    children: list[list[int]] = [[] for _ in range(len(heads) + 1)]
    for word, head in enumerate(heads, start=1):
        children[head].append(word)
    waiting = children[top]
    while waiting:
        yield (word := waiting.pop())
        waiting += children[word]

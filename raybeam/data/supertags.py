"""Supertags made from dependency trees. Like CCG categories, they depend on later words."""

from collections.abc import Sequence

ARGUMENTS = {"nsubj", "obj", "iobj", "csubj", "ccomp", "xcomp", "cop", "expl", "mark", "aux"}


def dependency_supertags(heads: Sequence[int], relations: Sequence[str]) -> list[str]:
    """Such as `det/R`, `root[nsubj_obj]` and `advcl/L[mark_obj]`. The root's head is 0."""
    relations = [relation.partition(":")[0] for relation in relations]
    arguments: list[tuple[list[str], list[str]]] = [([], []) for _ in heads]  # left and right
    for word, (head, relation) in enumerate(zip(heads, relations, strict=True), start=1):
        if head and relation in ARGUMENTS:
            arguments[head - 1][word > head].append(relation)

    supertags = []
    for word, (head, (left, right)) in enumerate(zip(heads, arguments, strict=True), start=1):
        side = "" if not head else "/L" if head < word else "/R"
        frame = f"[{'+'.join(left)}_{'+'.join(right)}]" if left or right else ""
        supertags.append(relations[word - 1] + side + frame)
    return supertags

"""Sentences written in each format that raybeam reads, by suffix."""

import json
from collections.abc import Callable, Iterable

from raybeam.data.corpus import Sentence


def conllu(sentence: Sentence) -> str:
    """The labels are relations, and every word hangs from the first."""
    rows = [
        f"{n}\t{word}\t_\tX\t{pos}\t_\t{int(n > 1)}\t{label}\t_\t_"
        for n, (word, pos, label) in enumerate(tokens(sentence), start=1)
    ]
    return "\n".join(["# sent_id = s", *rows, ""])


def auto(sentence: Sentence) -> str:
    *leaves, last = (
        f"(<L {label} _ {pos} {word} {label}>)" for word, pos, label in tokens(sentence)
    )
    opened = "".join(f"(<T X 0 2> {leaf} " for leaf in leaves)
    return f"ID=wsj_0001.1 PARSER=GOLD NUMPARSE=1\n{opened}{last} {') ' * len(leaves)}"


def jsonl(sentence: Sentence) -> str:
    row = {"words": sentence.words, "postags": sentence.postags, "supertags": sentence.labels}
    return json.dumps(row, ensure_ascii=False)


def tokens(sentence: Sentence) -> Iterable[tuple[str, str, str]]:
    return zip(sentence.words, sentence.postags, sentence.labels, strict=True)


WRITERS: dict[str, Callable[[Sentence], str]] = {
    "jsonl": jsonl,
    "conllu": conllu,
    "tsv": lambda sentence: "".join("\t".join(token) + "\n" for token in tokens(sentence)),
    "conll": lambda sentence: "".join(" ".join(token) + "\n" for token in tokens(sentence)),
    "auto": auto,
    "stagged": lambda sentence: " ".join(map("|".join, tokens(sentence))),
}


def written(sentences: Iterable[Sentence], suffix: str) -> str:
    return "".join(WRITERS[suffix](sentence) + "\n" for sentence in sentences)

"""CoNLL-U, the format of Universal Dependencies."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from raybeam.data.formats.passages import LineError, Passage, Source, blocks, sentence_of
from raybeam.data.supertags import dependency_supertags
from raybeam.data.trees import word_off_the_tree
from raybeam.text import Line

ID, FORM, LEMMA, UPOS, XPOS, FEATS, HEAD, DEPREL, DEPS, MISC = range(10)
LABEL_FIELDS = {"upos": UPOS, "xpos": XPOS, "relation": DEPREL}
NO_WORD = re.compile(r"#|\d+[-.]\d+\t")  # a comment, a range or an empty node
UNSET = "_"

Word = list[str]  # its ten fields


def read(source: Source) -> Iterator[Passage]:
    label = source.reading.label or "supertag"

    def parse(lines: list[Line]) -> Passage:
        word_lines = [line for line in lines if not NO_WORD.match(line.text)]
        if not word_lines:
            raise LineError(lines[0], "the sentence has no words")
        words = [_fields(line, n) for n, line in enumerate(word_lines, start=1)]
        labels = _labels(word_lines, words, label) if source.labelled else None
        sentence = sentence_of([word[FORM] for word in words], _postags(words, label), labels)
        if source.labelled and label == "tree":
            sentence = sentence._replace(heads=_tree(word_lines, words))
        return Passage(lines, sentence, partial(_rewrite, lines, label))

    return blocks(source.lines, lambda text, after_words: text[0] == "#" and not after_words, parse)


def as_conllu(passage: Passage) -> Passage:
    """Another format's sentence, to be written with a tree."""
    assert passage.sentence
    rows = [
        Line(0, f"{number}\t{word}\t_\t_\t{pos or UNSET}\t_\t_\t_\t_\t_")
        for number, (word, pos) in enumerate(zip(*passage.sentence[:2], strict=True), start=1)
    ]
    return passage._replace(rewrite=lambda arcs: _rewrite(rows, "tree", arcs) + "\n")


def _fields(line: Line, number: int) -> Word:
    word = [field.strip(" ") for field in line.text.rstrip(" \t").split("\t")]
    if len(word) != 10:
        raise LineError(line, f"expected 10 columns between tabs, but found {len(word)}")
    if not all(word):
        raise LineError(line, f"column {word.index('') + 1} is empty")
    if word[ID] != str(number):
        hint = " Is the blank line before it missing?" if word[ID] == "1" else ""
        raise LineError(line, f"expected word number {number}, but found {word[ID]!r}.{hint}")
    return word


def _postags(words: list[Word], label: str) -> list[str] | None:
    """XPOS, or else UPOS. Neither, if it would give the label away."""
    for field in (XPOS, UPOS) if label not in ("upos", "xpos") else ():
        if any(word[field] != UNSET for word in words):
            return [word[field] for word in words]
    return None


def _labels(lines: list[Line], words: list[Word], label: str) -> list[str]:
    for line, word in zip(lines, words, strict=True):
        if word[HEAD] != UNSET or label in ("supertag", "tree"):
            _check_head(line, word, len(words))
        if label != "xpos" and word[LABEL_FIELDS.get(label, DEPREL)] == UNSET:
            raise LineError(line, f"the word has no {'UPOS' if label == 'upos' else 'relation'}")
    if label == "supertag":
        return dependency_supertags([int(w[HEAD]) for w in words], [w[DEPREL] for w in words])
    if label == "tree":  # LAS takes no notice of subtypes
        return [word[DEPREL].partition(":")[0] for word in words]
    return [word[LABEL_FIELDS[label]] for word in words]


def _tree(lines: list[Line], words: list[Word]) -> tuple[int, ...]:
    heads = tuple(int(word[HEAD]) for word in words)
    if stray := word_off_the_tree(heads):
        problem = "a second root" if heads[stray - 1] == 0 else "on or below a circle of heads"
        raise LineError(lines[stray - 1], f"the sentence is no tree: this word is {problem}")
    return heads


def _check_head(line: Line, word: Word, length: int) -> None:
    if not re.fullmatch("[0-9]{1,9}", word[HEAD]):
        hint = "; without trees, give --label upos or xpos" if word[HEAD] == UNSET else ""
        raise LineError(line, f"the head must be a word's number or 0, not {word[HEAD]!r}{hint}")
    if int(word[HEAD]) > length:
        raise LineError(
            line, f"head {word[HEAD]} is outside the sentence, which has {length} words"
        )
    if int(word[HEAD]) == int(word[ID]):
        raise LineError(line, "the word is its own head")


def _rewrite(lines: list[Line], label: str, labels: Sequence[str]) -> str:
    """A label takes its own column. A supertag has none, so it goes into MISC.

    A tree's labels are each a head, a tab and a relation.
    """
    remaining = iter(labels)

    def with_next_label(text: str) -> str:
        word = text.rstrip(" \t").split("\t")
        if label in LABEL_FIELDS:
            word[LABEL_FIELDS[label]] = next(remaining)
        elif label == "tree":
            word[HEAD : DEPREL + 1] = [next(remaining)]
        else:
            kept = [
                n for n in word[MISC].split("|") if n != UNSET and not n.startswith("Supertag=")
            ]
            word[MISC] = "|".join([*kept, f"Supertag={next(remaining)}"])
        return "\t".join(word)

    return "\n".join(text if NO_WORD.match(text) else with_next_label(text) for _, text in lines)

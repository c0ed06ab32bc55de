"""C&C's format: a sentence a line, as `word|POS|category`. To be tagged, `word|POS` will do."""

from collections.abc import Iterator, Sequence
from functools import partial

from raybeam.data.corpus import Sentence
from raybeam.data.formats.passages import LineError, Passage, Source, sentence_of, split_at_spaces


def read(source: Source) -> Iterator[Passage]:
    for line in source.lines:
        tokens = split_at_spaces(line.text)
        if not tokens or _is_preface(tokens):
            yield Passage.between(line)
            continue
        whole = source.labelled or all(token.count("|") >= 2 for token in tokens)
        expected = "word|POS|category" if whole else "word|POS"
        rows = [token.rsplit("|", expected.count("|")) for token in tokens]  # a word may hold a |
        for token, fields in zip(tokens, rows, strict=True):
            if len(fields) <= expected.count("|") or not all(fields):
                raise LineError(line, f"expected {expected}, but found {token[:40]!r}")
        words, postags, *categories = zip(*rows, strict=True)
        sentence = sentence_of(words, postags, categories[0] if source.labelled else None)
        yield Passage([line], sentence, partial(write, sentence))


def _is_preface(tokens: Sequence[str]) -> bool:
    """As against a sentence whose first word starts with `#` and has lost its tags."""
    tagged = ["|" in token[1:] for token in tokens]
    return tokens[0].startswith("#") and not tagged[0] and not (tagged[1:] and all(tagged[1:]))


def write(sentence: Sentence, labels: Sequence[str]) -> str:
    return " ".join(map("|".join, zip(sentence.words, sentence.postags, labels, strict=True)))

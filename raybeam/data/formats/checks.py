"""Refusing a file whose first sentences look like something else than words and their tags."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

from raybeam.data.formats.advice import Profile, suggest_columns
from raybeam.data.formats.passages import LineError, Passage
from raybeam.data.formats.roles import if_pairs
from raybeam.data.formats.tables import InputFile, Table
from raybeam.data.reading import Columns
from raybeam.data.spans import OUTSIDE, span_type

WORDS_CHECKED = 5000
TAGGED = re.compile(r".[/|][A-Z(]")
FEW_WORDS = 10  # fewer than this can look like anything


def checked(
    passages: Iterator[Passage], file: InputFile, table: Table, chosen: Columns
) -> Iterator[Passage]:
    """Check the first passages, and then pass all of them on. `--columns` are believed.

    A model checks tags and labels against those that it knows, so in its files only words count.
    """
    start, count = [], 0
    while count <= WORDS_CHECKED and (passage := next(passages, None)):
        start.append(passage)
        count += len(passage.sentence.words) if passage.sentence else 1
    sentences = [passage.sentence for passage in start if passage.sentence]
    is_corpus = file.labelled and not file.reading.from_model
    if file.reading.columns or table.width == 1 or len(sentences) < 2 - is_corpus:
        return chain(start, passages)

    words = Profile(sentence.words for sentence in sentences)
    postags = Profile(sentence.postags for sentence in sentences if sentence.has_postags)
    labels = Profile(sentence.labels for sentence in sentences)
    signs = chain(_wrong_words(words, postags, labels), _odd_words(words, table))
    if is_corpus:
        odd_sentences = _odd_sentences(words, table, ends_with_break=not start[-1].sentence)
        signs = chain(signs, _wrong_tags(words, postags, labels, table), odd_sentences)
    if not (problem := next(signs, None)):
        return chain(start, passages)
    better = suggest_columns(table) if table.format not in ("conllu", "auto") else None
    advice = f"If it is right as it is, give {chosen.option()}."
    if better and (better._replace(pos=chosen.pos) != chosen or problem.startswith("the POS")):
        advice = f"Most likely {better.option()} is right."
    raise LineError(table.start, f"{problem}{if_pairs(table)} {advice}")


def _wrong_words(words: Profile, postags: Profile, labels: Profile) -> Iterator[str]:
    """Words such as `w1` and `w2` may be meant, unless another column has real ones."""
    has_text = any(
        column.distinct > len(column.values) / 10
        and column.share(lambda value: value.isalpha() and not value.isupper()) > 0.5
        for column in (postags, labels)
    )
    if (words.is_numbers and len(words.values) > 3) or (words.is_ids and has_text):
        yield f"the words ({_examples(words.values)}) look like ids."
    varied = labels.distinct >= max(FEW_WORDS, 2 * words.distinct, len(labels.values) / 10)
    if words.is_span_labels or varied:
        yield f"the words ({_examples(words.values)}) look like labels."


def _wrong_tags(words: Profile, postags: Profile, labels: Profile, table: Table) -> Iterator[str]:
    count, shown = len(labels.values), f"the labels ({_examples(labels.values)})"
    several = list(filter(_joins_span_labels, labels.counts))
    spaced = [label for label in labels.values if " " in label and not span_type(label)]
    if several or 2 * len(spaced) > count:  # but `B-Work of art` is one tag
        yield f"labels such as {(several or spaced)[0][:40]!r} hold several tags, and not one."
    if labels.is_heads and (not table.is_named or count >= FEW_WORDS):
        yield f"{shown} point at words, as heads do. Trees are read from CoNLL-U."
    if postags.is_span_labels and not postags.is_chunk_labels:
        yield f"the POS tags ({_examples(postags.values)}) look like entity tags."
    if count < FEW_WORDS:
        return
    if postags.is_ids:
        yield f"the POS tags ({_examples(postags.values)}) look like ids or offsets."
    for kind, tags in ("POS tags", postags), ("labels", labels):
        if tags.copies(words):
            yield f"the {kind} ({_examples(tags.values)}) mostly repeat the words."
    is_enough = count >= 2 * FEW_WORDS or (len(labels.sentences) > 1 and not table.is_named)
    if (labels.distinct == count and is_enough) or (count >= 50 and labels.distinct > 0.8 * count):
        yield f"{shown} are nearly all distinct."


def _odd_words(profile: Profile, table: Table) -> Iterator[str]:
    words = profile.values
    quoted = [word for word in words if re.fullmatch(r"""(["']).+\1""", word)]
    if '""""' in quoted or len(quoted) > 0.9 * len(words):
        yield f"words such as {quoted[0][:40]!r} are in quotes. Save the file without quoting."
    if set(words) == {"_"} and len(words) >= FEW_WORDS:
        yield "every word is _, as in a treebank that comes without its text."
    alone = [sentence[0] for sentence in profile.sentences if len(sentence) == 1]
    if unsplit := [word for word in alone if re.search(r"\D\xa0.+\xa0", word[:200])]:
        yield f"{unsplit[0][:40]!r} is read as one word, because its spaces are no-break spaces."
    if 2 * len(phrases := [word for word in words if len(word.split()) > 3]) > len(words):
        yield f"words such as {phrases[0][:40]!r} are whole sentences, but each word needs a label."
    joined = [word for word in words if TAGGED.search(word) and "://" not in word]
    if table.format == "stagged" and len(joined) > max(2, 0.2 * len(words)):  # as in `the/NP/N`
        yield f"words such as {joined[0][:40]!r} seem to include a tag. Save the file as columns."
    prefix = re.match("[a-z-]{2,12}:(?!//)", words[0])  # as in WikiANN's `en:Oslo`
    if prefix and profile.distinct > 2 and all(word.startswith(prefix[0]) for word in words):
        yield f"every word starts with {prefix[0]!r}. Remove that, or other text will not match."


def _odd_sentences(words: Profile, table: Table, ends_with_break: bool) -> Iterator[str]:
    """A file may well hold one sentence, so there must be a sign that it holds more."""
    cure = "Divide the sentences by blank lines, or by a column of sentence ids."
    (first, *others), count = words.sentences, len(words.values)
    has_inner_stop = {".", "!", "?", "。"} & set(first[:-2]) and count >= FEW_WORDS
    is_open = not ends_with_break and (has_inner_stop or (count >= 5 and if_pairs(table)))
    has_ids = count >= FEW_WORDS and not others and (suggest_columns(table) or Columns()).sentence
    if not others and (count >= 100 or is_open or has_ids):
        yield f"the file is one sentence of {count:,} words. {cure}"
    if count == len(words.sentences) >= FEW_WORDS:
        yield f"every sentence has one word. {cure}"


def _joins_span_labels(label: str) -> bool:
    parts = re.split("[ |,;+]+", label)
    return len(parts) > 1 and all(part == OUTSIDE or span_type(part) for part in parts)


def _examples(values: Sequence[str]) -> str:
    return ", ".join(repr(value[:20]) for value in list(dict.fromkeys(values))[:3])

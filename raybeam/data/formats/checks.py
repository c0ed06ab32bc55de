"""Checks that what was read looks like words and tags, and not like some other column.

Each check takes the first sentences of a file, and returns a description of the problem if it finds
one. The message then names the `--columns` that look right.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain

from raybeam.data.formats.advice import Profile, share, suggest_columns
from raybeam.data.formats.interface import InputFile
from raybeam.data.formats.passages import MAX_WORDS, TOO_LONG, LineError, Passage
from raybeam.data.spans import OUTSIDE, nearly_mark_spans, span_type, stray_labels
from raybeam.errors import warn
from raybeam.text import name_of

WORDS_CHECKED = 5000
LABELS_NAMED = 3
FEW_WORDS = 10  # fewer than this can look like anything


class Excerpt:
    """The first sentences of a file, by role."""

    def __init__(self, passages: Sequence[Passage], file: InputFile) -> None:
        sentences = [passage.sentence for passage in passages if passage.sentence]
        self.first = next(passage for passage in passages if passage.sentence)
        self.labelled, self.ends_with_break = file.labelled, not passages[-1].sentence
        self.words = Profile(sentence.words for sentence in sentences)
        self.postags = Profile(s.postags for s in sentences if s.has_postags)
        self.labels = Profile(sentence.labels for sentence in sentences if sentence.labels)
        self.tables = [passage.table for passage in passages if passage.sentence and passage.table]
        if self.tables and not file.labelled:
            # Labels in a file to be tagged matter only if the model was trained on their like.
            _, pos, label, _ = self.tables[0].chosen
            labels = Profile(table.cells.get(label or 0, ()) for table in self.tables)
            if share(value in file.known_tags for value in labels.values) > 0.5:
                self.labels = labels
            if pos == label:
                self.postags = Profile([])

    def advice(self) -> str:
        if not self.tables:
            return ""
        better = suggest_columns([table.cells for table in self.tables])
        if better and better != self.tables[0].chosen:
            return f" Most likely {better.option} is right."
        return " Check the file, and choose its columns with --columns."


def checked(
    passages: Iterator[Passage], file: InputFile, format_name: str, reported: dict[str, str]
) -> Iterator[Passage]:
    """Check the first passages, and then pass all of them on. Only the first problem is named.

    `reported` collects the problem that each check found, so that a corpus is warned of it once.
    """
    passages = map(_within_limit, passages)
    start, words = [], 0
    for passage in passages:
        start.append(passage)
        words += len(passage.sentence.words) if passage.sentence else 1
        if words > WORDS_CHECKED:
            break
    if any(passage.sentence for passage in start):
        excerpt = Excerpt(start, file)
        for check in CHECKS:
            if problem := check(excerpt):
                if check.__name__ not in reported:
                    _report(problem, excerpt, file, format_name)
                reported.setdefault(check.__name__, problem)
                break
    return chain(start, passages)


def note_stray_labels(places: Mapping[str, str]) -> None:
    """Where the labels mostly mark spans, name the others. `places` has each label's first line."""
    if nearly_mark_spans(places):
        strays = stray_labels(places)
        named = ", ".join(f"{label[:40]!r} ({places[label]})" for label in strays[:LABELS_NAMED])
        more = f" and {len(strays) - LABELS_NAMED} more" if len(strays) > LABELS_NAMED else ""
        warn(
            f"note: the labels mark spans, except for {named}{more}. In the training split, such a "
            "label switches span F1 off. Elsewhere it counts as outside every span."
        )


def _within_limit(passage: Passage) -> Passage:
    if not passage.sentence or len(passage.sentence.words) <= MAX_WORDS:
        return passage
    better = suggest_columns([passage.table.cells]) if passage.table else None
    advice = f" If so, {better.option} is right." if better and better.sentence else ""
    raise LineError(passage.lines[0], TOO_LONG + advice)


def _report(problem: str, excerpt: Excerpt, file: InputFile, format_name: str) -> None:
    """Refuse a labelled file, unless the user has said how to read it, or CoNLL-U's columns do."""
    line = excerpt.first.line_of(0)
    if file.reading.format or file.reading.columns or format_name == "conllu" or not file.labelled:
        warn(f"{name_of(file.path)}:{line.number}: warning: {problem}")
    else:
        raise LineError(line, f"{problem} To read it as it is, give --format {format_name}.")


def words_look_like_labels(excerpt: Excerpt) -> str | None:
    words, labels = excerpt.words, excerpt.labels
    varied = labels.distinct >= max(FEW_WORDS, 2 * words.distinct, len(labels.values) / 10)
    if words.is_span_labels or varied:
        return f"the words ({_examples(words)}) look like labels.{excerpt.advice()}"
    return None


def words_are_ids(excerpt: Excerpt) -> str | None:
    """Words such as `w1` and `w2` may be meant, unless another column has real ones."""
    words = excerpt.words
    has_text = any(
        column.distinct > len(column.values) / 10
        and share(value.isalpha() and not value.isupper() for value in column.values) > 0.5
        for column in (excerpt.postags, excerpt.labels)
    )
    if (words.is_numbers and len(words.values) > 3) or (words.is_ids and has_text):
        return f"the words ({_examples(words)}) look like ids.{excerpt.advice()}"
    return None


def words_are_quoted(excerpt: Excerpt) -> str | None:
    words = excerpt.words.values
    if '""""' in words or share(re.fullmatch(r"""(["']).+\1""", word) for word in words) > 0.9:
        example = '""""' if '""""' in words else words[0]
        return (
            f"words such as {example[:40]!r} are in quotes, which are read as part of them. "
            "Save the file without quoting, or with a header row."
        )
    return None


def words_have_a_prefix(excerpt: Excerpt) -> str | None:
    """WikiANN's own files put the language before every word, as in `en:Oslo`."""
    words = excerpt.words.values
    prefix = re.match("[a-z-]{2,12}:(?!//)", words[0])
    if prefix and excerpt.words.distinct > 2 and all(word.startswith(prefix[0]) for word in words):
        return f"every word starts with {prefix[0]!r}. Remove that, or other text will not match."
    return None


def words_hold_tags(excerpt: Excerpt) -> str | None:
    """A tag that holds the separator, as in `the/NP/N`, is split in the wrong place."""
    words = excerpt.words.values
    joined = [word for word in words if re.search(r".[/|][A-Z(]", word) and "://" not in word]
    if not excerpt.tables and len(joined) > max(2, 0.2 * len(words)):
        return f"words such as {joined[0][:40]!r} seem to include a tag. Save the file as columns."
    return None


def labels_hold_several_tags(excerpt: Excerpt) -> str | None:
    """A name with a space, such as `B-Work of art`, is one tag."""
    labels = excerpt.labels.values
    several = [label for label in dict.fromkeys(labels) if _joins_span_labels(label)]
    spaced = [label for label in labels if " " in label and not span_type(label)]
    if several or 2 * len(spaced) > len(labels):
        return (
            f"labels such as {(several or spaced)[0][:40]!r} hold several tags, but are read as "
            f"one. Each word needs exactly one label.{excerpt.advice()}"
        )
    return None


def words_are_sentences(excerpt: Excerpt) -> str | None:
    """This happens with a corpus for classifying texts, and with no-break spaces."""
    phrases = [word for word in excerpt.words.values if len(word.split()) > 3]
    alone = [words[0] for words in excerpt.words.sentences if len(words) == 1]
    if unsplit := [word for word in alone if re.search(r"\D\xa0.+\xa0", word[:200])]:
        return f"{unsplit[0][:40]!r} is read as one word, because its spaces are no-break spaces."
    if 2 * len(phrases) > len(excerpt.words.values):
        example = phrases[0][:40]
        return f"words such as {example!r} look like whole sentences, but each word needs a label."
    return None


def labels_are_heads(excerpt: Excerpt) -> str | None:
    """A few class numbers can make a tree by chance, so a column with a name needs more."""
    is_named = excerpt.tables and excerpt.tables[0].chosen.has_names
    if excerpt.labels.is_heads and (not is_named or len(excerpt.labels.values) >= FEW_WORDS):
        return (
            f"the labels ({_examples(excerpt.labels)}) are numbers that point at words, as heads "
            f"do. Trees are read from CoNLL-U, with task=parsing.{excerpt.advice()}"
        )
    return None


def labels_are_words(excerpt: Excerpt) -> str | None:
    labels, count = excerpt.labels, len(excerpt.labels.values)
    if count < FEW_WORDS:
        return None
    if labels.copies(excerpt.words):
        return f"the labels ({_examples(labels)}) mostly repeat the words.{excerpt.advice()}"
    none_repeats = labels.distinct == count and excerpt.tables and len(labels.sentences) > 1
    if none_repeats or (count >= 50 and labels.distinct > 0.8 * count):
        return f"the labels ({_examples(labels)}) are nearly all distinct.{excerpt.advice()}"
    return None


def postags_are_something_else(excerpt: Excerpt) -> str | None:
    postags, is_enough = excerpt.postags, len(excerpt.postags.values) >= FEW_WORDS
    if postags.is_span_labels and not postags.is_chunk_labels:
        problem = "look like entity tags"
    elif is_enough and postags.is_ids:
        problem = "look like ids or offsets"
    elif is_enough and postags.copies(excerpt.words):
        problem = "mostly repeat the words"
    else:
        return None
    return f"the POS tags ({_examples(postags)}) {problem}.{excerpt.advice()}"


def breaks_are_missing(excerpt: Excerpt) -> str | None:
    """A file may well hold one sentence, so there must be a sign that it holds more."""
    (words, *others), table = excerpt.words.sentences, excerpt.first.table
    if others or not (table and excerpt.first.word_lines) or len(words) < FEW_WORDS:
        return None
    problem = f"the file is one sentence of {len(words):,} words."
    if any(Profile([values]).is_sentence_ids for values in table.cells.values()):
        return problem + excerpt.advice()
    has_inner_stop = {".", "!", "?", "。"} & set(words[:-2])
    if len(words) >= 100 or (has_inner_stop and not excerpt.ends_with_break):
        return f"{problem} Divide the sentences by blank lines, or by a column of sentence ids."
    return None


def sentences_are_single_words(excerpt: Excerpt) -> str | None:
    sentences = excerpt.words.sentences
    if excerpt.labelled and len(sentences) >= FEW_WORDS and max(map(len, sentences)) == 1:
        return (
            "every sentence has one word. Keep the rows of a sentence together, "
            "with blank lines or a sentence column to divide the sentences."
        )
    return None


def _joins_span_labels(label: str) -> bool:
    parts = re.split("[ |,;+]+", label)
    return len(parts) > 1 and all(part == OUTSIDE or span_type(part) for part in parts)


def _examples(column: Profile) -> str:
    return ", ".join(repr(value[:20]) for value in list(dict.fromkeys(column.values))[:3])


CHECKS: tuple[Callable[[Excerpt], str | None], ...] = (
    words_are_ids,
    words_look_like_labels,
    words_are_quoted,
    labels_hold_several_tags,
    words_are_sentences,
    words_hold_tags,
    labels_are_heads,
    postags_are_something_else,
    labels_are_words,
    breaks_are_missing,
    sentences_are_single_words,
    words_have_a_prefix,
)

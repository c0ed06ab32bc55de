"""`raybeam data`: what is read from a corpus."""

import json
import unicodedata
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from raybeam.console.terminal import print_table, say
from raybeam.data.corpus import Corpus
from raybeam.data.pairs import source_text
from raybeam.data.reading import DataRequest, Units
from raybeam.data.sources import load_requested
from raybeam.data.spans import mark_spans
from raybeam.errors import printable
from raybeam.text import count

WORDS_SHOWN, LABELS_SHOWN, PAIRS_SHOWN = 12, 8, 5


def show_data(request: DataRequest, as_json: bool) -> None:
    corpus = load_requested(request)
    counts = corpus.counts()
    if as_json:
        print(json.dumps(counts))
        return
    rows = [
        [split, *(f"{n:,}" for n in row.values()), printable(_origin(corpus, split))]
        for split, row in counts.items()
    ]
    print_table(["split", *counts["train"], "from"], rows)
    if corpus.reading.units:
        _describe_pairs(corpus, Units.parse(corpus.reading.units))
    else:
        _describe_sentences(corpus)


def _describe_pairs(corpus: Corpus, units: Units) -> None:
    from raybeam.tasks.seq2seq import Seq2Seq  # which loads torch

    train, dev = corpus.splits["train"], corpus.splits["dev"]
    say(
        f"\nFingerprint {corpus.fingerprint()}. These are pairs, for task=seq2seq. Sources are "
        f"split into {units.source} and targets into {units.target}; --units changes that. "
        "Some training pairs:\n"
    )
    rows = [
        [source_text(pair.words, units)[:40], *map(_symbols, (pair.words, pair.labels))]
        for pair in train[:: -(-len(train) // PAIRS_SHOWN)]
    ]
    print_table(["source", "its symbols", "the target's symbols"], rows)

    sources = {symbol for pair in train for symbol in pair.words}
    targets = {symbol for pair in train for symbol in pair.labels}
    per_symbol, extra = Seq2Seq.learn(train)["limit"].values()
    new_sources = fmean(not sources.issuperset(pair.words) for pair in dev)
    new_targets = fmean(not targets.issuperset(pair.labels) for pair in dev)
    too_long = fmean(len(pair.labels) >= per_symbol * len(pair.words) + extra for pair in dev)
    say(
        f"\nOf dev pairs, {new_sources:.2%} have a symbol in the source that training lacks, and "
        f"{new_targets:.2%} one in the target.\nOutputs are cut at {per_symbol} times the "
        f"source's length plus {extra}, which {too_long:.2%} of dev targets reach."
    )


def _symbols(symbols: Sequence[str]) -> str:
    """A dotted circle carries an accent that stands alone."""
    shown = ["◌" + s if unicodedata.category(s[0])[0] == "M" else s for s in symbols[:WORDS_SHOWN]]
    return "|".join(shown + ["…"] * (len(symbols) > WORDS_SHOWN))


def _describe_sentences(corpus: Corpus) -> None:
    say(f"\nFingerprint {corpus.fingerprint()}. The first training sentence:\n")
    train, dev = corpus.splits["train"], corpus.splits["dev"]
    columns = {"word": train[0].words, "POS": train[0].postags, "label": train[0].labels}
    columns = {name: values for name, values in columns.items() if any(values)}
    rows = list(zip(*columns.values(), strict=True))
    print_table(list(columns), [list(map(printable, row)) for row in rows[:WORDS_SHOWN]])
    if len(rows) > WORDS_SHOWN:
        say(f"and {count(len(rows) - WORDS_SHOWN, 'more word')}")

    labels = Counter(label for sentence in train for label in sentence.labels)
    words = {word for sentence in train for word in sentence.words}
    say("\nThe commonest training labels:\n")
    commonest = labels.most_common(LABELS_SHOWN)
    shares = [(printable(label), f"{n / labels.total():.1%}") for label, n in commonest]
    print_table(["label", "share"], shares)

    new_words = fmean(word not in words for sentence in dev for word in sentence.words)
    new_labels = fmean(label not in labels for sentence in dev for label in sentence.labels)
    say(f"\nOf dev tokens, training lacks {new_words:.2%} as words and {new_labels:.2%} as labels.")
    if mark_spans(labels):
        say("The labels mark spans, so span F1 is recorded too.")
    elif all(map(str.isdecimal, labels)):
        say("The labels are numbers without names, so span F1 is not recorded.")


def _origin(corpus: Corpus, split: str) -> str:
    files = corpus.files.get(split, [])
    if len(files) > 1:
        return f"{count(len(files), 'file')}, {files[0]} to {files[-1].name}"
    return str(files[0]) if files else "held out of train" if corpus.files else "generated"

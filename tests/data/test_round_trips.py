"""Random corpora, written in every container, are read back equal."""

import csv
import io
import json
import random
import unicodedata
from functools import partial

import pandas as pd
import pytest

from benchmarks.writers import WRITERS, written
from raybeam.data.corpus import Sentence
from raybeam.data.reading import Reading
from raybeam.data.sources import load_corpus

SIGNS = [*"abcdefghijABC0123#\"',;|/\\_-=<>[]{}().:", *"éß中\u00a0\u2028🙂"]


def token(rng):
    return "".join(rng.choices(SIGNS, k=rng.randint(1, 5)))


def sentences_of(rng):
    tags, labels = ["NN", ",", "''", "-LRB-"], ["O", "N/N", "(S\\NP)/NP", "a,b", "7"]
    lengths = [rng.randint(1, 9) for _ in range(25)]
    return [
        Sentence(
            ("we", *(token(rng) for _ in range(n))),
            tuple(rng.choices(tags, k=n + 1)),
            tuple(rng.choices(labels, k=n + 1)),
        )
        for n in lengths
    ]


def sheet(delimiter, frame, quoting=csv.QUOTE_MINIMAL):
    return frame.to_csv(sep=delimiter, index=False, quoting=quoting, lineterminator="\r\n").encode()


def unquoted(frame):
    return "".join(
        "\t".join(map(str, row)) + "\n" for row in [frame.columns, *frame.values]
    ).encode()


def parquet(frame):
    frame.to_parquet(content := io.BytesIO())
    return content.getvalue()


CONTAINERS = {
    "commas.csv": partial(sheet, ","),
    "semicolons.csv": partial(sheet, ";"),
    "tabs.tsv": partial(sheet, "\t"),
    "quoted.tsv": partial(sheet, "\t", quoting=csv.QUOTE_NONNUMERIC),
    "unquoted.tsv": unquoted,
    "array.json": lambda frame: json.dumps(frame.to_dict("records"), indent=1).encode(),
    "lines.jsonl": lambda frame: frame.to_json(orient="records", lines=True).encode(),
    "table.parquet": parquet,
}


def word_rows(sentences):
    rows = [(n, *word) for n, s in enumerate(sentences) for word in zip(*s[:3], strict=True)]
    return pd.DataFrame(rows, columns=["sentence_id", "word", "pos", "label"])


def list_rows(sentences):
    return pd.DataFrame([map(list, s[:3]) for s in sentences], columns=["tokens", "pos", "tags"])


def text_rows(sentences):
    return list_rows(sentences).map(" ".join)


@pytest.fixture(params=range(3))
def rng(request):
    return random.Random(request.param)


@pytest.fixture
def read(tmp_path):
    def read(files, **reading):
        for name, content in files.items():
            for split in "train", "dev":
                (tmp_path / f"{split}.{name}").write_bytes(content)
        return load_corpus(str(tmp_path), Reading(**reading)).splits["train"]

    return read


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("shape", [word_rows, list_rows, text_rows])
def test_sentences_in_tables(name, shape, rng, read):
    sentences = sentences_of(rng)
    assert read({name: CONTAINERS[name](shape(sentences))}) == sentences


@pytest.mark.parametrize("suffix", WRITERS)
def test_sentences_in_the_formats_of_corpora(suffix, rng, read):
    sentences = sentences_of(rng)
    assert read({suffix: written(sentences, suffix).encode()}, label="relation") == sentences


@pytest.mark.parametrize("name", [*CONTAINERS, "parallel"])
def test_pairs(name, rng, read):
    sides = [" ".join(token(rng) for _ in range(rng.randint(1, 6))) for _ in range(60)]
    frame = pd.DataFrame({"source": sides[:30], "target": sides[30:]})
    files = {side: "\n".join(frame[side]).encode() for side in frame}
    pairs = read({name: CONTAINERS[name](frame)} if name in CONTAINERS else files, units="tokens")
    assert [unicodedata.normalize("NFC", " ".join(pair.words)) for pair in pairs] == sides[:30]
    assert [" ".join(pair.labels) for pair in pairs] == sides[30:]

"""Generated files in the layouts of public corpora and tools. Each must give the same sentences."""

import gzip
import io
import json
import random
import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import ENTITIES, rows_of
from launches import in_process

from raybeam.data.corpus import Sentence
from raybeam.data.formats import read_passages, read_sentences
from raybeam.data.reading import Reading
from raybeam.data.sources import load_corpus
from raybeam.errors import InputError

WITHOUT_POS = [s._replace(postags=("",) * len(s.words)) for s in ENTITIES]
LABELS = sorted({label for sentence in ENTITIES for label in sentence.labels})
RECORDS = [{"id": str(n), "tokens": s.words, "ner_tags": s.labels} for n, s in enumerate(ENTITIES)]
NUMBERED = [
    record | {"ner_tags": list(map(LABELS.index, record["ner_tags"]))} for record in RECORDS
]
WORD_ROWS = pd.DataFrame(
    [(n, *token) for n, s in enumerate(ENTITIES) for token in zip(*s[:3], strict=True)],
    columns=["sentence_id", "words", "pos", "labels"],
)
KAGGLE = WORD_ROWS.set_axis(["Sentence #", "Word", "POS", "Tag"], axis=1)
KAGGLE["Sentence #"] = [f"Sentence: {n}" for n in WORD_ROWS.sentence_id]
KAGGLE["Sentence #"] = KAGGLE["Sentence #"].mask(KAGGLE["Sentence #"].duplicated())
LISTS = pd.DataFrame([{"tokens": list(s.words), "tags": list(s.labels)} for s in ENTITIES])
SPACED = LISTS.map(" ".join)


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def parquet(records, feature=None):
    table = pa.Table.from_pylist(records)
    if feature:
        features = {"id": {"dtype": "string", "_type": "Value"}, "ner_tags": feature}
        info = json.dumps({"info": {"features": features}})
        table = table.replace_schema_metadata({"huggingface": info})
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


CLASSES = {"names": LABELS, "_type": "ClassLabel"}
HUB_PARQUET = parquet(NUMBERED, {"feature": CLASSES, "_type": "Sequence"})
CONLLU_ROW = "{i}\t{word}\t_\tX\t{pos}\t_\t_\t_\t_\t_\t{label}"

# Each has a file name, the content, the value of --columns, and whether POS tags are read.
LAYOUTS = {
    "CoNLL-2003": ("a", rows_of("{word} {pos} I-NP {label}", "-DOCSTART- -X- -X- O\n"), None, True),
    "MultiCoNER II": (
        "a.conll",
        rows_of("{word} {pos} _ {label}", "# id a{n}\tdomain=en"),
        None,
        True,
    ),
    "MultiCoNER I": (
        "a.conll",
        rows_of("{word} {pos} _ {label}", "# id a{n} domain=x"),
        None,
        True,
    ),
    "MultiCoNER test": ("a.conll", rows_of("{word} {pos} _ {label}", "# id a{n}"), None, True),
    "GermEval": (
        "a.tsv",
        rows_of("{i}\t{word}\t{label}\tO", "#\tx.org/{n}\t[2009]\t"),
        "word=2,label=3",
        False,
    ),
    "GermEval with spaces": (
        "a",
        rows_of("{i} {word} {label} O", "# x.org [2009] x"),
        "word=2,label=3",
        False,
    ),
    "GermEval cut down": ("a", rows_of("{word}\t{label}", "#\thttp://x.org/{n}"), None, False),
    "Universal NER": (
        "a.iob2",
        rows_of("{i}\t{word}\t{label}\t-\t-", "# id = {n}"),
        "word=2,label=3",
        False,
    ),
    "FiNER": ("a.csv", rows_of("{word}\t{label}\tO", "<BODY>\t\t\n"), "word=1,label=2", False),
    "vertical": ("a.vert", rows_of("{word}\t{label}\n<g/>", '<s id="{n}">', "</s>\n"), None, False),
    "OntoNotes": (
        "a",
        rows_of("d 0 {word} {label} *", "#begin document (d)\n"),
        "word=3,label=4",
        False,
    ),
    "CoNLL-U with a range": (
        "a.conll",
        rows_of(CONLLU_ROW, "1-2" + "\t_" * 10),
        "word=2,pos=5,label=11",
        True,
    ),
    "CoNLL-U, an extra column": ("a.conllu", rows_of(CONLLU_ROW), "pos=XPOS,label=11", True),
    "CoNLL-U Plus": (
        "a.conllup",
        "# global.columns = ID FORM MY:NE\n" + rows_of("{i}\t{word}\t{label}"),
        "label=MY:NE",
        False,
    ),
    "spaCy IOB": ("a.iob", rows_of("{word}|{pos}|{label}", between=" ", after=""), None, True),
    "spaCy IOB without POS": (
        "a.iob",
        rows_of("{word}|{label}", between=" ", after=""),
        None,
        False,
    ),
    "a token a line": ("a.iob", rows_of("{word}|{pos}|{label}"), None, True),
    "OpenNLP": ("a", rows_of("{word}_{label}", between=" ", after=""), None, False),
    "a comment as wide as a row": (
        "a",
        rows_of("{word}\t{label}", "#id {n}\tdomain=en"),
        None,
        False,
    ),
    "Brown": ("a", "\t" + rows_of("{word}/{label}", between=" ", after="\n\n\t"), None, False),
    "three slashed parts": (
        "a",
        rows_of("{word}/{pos}/{label}", between=" ", after=""),
        None,
        True,
    ),
    "JSON Lines": ("a.json", json_lines(RECORDS), None, False),
    "JSON Lines, own names": (
        "a",
        json_lines({"w": s[0], "p": s[1], "l": s[2]} for s in ENTITIES),
        "word=w,pos=p,label=l",
        True,
    ),
    "JSON array": ("a.json", json.dumps(RECORDS, indent=1), None, False),
    "JSON array on a line": ("a", json.dumps(RECORDS), None, False),
    "Parquet": ("a.parquet", parquet(RECORDS), None, False),
    "Parquet with ClassLabel": ("a", HUB_PARQUET, None, False),
    "Parquet with a list of ClassLabel": ("a.parquet", parquet(NUMBERED, [CLASSES]), None, False),
    "Kaggle": ("a.csv", KAGGLE.to_csv(index=False), None, True),
    "Kaggle by number": ("a.csv", KAGGLE.to_csv(index=False), "word=2,label=-1", False),
    "pandas": ("a.csv", WORD_ROWS.to_csv(), None, True),
    "Excel": (
        "a.csv",
        "\ufeffsep=;\r\n" + WORD_ROWS.to_csv(sep=";", lineterminator=";\r\n"),
        None,
        True,
    ),
    "TSV with a header": ("a.tsv", WORD_ROWS.to_csv(sep="\t", index=False), None, True),
    "TSV without quoting": (
        "a.tsv",
        "sent\tword\ttag\n" + rows_of("{n}\t{word}\t{label}", after=""),
        None,
        False,
    ),
    "a header and gaps": ("a", "Word\tTag\n" + rows_of("{word}\t{label}"), None, False),
    "a header between spaces": ("a", "Word Tag\n" + rows_of("{word} {label}"), None, False),
    "own headings": (
        "a",
        WORD_ROWS.to_csv(header=list("abcd")),
        "sentence=a,word=B,label=d",
        False,
    ),
    "ids and no header": (
        "a",
        rows_of("{n}\t{word}\t{label}", after=""),
        "sentence=1,word=2,label=3",
        False,
    ),
    "CSV without a header": (
        "a.csv",
        WORD_ROWS.to_csv(header=False),
        "sentence=2,word=3,label=5",
        False,
    ),
    "every cell in quotes": (
        "a.tsv",
        rows_of('"{quoted}"\t"{label}"', after='""\t""\n'),
        None,
        False,
    ),
    "a title": ("a.csv", "My corpus,,\n,,\n" + KAGGLE.to_csv(index=False), None, True),
    "cells quoted as needed": (
        "a.tsv",
        rows_of("{word}\t{label}").replace('"', '""""').replace(",", '","'),
        None,
        False,
    ),
    "rows of differing widths": (
        "a",
        rows_of("{word}\tx\tx\t{label}").replace("x\tB", "B"),
        "word=1,label=-1",
        False,
    ),
    "JSON Lines with a word each": (
        "a",
        WORD_ROWS.to_json(orient="records", lines=True),
        None,
        True,
    ),
    "lists in cells": ("a.csv", LISTS.to_csv(index=False), None, False),
    "NumPy lists in cells": (
        "a.csv",
        LISTS.map(lambda x: str(x).replace("', ", "'\n ")).to_csv(),
        None,
        False,
    ),
    "JSON lists in cells": ("a.csv", LISTS.map(json.dumps).to_csv(), None, False),
    "sentences in cells": ("a.csv", SPACED.to_csv(index=False), None, False),
    "sentences and no header": (
        "a.tsv",
        "".join(f"{w}\t{t}\n" for w, t in SPACED.values),
        None,
        False,
    ),
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


def read(name, content, columns=None):
    return read_sentences(save(name, content), Reading.asked(None, columns))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_read_right_and_quietly(layout, capsys):
    name, content, columns, has_pos = LAYOUTS[layout]
    expected = ENTITIES if has_pos else WITHOUT_POS
    assert read(name, content, columns) == expected
    assert read(f"{name}.gz", gzip.compress(Path(name).read_bytes()), columns) == expected
    assert not capsys.readouterr().err


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_model_reads_its_corpus_again_and_writes_every_label(layout):
    name, content, columns, _ = LAYOUTS[layout]
    path = save(name, content)
    corpus = load_corpus(name, Reading.asked(None, columns, hold_out=0.3))
    reading = corpus.reading.updated(Reading())
    assert [s.labels for s in read_sentences(path, reading)] == [s.labels for s in ENTITIES]

    passages = list(read_passages(path, reading, False, {*LABELS, *ENTITIES[0].postags}))
    words = [passage.sentence.words for passage in passages if passage.sentence]
    assert words == [sentence.words for sentence in ENTITIES]
    output = [p.rewrite(["§"] * len(p.sentence.words) if p.sentence else []) for p in passages]
    assert "".join(output).count("§") == sum(map(len, words))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_damaged_layout_gives_sentences_or_a_clean_error(layout):
    name, content, columns, _ = LAYOUTS[layout]
    whole, rng = save(name, content).read_bytes(), random.Random(0)
    for _ in range(10):
        damaged = bytearray(whole)
        for _ in range(rng.randint(1, 4)):
            at, patch = rng.randrange(len(damaged) + 1), rng.choices(b'\t\n ,;"[]{}<>/|#-0\\', k=2)
            damaged[at : at + rng.choice([0, 1, 9, 90])] = patch[: rng.randint(0, 2)]
        try:
            passages = list(
                read_passages(save(name, damaged), Reading(columns=columns), rng.random() < 0.7)
            )
        except InputError as error:
            passages, message = [], str(error)
            assert re.match(rf"{name}:\d+: ", message)
        for passage in (passage for passage in passages if passage.sentence):
            words = len(passage.sentence.words)
            assert len(passage.sentence.postags) == words > 0
            assert passage.rewrite(["§"] * words).count("§") == words


def test_predictions_keep_a_table_or_an_array_whole():
    def predicted(name, content):
        passages = read_passages(save(name, content), Reading(), labelled=False)
        return "\n".join(p.rewrite(p.sentence.words if p.sentence else []) for p in passages)

    table = pd.read_csv(io.StringIO(predicted("a.csv", KAGGLE.to_csv(index=False))))
    assert table.equals(KAGGLE.assign(predicted=KAGGLE.Word))
    expected = json.loads(json.dumps([r | {"predicted": r["tokens"]} for r in RECORDS]))
    assert json.loads(predicted("a.json", json.dumps(RECORDS))) == expected
    assert list(map(json.loads, predicted("a.parquet", parquet(RECORDS)).split("\n"))) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a", "a\tO\n \tO\n"),
        ("a", "a O\n  O\nb O\n"),
        ("a.csv", "word,tag\na,O\n ,O\n"),
        ("a.csv", 'word,tag\na,O\n" ",O\n'),
        ("a.conllu", "1\ta\t_\tX\t_\t_\t0\troot\t_\t_\n2\t \t_\tX\t_\t_\t1\tdep\t_\t_\n"),
    ],
)
def test_a_word_may_be_a_space(name, content):
    assert read(name, content)[0].words[:2] == ("a", " ")


def test_conllu_may_have_more_columns_or_others():
    expected = [Sentence(("Mira", "sang"), ("NE", "VV"), ("nsubj/R", "root[nsubj_]"))]
    extra = "1\tMira\t_\tX\tNE\t_\t2\tnsubj\t_\t_\tA0\n2\tsang\t_\tX\tVV\t_\t0\troot\t_\t_\t_\tV\n"
    assert read("a.conllu", extra) == expected
    plus = (
        "# global.columns = ID FORM HEAD DEPREL XPOS\n1\tMira\t2\tnsubj\tNE\n2\tsang\t0\troot\tVV\n"
    )
    assert read("a.cupt", plus) == expected
    (passage,) = read_passages(save("a.conllu", extra), Reading(), labelled=False)
    assert passage.rewrite("ab").startswith("1\tMira\t_\tX\tNE\t_\t2\tnsubj\t_\tSupertag=a\tA0\n")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("words\tword\tO\ntext\ttext\tO\n", ("words", "text")),
        ("Sentence\tsentence\tO\n", ("Sentence",)),
        ("Hanoi\tNp\nis\tV\nbig\tA\n", ("Hanoi", "is", "big")),
        ("# words, tags, labels\na\tO\n", ("a",)),
        ("<b>\tO\n['\tO\n#\tO\n", ("<b>", "['", "#")),
        ("#\tPos=Sym\na\tCase=Nom\n", ("#", "a")),
        ("# _ _ O\nid _ _ O\n", ("#", "id")),
    ],
)
def test_words_are_not_mistaken_for_headers_markup_or_comments(content, words):
    assert read("a", content)[0].words == words


def test_a_sentence_between_quotation_marks_keeps_them():
    content = 'We won\tO O\n"Look Orla . "\tO B-PER O O\nThey lost\tO O\n'
    assert read("a.tsv", content)[1].words == ('"Look', "Orla", ".", '"')


def test_integer_labels_without_names_stay_numbers():
    assert read("a.json", '{"tokens": ["a", "b", "c"], "tags": [0, 1, 2]}')[0].labels == tuple(
        "012"
    )
    assert read("a.json", json_lines(NUMBERED))[0].labels == ("2", "4", "5", "0", "5")


def test_the_papers_json_lines_take_no_other_field_for_pos_tags():
    """If they did, the ids of stored runs would change."""
    record = {"words": ["a"], "pos": ["X"], "tags": ["Y"], "supertags": ["N"]}
    assert read("a.jsonl", json.dumps(record)) == [Sentence(("a",), ("",), ("N",))]


def test_a_hub_repository_with_shards():
    for name in "train-00000-of-00002", "train-00001-of-00002", "validation-00000-of-00001":
        save(f"c/data/{name}.parquet", HUB_PARQUET)
    assert load_corpus("c").splits == {"train": 2 * WITHOUT_POS, "dev": WITHOUT_POS}
    Path("c/data/train-00000-of-00002.parquet").unlink()
    with pytest.raises(InputError, match="has 2 shards, but 1"):
        load_corpus("c")


@pytest.mark.parametrize("names", ["train/seq.in train/seq.out", "train.words.txt train.tags.txt"])
def test_words_and_labels_may_be_in_separate_files(names):
    for name, column in zip(names.split(), ["tokens", "tags"], strict=True):
        save(f"c/{name}", "\n".join(SPACED[column]))
    save(
        f"c/{names.split()[0]}".replace("seq.in", "label").replace("train.", "intents."), "a\nb\nc"
    )
    splits = load_corpus("c").splits
    assert splits["train"] + splits["dev"] == WITHOUT_POS


@pytest.mark.parametrize(
    ("name", "content", "columns", "message"),
    [
        (
            "a.json",
            '[\n{"words": ["a"], "tags": ["O"]},\n\n{"words": ["a"]}]',
            None,
            ":4: no 'tags'",
        ),
        ("a.json", '[\n{"words": ["a"], "tags": ["O"]},\n]', None, ":3: not valid JSON"),
        ("a.json", '{\n "data": []\n}', None, ":1: expected an array"),
        (
            "a.json",
            '{"text": "a b", "label": [[0, 1, "X"]]}',
            None,
            "Offsets are not read",
        ),
        ("a.json", '{"tokens": ["a", "b"], "upos": ["X", "Y"]}', None, "word=tokens,label=upos"),
        (
            "a.json",
            '{"tokens": ["a"], "ner": ["O"], "tags": ["X"]}',
            None,
            "which of .* the labels",
        ),
        ("a.json", '{"tokens": ["a"], "tags": [null]}', None, "list of strings or of integers"),
        ("a.json", '{"tokens": ["a"], "tags": [%s]}' % ("1" * 5000), None, "too many digits"),
        ("a.json", json_lines(RECORDS), "label=ner", "asks for 'ner', but .* 'ner_tags'"),
        ("a.parquet", HUB_PARQUET[:-9], None, "not a whole Parquet file"),
        ("a", parquet([{"tokens": ["a"], "ner_tags": [-1]}], [CLASSES]), None, ":1: .* holds -1"),
        ("a.csv", "word,tag\na,O\n,,O\n", None, ":3: expected 2 columns"),
        ("a.csv", 'word,tag\n",O\na,O\n', None, ":2: not valid CSV"),
        ("a.csv", 'word,tag\n",O\na,O\n",O\n', None, ":2: a quote is left open"),
        ("a.csv", "tokens,tags\n['a'],[0]\n['b',[0]\n['c'],[0]\n", None, ":3: expected a list"),
        ("a.csv", "word,tag\na,\n", None, ":2: column 'tag' is empty"),
        ("a", "a b c O\nd e O\nf g h O\n", "word=1,label=4", ":2: .*--columns word=1,label=-1"),
        ("a", "a b c O\nd\nf g h O\n", "word=1,label=-1", ":2: expected 4 columns"),
        ("a.csv", "text,tags\na b,O O\nc d,O O\ne f,O\n", None, ":4: .*2 in 'text', 1 in 'tags'"),
        ("a", "Mira,B-PER\nsang,O\nit,O\n", None, "looks like CSV.*--columns word=1,label=2"),
        ("a", "a\tO\n", "word=tokens,label=tags", "no header names the columns"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_line(name, content, columns, message):
    with pytest.raises(InputError, match=message):
        read(name, content, columns)


def test_an_unknown_header_is_skipped_where_columns_are_numbered():
    content = WORD_ROWS.to_csv(header=["Satz", "Wort", "Art", "Klasse"], index=False)
    assert read("a.csv", content, "sentence=1,word=2,pos=3,label=4") == ENTITIES


@pytest.mark.parametrize(
    "content", [rows_of("{word}\t{label}").encode(), HUB_PARQUET], ids=["tsv", "parquet"]
)
def test_standard_input_may_be_gzipped(content):
    result = in_process("data --train - --hold-out 0.3 --json", input=gzip.compress(content))
    assert json.loads(result.stdout)["train"]["sentences"] == 2

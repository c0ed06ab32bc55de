"""A predicted label never changes a file's rows or columns."""

import csv
import io
import json

import pytest

from raybeam.data.formats import read_passages
from raybeam.data.reading import Reading
from raybeam.errors import InputError

BREAKS = ["a\nb", "a\rb", "a\tb"]
WITH_TABS = {
    "text": "Dogs bark\n",
    "columns": "Dogs\tNN\nbark\tVB\n",
    "csv": "word\tpos\nDogs\tNN\n",
    "conllu": "1\tDogs" + "\t_" * 8 + "\n",
}
WITH_SPACES = {
    "columns": "Dogs NN\nbark VB\n",
    "csv": "words,postags\nDogs bark,NN VB\n",
    "stagged": "Dogs|NN bark|VB\n",
    "slashed": "Dogs/NN bark/VB\n",
}


@pytest.fixture
def written(tmp_path):
    def write(name, text, label, /, **options):
        (path := tmp_path / "input").write_text(text)
        passages = read_passages(path, Reading(name, **options), labelled=False)
        counted = [(p, len(p.sentence.words) if p.sentence else 0) for p in passages]
        return "\n".join(passage.rewrite([label] * n) for passage, n in counted)

    return write


@pytest.mark.parametrize("label", [*BREAKS, 'a,"b'])
def test_csv_quotes_it(label, written):
    rows = csv.reader(io.StringIO(written("csv", "word,pos\nDogs,NN\n", label), newline=""))
    assert list(rows) == [["word", "pos", "predicted"], ["Dogs", "NN", label]]


@pytest.mark.parametrize(
    ("name", "text", "label"),
    [(*file, label) for file in WITH_TABS.items() for label in BREAKS]
    + [(*file, label) for file in WITH_SPACES.items() for label in [*BREAKS, "a b", ""]],
)
def test_a_format_without_quotes_refuses_it(name, text, label, written):
    assert "fine" in written(name, text, "fine")
    with pytest.raises(InputError, match="cannot hold"):
        written(name, text, label)


def test_a_word_from_json_does_not_break_a_parsers_output(written):
    with pytest.raises(InputError, match="cannot hold"):
        written("jsonl", json.dumps({"words": ["a\nb"]}), "0\troot", label="tree")

"""Splitting running text as a corpus is split."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raybeam.data.formats import read_passages
from raybeam.data.prose import Splitter
from raybeam.data.reading import Reading
from raybeam.data.spans import mentions
from raybeam.errors import InputError

FILLER = [f"word{n}" for n in range(300)]
RARE = [*FILLER, "Mr.", "no.", "e-mail", "it's", ":)", "100 000"]
ENGLISH = Splitter([*RARE, *20 * ["n't", "'s", "no"]])
TWEETS = Splitter([*RARE, *20 * ["it's", "'s"]])
CHARACTERS = Splitter("阿禾住在青湾。小")


@pytest.mark.parametrize(
    ("splitter", "text", "words"),
    [
        (ENGLISH, "In London, (once).", "In|London|,|(|once|)|."),
        (ENGLISH, "Mr. Li said no.", "Mr.|Li|said|no|."),
        (
            ENGLISH,
            "It's Ada\u2019s, isn't it, O'Neil?!",
            "It|'s|Ada|\u2019s|,|is|n't|it|,|O'Neil|?!",
        ),
        (ENGLISH, "E-mail well-known a.b@c.org :)", "E-mail|well|-|known|a.b@c.org|:)"),
        (ENGLISH, "See http://a.org/b?c=1, @ada #x", "See|http://a.org/b?c=1|,|@ada|#x"),
        (ENGLISH, "No. Not me", "No|.|Not|me"),
        (TWEETS, "It's Ada's No. 1", "It's|Ada|'s|No.|1"),
        (ENGLISH, "(www.a.de/Köln) www.a.org/b_(c).", "(|www.a.de/Köln|)|www.a.org/b_(c)|."),
        (ENGLISH, "-LRB- Reuters -RRB-", "-LRB-|Reuters|-RRB-"),
        (ENGLISH, "U.S. $1,000.50 at 10:30", "U.S.|$|1,000.50|at|10:30"),
        (ENGLISH, "\u200b100 000\xa0cafe\u0301s🇩🇪🇫🇷", "100 000|cafe\u0301s|🇩🇪|🇫🇷"),
        (Splitter(["so-called", "don't", "'t"]), "A well-known don't.", "A|well-known|don't|."),
        (Splitter(["l'", "eau"]), "L'objectif", "L'|objectif"),
        (CHARACTERS, "小岚住在 Rio。", "小|岚|住|在|R|i|o|。"),
        (Splitter(["北京", "北京大学", "大学生"]), "在北京大学和北京。", "在|北京大学|和|北京|。"),
        (Splitter(["học sinh", "học"]), "Ho\u0323c sinh học bài.", "Ho\u0323c sinh|học|bài|."),
    ],
)
def test_text_is_split_as_the_vocabulary_shows(splitter, text, words):
    assert "|".join(splitter.split(text)) == words


@settings(max_examples=40, deadline=None)
@given(st.text() | st.text("an't'.-:) \t10住\u0301\u200d\u0130"))
def test_words_are_slices_that_lose_nothing(text):
    for splitter in ENGLISH, CHARACTERS:
        words = splitter.split(text)
        found = mentions(words, ["B-X"] * len(words), text)
        assert [text[x.start_char : x.end_char] for x in found] == words
        edges = [0, *(at for x in found for at in (x.start_char, x.end_char)), len(text)]
        between = "".join(text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
        assert not between.replace("\u200b", "").replace("\ufeff", "").strip()


def read(path, content, splitter, file_format=None):
    path.write_text(content, encoding="utf-8")
    passages = read_passages(path, Reading(file_format), False, {"NNP"}, splitter)
    return ["|".join(p.sentence.words) for p in passages if p.sentence]


@pytest.mark.parametrize(
    ("splitter", "content", "file_format", "sentences"),
    [
        (ENGLISH, "Yes, sir.\n\xa0\nGo (now)\n", None, ["Yes|,|sir|.", "Go|(|now|)"]),
        (ENGLISH, "Acme Inc. is well-known , yes .\n", None, ["Acme|Inc.|is|well-known|,|yes|."]),
        (ENGLISH, "À Paris\xa0?\nÀ Lyon\u202f!\n", None, ["À|Paris|?", "À|Lyon|!"]),
        (ENGLISH, "राम दिल्ली गया।\n", None, ["राम|दिल्ली|गया|।"]),
        (ENGLISH, "ثم باريس؟\n", None, ["ثم|باريس|؟"]),
        (ENGLISH, "Rome, Oslo, and . . .\n", None, ["Rome|,|Oslo|,|and|.|.|."]),
        (ENGLISH, "Go on.\nSit up.\n\nBe off.\n", None, ["Go|on|.", "Sit|up|.", "Be|off|."]),
        (ENGLISH, "The 70's and 80's .\n", None, ["The|70's|and|80's|."]),
        (Splitter(["喜欢", "北京"]), "张伟 喜欢 李娜\n", None, ["张伟|喜欢|李娜"]),
        (ENGLISH, "a well-known dog\n", None, ["a|well-known|dog"]),
        (ENGLISH, "a well-known dog\n", "raw", ["a|well|-|known|dog"]),
        (ENGLISH, "Yes, sir.\n", "text", ["Yes,|sir."]),
        (ENGLISH, "Acme\nInc.\nwon\n", None, ["Acme|Inc.|won"]),
        (ENGLISH, "Acme\tNNP\nInc.\tNNP\nCo.\tNNP\n", None, ["Acme|Inc.|Co."]),
        (CHARACTERS, "阿禾住。\n小岚住\n", None, ["阿|禾|住|。", "小|岚|住"]),
        (ENGLISH, "Acme NNP (N)\nInc. NNP (N)\n", None, ["Acme|Inc."]),
        (CHARACTERS, "小\n岚\n住\n", None, ["小|岚|住"]),
        (Splitter("abc"), "a b new\n", None, ["a|b|new"]),
        (Splitter(["北京", "在"]), "在 北京 上海\n", None, ["在|北京|上海"]),
        (Splitter(["Hà Nội"]), "ở Hà Nội .\n", None, ["ở|Hà Nội|."]),
        (Splitter(["Hà Nội"]), "ở\nCà Mau\nxa\n", None, ["ở|Cà Mau|xa"]),
    ],
)
def test_words_that_are_split_already_stay(splitter, content, file_format, sentences, tmp_path):
    assert read(tmp_path / "a.txt", content, splitter, file_format) == sentences


PROSE, SPLIT = "Ada  went to Rome, sadly.", "Ada|went|to|Rome|,|sadly|."
PAIRS = [[word, "X"] for word in SPLIT.split("|")]


@pytest.mark.parametrize(
    ("name", "content", "columns", "written"),
    [
        ("a.jsonl", json.dumps({"text": PROSE, "tags": ["news"]}), None, json.dumps(PAIRS) + "}"),
        ("a.csv", f'id,text\n7,"{PROSE}"\n8,\n', None, json.dumps(PAIRS).replace('"', '""') + '"'),
        ("a.tsv", f"s7\t{PROSE}\n", None, json.dumps(PAIRS)),
        ("a.tsv", f"{PROSE}\tpositive\n", None, json.dumps(PAIRS)),
        ("a.tsv", f"7\ten\t{PROSE}\n", "word=3", json.dumps(PAIRS)),
        ("a.tsv", f"s7\t{SPLIT.replace('|', ' ')}\n", None, "\tX X X X X X X"),
    ],
)
def test_a_column_of_text_is_split_too(name, content, columns, written, tmp_path):
    (tmp_path / name).write_text(content)
    passages = read_passages(tmp_path / name, Reading(columns=columns), False, (), ENGLISH)
    first, *others = (passage for passage in passages if passage.sentence)
    assert "|".join(first.sentence.words) == SPLIT
    assert first.text in content
    assert first.rewrite(["X"] * 7).endswith(written)
    assert not any(passage.sentence.words for passage in others)


def test_blank_lines_do_not_hide_a_column_of_text(tmp_path):
    texts = "a\tGo on, I say.\nb\tBe off, I say.\n\nc\tSit.\n"
    assert read(tmp_path / "a.tsv", texts, ENGLISH) == [
        "Go|on|,|I|say|.",
        "Be|off|,|I|say|.",
        "Sit|.",
    ]
    words = "".join(f"{word}\tGo on I say\n" for word in ("Go", "on", "I", "say"))
    assert read(tmp_path / "a.tsv", words, ENGLISH) == ["Go|on|I|say"]


def test_one_text_that_looks_like_a_list_is_text(tmp_path):
    content = "id,text\n1,Go on now.\n2,[1]\n3,Be off now.\n"
    assert read(tmp_path / "a.csv", content, ENGLISH) == ["Go|on|now|.", "[|1|]", "Be|off|now|."]


def test_words_that_have_their_tags_stay(tmp_path):
    row = json.dumps({"text": "Yes, sir, I do.", "tags": "A B C D"})
    assert read(tmp_path / "a.jsonl", row, ENGLISH) == ["Yes,|sir,|I|do."]


def test_a_line_of_too_many_words_is_named(tmp_path):
    with pytest.raises(InputError, match=r"a\.txt:2: .* over 5,000 words"):
        read(tmp_path / "a.txt", "住。\n" + "住" * 6000, CHARACTERS)

"""The same sentences, written in every format."""

import json

from raybeam.data.corpus import Sentence
from raybeam.data.sources import load_corpus

ODD_WORDS = ["#", "#tag", "_", '"', "NA", "null", "1/2", "né\u00a0e", "x\u2028y", "a|b", "(", "###"]


def conllu(sentence):
    """The labels are relations, and every word hangs from the first."""
    rows = [
        f"{n}\t{word}\t_\tX\t{pos}\t_\t{int(n > 1)}\t{label}\t_\t_"
        for n, (word, pos, label) in enumerate(zip(*sentence[:3], strict=True), start=1)
    ]
    return "\n".join(["# sent_id = s", *rows, ""])


def auto(sentence):
    *leaves, tree = (f"(<L {c} _ {p} {w} {c}>)" for w, p, c in zip(*sentence[:3], strict=True))
    opened = "".join(f"(<T X 0 2> {leaf} " for leaf in leaves)
    return f"ID=wsj_0001.1 PARSER=GOLD NUMPARSE=1\n{opened}{tree} {') ' * len(leaves)}"


def columns(separator):
    return lambda s: "".join(separator.join(row) + "\n" for row in zip(*s[:3], strict=True))


WRITERS = {
    "jsonl": lambda s: json.dumps(
        {"words": s.words, "postags": s.postags, "supertags": s.labels}, ensure_ascii=False
    ),
    "conllu": conllu,
    "tsv": columns("\t"),
    "conll": columns(" "),
    "auto": auto,
    "stagged": lambda s: " ".join(map("|".join, zip(*s[:3], strict=True))),
}


def written(sentences, suffix):
    return "".join(WRITERS[suffix](sentence) + "\n" for sentence in sentences)


def sentence_of(words):
    return Sentence(tuple(words), ("NN",) * len(words), ("(S[dcl]\\NP)/NP",) * len(words))


def write_toy(folder, sentences, suffix="jsonl"):
    folder.mkdir(exist_ok=True)
    for split, text in load_corpus("toy").splits.items():
        (folder / f"{split}.{suffix}").write_text(written(text[:sentences], suffix))
    return folder

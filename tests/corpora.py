"""Small corpora, as sentences and as files."""

from benchmarks.writers import written
from raybeam.data.corpus import Sentence
from raybeam.data.sources import load_corpus

ODD_WORDS = ["#", "#tag", "_", '"', "NA", "null", "1/2", "né\u00a0e", "x\u2028y", "a|b", "(", "###"]


def sentence_of(words):
    return Sentence(tuple(words), ("NN",) * len(words), ("(S[dcl]\\NP)/NP",) * len(words))


def write_toy(folder, sentences, suffix="jsonl"):
    folder.mkdir(exist_ok=True)
    for split, text in load_corpus("toy").splits.items():
        (folder / f"{split}.{suffix}").write_text(written(text[:sentences], suffix))
    return folder

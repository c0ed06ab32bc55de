"""Small corpora, as sentences and as files."""

from benchmarks.writers import written
from raybeam.data.corpus import Sentence
from raybeam.data.sources import load_corpus

ODD_WORDS = ["#", "#tag", "_", '"', "NA", "null", "1/2", "né\u00a0e", "x\u2028y", "a|b", "(", "###"]
ENTITIES = [
    Sentence(*(tuple(line.split()) for line in lines))
    for lines in [
        ("Mira Holt visited Oslo .", "NNP NNP VBD NNP .", "B-PER I-PER O B-LOC O"),
        ('The " Blue Kettle , grew', "DT `` NNP NNP , VBD", "O O B-ORG I-ORG O O"),
        ("Rain hit Zoë's Lima", "NN VBD NNP NNP", "O O B-PER B-LOC"),
    ]
]


def sentence_of(words):
    return Sentence(tuple(words), ("NN",) * len(words), ("(S[dcl]\\NP)/NP",) * len(words))


def write_toy(folder, sentences, suffix="jsonl"):
    folder.mkdir(exist_ok=True)
    for split, text in load_corpus("toy").splits.items():
        (folder / f"{split}.{suffix}").write_text(written(text[:sentences], suffix))
    return folder


def rows_of(row, before="", after="\n", between="\n", sentences=ENTITIES):
    """A file's text from a template for each word's row, and for what surrounds a sentence.

    The templates may use the sentence's number `n`; and a row also the word's number `i`, its
    `word`, `pos` and `label`, and the word as it is `quoted` in CSV.
    """
    text = ""
    for n, sentence in enumerate(sentences):
        rows = [
            row.format(n=n, i=i, word=word, pos=pos, label=label, quoted=word.replace('"', '""'))
            for i, (word, pos, label) in enumerate(zip(*sentence[:3], strict=True), start=1)
        ]
        text += (before and before.format(n=n) + "\n") + between.join(rows) + "\n" + after
    return text

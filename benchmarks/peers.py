"""Other tools with their usual settings, trained on the gold words and nothing else.

They need `pip install python-crfsuite spacy`.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from raybeam.data.corpus import Corpus, Sentence

Predict = Callable[[Sentence], Sentence]


def crfsuite(corpus: Corpus, task: str, scratch: Path) -> Predict:
    """A linear-chain CRF over each word, its affixes and its case, and its two neighbours."""
    import pycrfsuite

    def features(words: Sequence[str]) -> list[list[str]]:
        return [
            [
                "bias",
                f"word={word.lower()}",
                f"case={word.istitle(), word.isupper(), word.isdigit()}",
                *(f"prefix{n}={word[:n]}" for n in (1, 2, 3)),
                *(f"suffix{n}={word[-n:]}" for n in (1, 2, 3)),
                *(f"before={before.lower()}", f"title before={before.istitle()}"),
                *(f"after={after.lower()}", f"title after={after.istitle()}"),
            ]
            for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False)
        ]

    trainer, tagger = pycrfsuite.Trainer(verbose=False), pycrfsuite.Tagger()
    trainer.set_params({"c1": 0.1, "c2": 0.1, "max_iterations": 100})
    for sentence in corpus.splits["train"]:
        trainer.append(features(sentence.words), sentence.labels)
    trainer.train(path := str(scratch / "model.crfsuite"))
    tagger.open(path)
    return lambda sentence: sentence._replace(labels=tagger.tag(features(sentence.words)))


def spacy(corpus: Corpus, task: str, scratch: Path) -> Predict:
    """The `efficiency` configuration of `spacy init config`, stopped by its own patience."""
    from spacy import blank, load
    from spacy.cli.init_config import init_config
    from spacy.cli.train import train
    from spacy.tokens import Doc, DocBin

    component = {"tagging": "tagger", "spans": "ner", "parsing": "parser"}[task]
    vocabulary, overrides = blank("xx").vocab, {}

    def annotations(sentence: Sentence) -> dict[str, list[Any]]:
        if not sentence.heads:
            return {"ents" if task == "spans" else "tags": list(sentence.labels)}
        heads = [(head or place) - 1 for place, head in enumerate(sentence.heads, 1)]
        return {"heads": heads, "deps": ["ROOT" if x == "root" else x for x in sentence.labels]}

    for split in "train", "dev":
        docs = [Doc(vocabulary, list(s.words), **annotations(s)) for s in corpus.splits[split]]
        DocBin(docs=docs).to_disk(path := scratch / f"{split}.spacy")
        overrides |= {f"paths.{split}": str(path), f"corpora.{split}.gold_preproc": True}
    init_config(lang="xx", pipeline=[component]).to_disk(scratch / "config.cfg")
    train(scratch / "config.cfg", scratch, overrides=overrides)
    model = load(scratch / "model-best")

    def predict(sentence: Sentence) -> Sentence:
        starts = [place == 0 for place in range(len(sentence.words))]
        doc = model(Doc(model.vocab, list(sentence.words), sent_starts=starts))
        if task == "parsing":
            heads = [0 if word.head == word else word.head.i + 1 for word in doc]
            return sentence._replace(labels=[word.dep_.lower() for word in doc], heads=heads)
        entities = [f"{word.ent_iob_}-{word.ent_type_}".rstrip("-") for word in doc]
        return sentence._replace(labels=entities if task == "spans" else [w.tag_ for w in doc])

    return predict

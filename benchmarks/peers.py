"""Other tools with their usual settings, trained on the gold words and nothing else.

They need `pip install python-crfsuite spacy`.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from raybeam.data.corpus import Corpus, Sentence

Predict = Callable[[Sequence[Sentence]], list[Sentence]]


class Trained(NamedTuple):
    load: Callable[[], Predict]  # a fresh copy, which remembers no words
    curve: Sequence[tuple[float, float]] = ()  # the processor's clock, and the dev score then


def crfsuite(corpus: Corpus, task: str, scratch: Path) -> Trained:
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

    def predict(sentences: Sequence[Sentence]) -> list[Sentence]:
        return [s._replace(labels=tagger.tag(features(s.words))) for s in sentences]

    return Trained(lambda: predict)


def spacy(corpus: Corpus, task: str, scratch: Path) -> Trained:
    """The `efficiency` configuration of `spacy init config`, stopped by its own patience."""
    from spacy import blank, load, registry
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
    curve = []

    def log(evaluation: dict[str, Any] | None) -> None:
        if evaluation:
            curve.append((time.process_time(), evaluation["score"]))

    @registry.loggers("curve")
    def logger(progress_bar: bool = False) -> Callable[..., Any]:
        return lambda *_: (log, lambda: None)

    overrides["training.logger.@loggers"] = "curve"
    train(scratch / "config.cfg", scratch, overrides=overrides)

    def answer(sentence: Sentence, doc: Any) -> Sentence:
        if task == "parsing":
            heads = [0 if word.head == word else word.head.i + 1 for word in doc]
            return sentence._replace(labels=[word.dep_.lower() for word in doc], heads=heads)
        if task == "spans":
            return sentence._replace(
                labels=[f"{w.ent_iob_}-{w.ent_type_}".rstrip("-") for w in doc]
            )
        return sentence._replace(labels=[word.tag_ for word in doc])

    def loaded() -> Predict:
        model = load(scratch / "model-best")

        def docs(sentences: Sequence[Sentence]) -> Iterable[Any]:
            for words in (list(sentence.words) for sentence in sentences):
                yield Doc(model.vocab, words, sent_starts=[True] + [False] * (len(words) - 1))

        return lambda sentences: list(map(answer, sentences, model.pipe(docs(sentences))))

    return Trained(loaded, curve)

"""Whether each task, model and input layer trains and decodes on a device as on the CPU."""

import tempfile
from collections.abc import Mapping
from math import isclose
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import torch

from raybeam.config.keys import Config
from raybeam.data.corpus import Corpus, Sentence
from raybeam.data.encoding import Dataset
from raybeam.data.reading import Reading
from raybeam.data.sources import load_corpus
from raybeam.runtime.backend import Backend
from raybeam.spaces.references import read_value
from raybeam.training.comparison import Mismatch, cause_of, check_graphs
from raybeam.training.trainer import Trainer

Keys = Mapping[str, Any]

CPU = Backend(torch.device("cpu"))
SMALL = {"hidden_dim": 8, "word_dim": 5, "pos_dim": 3, "label_dim": 4, "precision": "float32"}
USUAL = {"recipe": "fast", "strategy": "oracle", "beam_size": 3, "batch_size": 8, "dropout": 0}
CASES: list[Keys] = [
    {"task": "spans"},
    {"task": "parsing"},
    {"task": "parsing", "model": "simplified"},
    {"task": "seq2seq"},
    {"task": "seq2seq", "beam_size": 1},
    {"task": "seq2seq", "dropout": 0.1},
    {"model": "transformer"},
    {"model": "simplified", "lookahead": 1},
    {"dropout": 0.1},
    {"spelling": True},
    {"char_dim": 4},
    {"vectors": "tiny"},
    {"encoder": "tiny"},
    {"encoder": "tiny", "freeze_encoder": True},
]


def toy_dataset(task: str | None, size: int = 60) -> Dataset:
    """Phrases as spans, each word under the next as a tree, or the nouns as a sentence's target."""

    def for_task(sentence: Sentence) -> Sentence:
        words, tags, labels, _ = sentence
        if task == "spans":
            spans = (f"{'B' if x[:3] == 'DET' else 'I'}-{x.partition('/')[2]}" for x in labels[:-1])
            return Sentence(words, tags, (*spans, "O"))
        if task == "parsing":
            return Sentence(words, tags, (*tags[:-1], "root"), (*range(2, len(words) + 1), 0))
        if task == "seq2seq":
            nouns = (word for word, tag in zip(words, tags, strict=True) if tag == "NOUN")
            return Sentence(words, tags, tuple(nouns))
        return sentence

    sentences, cut = list(map(for_task, load_corpus("toy").splits["train"][:size])), 2 * size // 3
    reading = Reading(units="tokens" if task == "seq2seq" else None)
    return Dataset.of(Corpus("toy", {"train": sentences[:cut], "dev": sentences[cut:]}, reading))


def config_of(keys: Keys, scratch: Path) -> Config:
    """An encoder or word vectors are generated in `scratch`."""
    keys = SMALL | USUAL | {"epochs": 2, **keys}
    if "vectors" in keys:
        keys["vectors"] = str(file := scratch / "vectors.txt")
        file.write_text("the 0.5 -1\na 1 0.25\n")
    if "encoder" in keys:
        keys["encoder"] = str(_save_encoder(scratch / "encoder"))
    return Config.resolve({key: read_value(key, value) for key, value in keys.items()})


def _save_encoder(folder: Path) -> Path:
    """A BERT of random weights, which spells words out."""
    import transformers

    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *ascii_lowercase]
    pieces += [f"##{letter}" for letter in ascii_lowercase]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(pieces), num_hidden_layers=2, **sizes)
    numbers = {piece: number for number, piece in enumerate(pieces)}
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab=numbers).save_pretrained(folder)
    return folder


def check(config: Config, dataset: Dataset, backend: Backend) -> None:
    """Raise unless each epoch has the CPU's loss, and the trained weights decode as they do there.

    The devices draw different masks, so a run with dropout agrees only roughly in training.
    """
    tolerance = 0.1 if config.dropout or config.spelling or config.tunes_encoder else 1e-3
    with backend.arithmetic():
        if backend.cuda_graphs:
            check_graphs(config, dataset, backend)
        ours, theirs = (Trainer(config, dataset, where) for where in (backend, CPU))
        for epoch in range(1, config.epochs + 1):
            found, expected = (_loss(trainer, epoch) for trainer in (ours, theirs))
            if not isclose(found, expected, rel_tol=tolerance):
                raise Mismatch(f"epoch {epoch} has the loss {found:.6g}, and not {expected:.6g}.")
        theirs.model.load_state_dict(ours.model.state_dict())
        if ours.evaluate("dev").outputs != theirs.evaluate("dev").outputs:
            raise Mismatch("the same weights give other outputs.")


def _loss(trainer: Trainer, epoch: int) -> float:
    for _ in trainer.train_epoch(epoch):
        pass
    return float(trainer.totals[0])


def check_all(device: torch.device) -> bool:
    """Print a line for each case, with and without CUDA graphs. Return whether all agree."""
    agree = True
    for keys in CASES:
        for graphs in (False, True) if device.type == "cuda" else (False,):
            verdict = "agrees with the CPU."
            try:
                with tempfile.TemporaryDirectory() as scratch:
                    config = config_of(keys, Path(scratch))
                    backend = Backend.choose(config, device, graphs, plain=True)
                    if backend.cuda_graphs != graphs:
                        continue
                    check(config, toy_dataset(config.task), backend)
            except Exception as error:
                agree, verdict = False, f"FAILED. {cause_of(error)}"
            name = " ".join(f"{key}={value}" for key, value in keys.items())
            print(f"{name}{' with graphs' * graphs}: {verdict}")
    return agree

"""Time training with a pretrained encoder at k=4, in turns with what it is compared to.

    python -m benchmarks.encoders ENCODER DATA [KEY=VALUE ...]

Fine-tuning is compared with a plain token-classification loop of transformers on the same batches
and in the same precision. A frozen encoder, once it has read the corpus, is compared with a run
that has none.
"""

import argparse

import numpy as np
import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

from benchmarks.measuring import Update, seconds_in_turns
from raybeam.data.batching import spread_over_lengths
from raybeam.data.corpus import Sentence
from raybeam.data.encoding import Dataset, Ints
from raybeam.data.sources import load_corpus
from raybeam.runtime.backend import Backend
from raybeam.spaces.syntax import one_run, parse_assignments
from raybeam.training.trainer import Trainer

IGNORED = -100  # by the library's loss
RATE = 1e-5


def library_loop(encoder: str, train: list[Sentence], names: list[str], low: bool) -> Update:
    """Label each word's first subword, in bfloat16 if `low`. Tokenizing is done in advance."""
    tokenizer = AutoTokenizer.from_pretrained(encoder, add_prefix_space=True)
    model = AutoModelForTokenClassification.from_pretrained(encoder, num_labels=len(names)).train()
    optimizer, rows = torch.optim.AdamW(model.parameters(), RATE, fused=True), []
    for sentence in train:
        pieces = tokenizer(list(sentence.words), is_split_into_words=True, truncation=True)
        words = pieces.word_ids()
        labels = [
            IGNORED if word in (None, before) else names.index(sentence.labels[word])
            for before, word in zip([None, *words], words, strict=False)
        ]
        rows.append((torch.tensor(pieces.input_ids), torch.tensor(labels)))

    def update(sentences: Ints) -> None:
        ids, labels = (
            torch.nn.utils.rnn.pad_sequence([rows[i][side] for i in sentences], True, padding)
            for side, padding in enumerate([tokenizer.pad_token_id, IGNORED])
        )
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=low):
            loss = model(ids, attention_mask=ids != tokenizer.pad_token_id, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    return update


def trainer_of(dataset: Dataset, keys: list[str]) -> Trainer:
    config = one_run(parse_assignments(["beam_size=4", *keys])).points()[0].config
    return Trainer(config, dataset, Backend.choose(config, torch.device("cpu")))


def compare(trainer: Trainer, other: Update, count: int) -> dict[str, float]:
    """Return the words per second of both, on the same minibatches of the trainer's."""
    lengths = trainer.splits["train"].lengths
    batches = spread_over_lengths(trainer.minibatches(np.random.default_rng(0)), lengths, count)
    updates = {"with": lambda sentences: trainer.update(sentences, RATE), "other": other}
    with trainer.backend.arithmetic():
        seconds = seconds_in_turns(updates, batches)
    words = sum(lengths[sentences].sum() for sentences in batches)
    return {name: words / seconds[name] for name in updates}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("encoder")
    parser.add_argument("data")
    parser.add_argument("keys", nargs="*")
    parser.add_argument("--batches", type=int, default=12)
    options = parser.parse_args()

    torch.set_num_threads(1)
    corpus = load_corpus(options.data)
    dataset, keys = Dataset.of(corpus), [*options.keys, f"encoder={options.encoder}"]

    tuned, labels = trainer_of(dataset, keys), dataset.vocabulary().labels
    precision = tuned.backend.precision
    loop = library_loop(options.encoder, corpus.splits["train"], labels, precision == "bfloat16")
    ours, theirs = compare(tuned, loop, options.batches).values()
    print(f"fine-tuned in {precision}: {ours:,.0f} words/s, {ours / theirs:.2f} times the library")

    without = trainer_of(dataset, options.keys)
    frozen = trainer_of(dataset, [*keys, "freeze_encoder=true"])
    ours, theirs = compare(frozen, lambda s: without.update(s, RATE), 4 * options.batches).values()
    print(f"frozen: {ours:,.0f} words/s, in {theirs / ours:.2f} times the time without an encoder")


if __name__ == "__main__":
    main()

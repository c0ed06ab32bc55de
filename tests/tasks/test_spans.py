"""`task=spans`: which sequences are legal, and what they cost."""

import re
from itertools import product

import pytest
import torch

from raybeam import Batch, Tagging, check_task
from raybeam.search.verification import _enumerate
from raybeam.tasks.spans import Spans

BIO = "O B-X I-X B-Y I-Y"
BIOES = "O B-X I-X E-X S-X B-Y E-Y"
SCHEMES = {  # a label set, its well-formed sequences, and some gold sentences
    BIO: (r"(O |B-(.) (I-\2 )*)*", ["B-X I-X I-X O", "O B-Y B-Y", "B-X"]),
    BIOES: (r"(O |S-X |B-(.) (I-\2 )*E-\2 )*", ["B-X I-X I-X E-X", "S-X B-Y E-Y", "O"]),
    "U-X L-X B-X I-X O": (r"(O |U-X |B-X (I-X )*L-X )*", ["B-X I-X L-X U-X", "U-X O"]),
    "B M E S": (r"(S |B (M )*E )*", ["B M M E", "S B E"]),
    "S-X B-X E-X B-Y": (r"(S-X |B-X E-X )*", ["B-X E-X S-X", "S-X B-Y"]),  # no `Y` can end
    "O B-X I-X E-X": (r"(O |E-X |B-X (I-X )*)*", ["B-X I-X E-X B-X", "E-X O"]),
    "O X-B X-I": (r"(O |X-B (X-I )*)*", ["X-B X-I O X-B"]),
    "O I-X I-Y": (r".*", ["I-X I-X O I-Y"]),
}


def task_of(labels, sentences):
    names = labels.split()
    gold = [torch.tensor([names.index(label) for label in one.split()]) for one in sentences]
    padded = torch.nn.utils.rnn.pad_sequence(gold, batch_first=True)
    return Spans(Batch(padded, padded, padded, torch.tensor([*map(len, gold)])), names)


def hamming(labels, sentences):
    def cost(example, moves):
        pairs = zip(moves, sentences[example].split(), strict=True)
        return sum(labels.split()[move] != gold for move, gold in pairs)

    return cost


@pytest.mark.parametrize("labels", SCHEMES)
def test_exactly_the_well_formed_sequences_are_legal(labels):
    (pattern, sentences), names = SCHEMES[labels], labels.split()
    for example, sentence in enumerate(sentences):
        nodes = _enumerate(task_of(labels, sentences), example)
        outputs = [moves for moves, _ in nodes if len(moves) == len(sentence.split())]
        every = product(range(len(names)), repeat=len(sentence.split()))
        spelt = {moves: "".join(f"{names[move]} " for move in moves) for moves in every}
        assert set(outputs) == {moves for moves in spelt if re.fullmatch(pattern, spelt[moves])}


@pytest.mark.parametrize("labels", SCHEMES)
def test_the_oracle_is_exact(labels):
    _, sentences = SCHEMES[labels]
    check_task(task_of(labels, sentences), hamming(labels, sentences))


def test_plain_hamming_cost_is_no_oracle_under_the_mask(monkeypatch):
    task = task_of(BIO, sentences := ["B-X I-X I-X"])
    plain = Tagging(torch.tensor([[1, 2, 2]]), task.lengths, labels=5)
    monkeypatch.setattr(task, "costs", plain.costs)
    with pytest.raises(AssertionError, match="is said to cost"):
        check_task(task, hamming(BIO, sentences))


def test_iob1_is_learned_as_bio():
    task = task_of(BIO, ["I-X I-X B-X I-Y O I-Y"])
    check_task(task, hamming(BIO, ["B-X I-X B-X B-Y O B-Y"]))

"""Arc-hybrid parsing, against a plain parser that tries everything."""

import itertools
import json
import random

import pandas as pd
import pytest
import torch
from launches import in_process
from udtools import udeval

import raybeam
from raybeam.data.trees import projective, word_off_the_tree
from raybeam.tasks.parsing import Parsing

LABELS = ["a", "root", "b"]


def trees(words):
    every = itertools.product(range(words + 1), repeat=words)
    return [list(heads) for heads in every if word_off_the_tree(heads) is None]


def crosses(heads):
    arcs = [sorted(arc) for arc in enumerate(heads, start=1)]
    return any(a < c < b < d for a, b in arcs for c, d in arcs)


def arcs_of(moves, words, labels):
    """Each word's head and label."""
    stack, buffer, arcs = [], [*range(1, words + 1), 0], {}
    for move in moves:
        side, label = divmod(move, labels)
        if side == 2:
            stack.append(buffer.pop(0))
        else:
            word = stack.pop()
            arcs[word] = stack[-1] if side else buffer[0], label
    return [arcs[word] for word in range(1, words + 1)]


def task_of(examples, labels=LABELS):
    lengths = torch.tensor([len(arcs) for arcs in examples])
    padded = torch.tensor([arcs + arcs[-1:] * (max(lengths) - len(arcs)) for arcs in examples])
    heads, gold = padded.unbind(2)
    return Parsing(raybeam.Batch(0 * gold, 0 * gold, gold, lengths, heads), labels)


def check(examples, labels):
    def errors(example, moves):
        gold = examples[example]
        found = arcs_of(moves, len(gold), len(labels))
        assert word_off_the_tree([head for head, _ in found]) is None
        return sum(map(tuple.__ne__, found, gold))

    for start in range(0, len(examples), 8):
        some = examples[start : start + 8]
        raybeam.check_task(task_of(some, labels), lambda i, moves, at=start: errors(at + i, moves))


def test_the_oracle_on_every_projective_tree_of_up_to_five_words():
    every = [heads for n in range(1, 6) for heads in trees(n) if not crosses(heads)]
    assert len(every) == 1 + 2 + 7 + 30 + 143
    check([[(head, 0) for head in heads] for heads in every], ["dep"])


@pytest.mark.parametrize("labels", [LABELS, ["a", "b"]])
def test_the_oracle_with_labels_even_those_that_cannot_be_chosen(labels):
    rng, choices = random.Random(0), [*range(len(labels)), *range(len(labels)), -2]
    every = [heads for n in range(1, 5) for heads in trees(n) if not crosses(heads)]
    check([[(head, rng.choice(choices)) for head in heads] for heads in every], labels)


def test_lifting_makes_a_tree_projective_and_leaves_one_that_is():
    assert projective([2, 0, 1, 2, 3]) == [2, 0, 2, 2, 2]
    for heads in trees(5):
        lifted = projective(heads)
        assert (crosses(lifted), word_off_the_tree(lifted)) == (False, None)
        assert (lifted == heads) != crosses(heads)


def test_a_long_tree_with_crossings_everywhere_is_lifted():
    rng = random.Random(0)
    order = rng.sample(range(1, 401), 400)
    heads = {word: rng.choice(order[:n] or [0]) for n, word in enumerate(order)}
    lifted = projective([heads[word] for word in sorted(heads)])
    assert (crosses(lifted), word_off_the_tree(lifted)) == (False, None)


def test_any_scores_give_one_tree_with_one_root():
    class Chance:
        start = staticmethod(lambda batch: 1)
        score = staticmethod(lambda width, step: torch.randn(9, width, 7))
        advance = staticmethod(lambda width, parent, move: parent.shape[1])

    task = task_of([[(0, 0)] * n for n in range(1, 10)])
    for k in 1, 3, 20:
        moves = raybeam.decode(Chance, None, task, beam_size=k)
        labels, heads = (found[:, 0].tolist() for found in task.prediction(moves.unsqueeze(1)))
        for i, n in enumerate(range(1, 10)):
            arcs = arcs_of(moves[i, : 2 * n].tolist(), n, len(LABELS))
            assert list(zip(heads[i], labels[i], strict=True))[:n] == arcs
            assert word_off_the_tree(heads[i][:n]) is None
            assert all((head == 0) == (LABELS[label] == "root") for head, label in arcs)


def treebank(sentences, rng):
    """Generated: noun phrases before a verb. One sentence in five has crossing arcs."""
    for _ in range(sentences):
        tags = [t for _ in range(rng.randint(1, 3)) for t in "DA"[: rng.randint(0, 2)] + "N"] + [
            "V"
        ]
        rows = []
        for i, tag in enumerate(tags):
            head = {"V": 0, "N": len(tags)}.get(tag) if tag in "VN" else tags.index("N", i) + 1
            relation = {"D": "det", "A": "amod", "N": rng.choice(["obj", "obl:x"]), "V": "root"}[
                tag
            ]
            rows.append([i + 1, tag.lower(), "_", tag, tag, "_", head, relation, "_", "_"])
        if len(rows) > 3 and rng.random() < 0.2:
            rows[0][6], rows[1][6] = 3, len(rows)
        yield "".join("\t".join(map(str, row)) + "\n" for row in rows) + "\n"


def test_a_parser_from_its_treebank_to_the_official_scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = random.Random(0)
    (tmp_path / "c").mkdir()
    for split in "train", "dev":
        (tmp_path / f"c/{split}.conllu").write_text("".join(treebank(100, rng)))
    trained = in_process("train task=parsing hidden_dim=16 epochs=3 batch_size=4 --data c")
    assert trained.exit_code == 0, trained.output

    (tmp_path / "out.conllu").write_text(in_process("predict results c/dev.conllu").stdout)
    official = udeval.evaluate(*map(udeval.load_conllu_file, ["c/dev.conllu", "out.conllu"]))
    run = pd.read_parquet("results/runs").iloc[0]
    assert (run.dev_accuracy, run.dev_uas) == pytest.approx(
        (official["LAS"].f1, official["UAS"].f1)
    )
    assert 0.7 < run.dev_accuracy < run.dev_uas < 1
    assert json.loads(in_process("evaluate results c --json").stdout)["uas"] == run.dev_uas

    parsed = in_process("predict results", input="d|D n|N v|V\n").stdout
    assert [row.split("\t")[6:7] for row in parsed.splitlines()] == [["2"], ["3"], ["0"], []]
    assert raybeam.load_model("results").beams([["n", "v"]], [["N", "V"]])[0][0].heads == [2, 0]
    (beam,) = raybeam.load_model("results").beams([list("dnvn")], [list("DNVN")], beam_size=999)
    assert len({(*one.labels, *one.heads) for one in beam}) == len(beam) < 999
    assert sum(one.weight for one in beam) == pytest.approx(1)
    assert in_process("explain results c --out a.svg").exit_code == 0
    assert ">shift<" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(
    ("heads", "keys", "message"),
    [
        ([0, 0], "", "train.conllu:2: the sentence is no tree: this word is a second root"),
        ([0, 3, 2], "", "train.conllu:2: the sentence is no tree"),
        ([0], "--label upos", "need --label tree"),
        ([0], "model=transformer", "cannot take task=parsing"),
        ([0], "--data toy", "toy has no trees"),
    ],
)
def test_what_cannot_be_parsed_exits_with_2(heads, keys, message, tmp_path):
    rows = [f"{n}\ta\t_\tX\tX\t_\t{head}\tdep\t_\t_\n" for n, head in enumerate(heads, start=1)]
    (tmp_path / "train.conllu").write_text(2 * "".join([*rows, "\n"]))
    result = in_process(f"train task=parsing --data {tmp_path} --out {tmp_path}/out {keys}")
    assert (result.exit_code, message in result.stderr) == (2, True)

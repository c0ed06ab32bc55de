"""The core's threads: they change no bit, stop when told to, and survive a fork."""

import os
import random
import signal
from dataclasses import replace
from math import inf

import numpy as np
import pytest
import torch
from cores import INSTRUCTION_SETS, dataset_for
from taggers import CPU, TAGGERS, random_dataset, search_arguments, small_trainer
from torch.testing import assert_close

from raybeam.runtime import memory
from raybeam.runtime.backend import Backend

WIDE = {"hidden_dim": 130, "word_dim": 70}  # so that weights have several parts and tiles


def backend_with(threads, instructions=INSTRUCTION_SETS[0], precision="float32"):
    return replace(CPU, core=instructions, precision=precision, threads=threads)


def results(dataset, backend, **keys):
    trainer, sentences = small_trainer(dataset, backend, **keys), len(dataset.splits["dev"].lengths)
    torch.manual_seed(0)
    with backend.arithmetic():
        for _ in range(2):
            trainer.update(np.arange(sentences), lr=0.01)
        trainer.model.eval()
        found = trainer.path.n_best(
            *search_arguments(trainer, range(sentences)), 3, 2, "accumulated"
        )
    return trainer.state_dict()["model"], trainer.totals, found


@pytest.mark.parametrize("model", TAGGERS)
@pytest.mark.parametrize("task", ["tagging", "spans", "parsing"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_bits_do_not_depend_on_the_threads(model, task, precision):
    rng = random.Random(f"{model} {task} {precision}")
    dataset = dataset_for(task, rng, rng.choices([1, 2, 5, 9], k=13))
    keys = WIDE | {"model": model, "task": task, "spelling": True, "dropout": 0.2}
    keys |= {"loss": rng.choice(["log_neighbors", "margin_last"]), "beam_size": rng.choice([1, 4])}
    for instructions in INSTRUCTION_SETS:
        one, more = (
            results(dataset, backend_with(threads, instructions, precision), **keys)
            for threads in (1, rng.choice([2, 3, 20]))
        )
        assert_close(more, one, rtol=0, atol=0)


@pytest.mark.parametrize(
    "keys",
    [{"char_dim": 4}, {"strategy": "mixed"}, {"optimizer": "sgd", "weight_decay": 0}],
    ids=str,
)
def test_nor_in_chunks_or_with_torchs_help(keys, monkeypatch):
    monkeypatch.setattr(memory, "CORE_BUDGET", 10**6)
    dataset = random_dataset(lengths=[9] * 15)
    one, three = (results(dataset, backend_with(n), **WIDE | keys) for n in (1, 3))
    assert_close(three, one, rtol=0, atol=0)


def test_torch_gets_the_threads_only_where_the_core_does_not_promise_equal_bits():
    config = small_trainer().config
    on_core, plain = (Backend.choose(config, CPU.device, plain=x, threads=3) for x in (False, True))
    assert (on_core.threads, on_core.torch_threads, plain.torch_threads) == (3, 1, 3)


@pytest.mark.parametrize("sentence", range(3))
def test_an_error_in_any_thread_is_raised_and_leaves_the_core_usable(sentence):
    trainer = small_trainer(backend=backend_with(3))
    batch, task = search_arguments(trainer)
    before, words = trainer.path.n_best(batch, task, 2, 1, "accumulated"), batch.words.clone()
    words[sentence] += 99
    with pytest.raises(RuntimeError, match="out of the model's range"):
        trainer.path.n_best(replace(batch, words=words), task, 2, 1, "accumulated")
    assert_close(trainer.path.n_best(batch, task, 2, 1, "accumulated"), before)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_starts_threads_of_its_own():
    trainer = small_trainer(backend=backend_with(2))
    arguments = *search_arguments(trainer), 2, 1, "accumulated"
    expected = trainer.path.n_best(*arguments).moves.tolist()
    if not (child := os.fork()):
        try:
            signal.alarm(20)
            is_same = trainer.path.n_best(*arguments).moves.tolist() == expected
            del trainer
            os._exit(0 if is_same else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(("threads", "lengths"), [(1, [600]), (4, [600] * 4), (4, [2, 600, 1, 1])])
def test_a_signal_is_handled_in_the_middle_of_a_call(threads, lengths):
    """The timer counts this process's own time, and the search would take a hundred times more."""
    dataset = random_dataset(labels=2000, lengths=lengths)
    trainer = small_trainer(dataset, backend_with(threads), model="simplified", hidden_dim=512)
    (batch, task), reached = search_arguments(trainer, range(len(lengths))), []

    def interrupt(number, frame):
        reached.append(frame.f_code.co_name)
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
        with pytest.raises(KeyboardInterrupt) as raised:
            trainer.path.n_best(batch, task, 200, 1, "accumulated")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    scores = next(entry.locals["scores"] for entry in raised.traceback if "scores" in entry.locals)
    assert reached == ["call"]
    assert (scores[batch.lengths == 600] == -inf).all(), "the search went on to its end"

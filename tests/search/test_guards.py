"""The search names the component that breaks its interface."""

import pytest
import torch
from taggers import search_arguments, small_trainer

import raybeam


class Odd(raybeam.Tagging):
    """Label 0 is illegal."""

    def legal(self, state, step):
        return (torch.arange(self.labels) > 0).expand(len(self.gold), 1, -1)


def always_label_0(n):
    return raybeam.Transition(raybeam.Nodes(0 * n.top_k.index, n.top_k.score, n.top_k.cost))


@pytest.mark.parametrize(
    ("methods", "components", "message"),
    [
        (
            {"score": lambda *_: torch.zeros(6, 1, 7)},
            {},
            r"scorer Main gave float \[6, 1, 7\].*width=2",
        ),
        (
            {"score": lambda *_: torch.zeros(6, 1, 8)},
            {},
            "scorer Main has 8 moves. The task Odd.* 7",
        ),
        ({"costs": lambda *_: torch.zeros(6, 7)}, {}, r"task Odd's costs gave float \[6, 7\]"),
        ({"legal": lambda *_: torch.ones(6, 1, 7)}, {}, "task Odd's legal .* a tensor of bool"),
        ({"legal": lambda *_: torch.ones(6, 1, 7) < 0}, {}, "task Odd left an example no legal"),
        ({}, {"loss": lambda n: 0.0}, "loss <lambda> gave float, but"),
        ({}, {"strategy": lambda n: n.top_k}, "strategy <lambda> must give a Transition"),
        ({}, {"strategy": lambda n: raybeam.Transition(n.target)}, r"int64 \[batch=6, k=2\]"),
        ({}, {"strategy": always_label_0}, "strategy always_label_0 chose an illegal move"),
        ({}, {"loss": "log_neighbours"}, "Did you mean log_neighbors?"),
    ],
)
def test_the_rollout_names_the_component_at_fault(methods, components, message, monkeypatch):
    trainer = small_trainer()
    batch, _ = search_arguments(trainer)
    for name, method in methods.items():
        monkeypatch.setattr(trainer.model if name == "score" else Odd, name, method)
    with pytest.raises(raybeam.InputError, match=message):
        raybeam.rollout(
            trainer.model, batch, Odd(batch.labels, batch.lengths, 7), beam_size=2, **components
        )


def test_decoding_and_the_check_name_a_faulty_task_too(monkeypatch):
    trainer = small_trainer()
    batch, _ = search_arguments(trainer)
    task = Odd(batch.labels, batch.lengths, 7)
    monkeypatch.setattr(Odd, "legal", lambda *_: torch.ones(6, 1, 7) < 0)
    with pytest.raises(raybeam.InputError, match="task Odd left an example no legal"):
        raybeam.decode(trainer.model, batch, task, beam_size=2)
    monkeypatch.setattr(Odd, "costs", lambda *_: torch.zeros(6, 7))
    with pytest.raises(raybeam.InputError, match="task Odd's costs gave"):
        raybeam.check_task(task, lambda *_: 0)


@pytest.mark.parametrize("term", ["top", "rival"])
@pytest.mark.parametrize("j", [2, torch.tensor(2), torch.full((6,), 2)])
def test_a_rank_may_be_one_number(term, j):
    def losses(j):
        def loss(n):
            return getattr(n, term)(j).score[:, 0]

        return raybeam.rollout(trainer.model, *search_arguments(trainer), beam_size=3, loss=loss)

    trainer = small_trainer()
    assert torch.equal(losses(j).loss, losses(torch.full((6, 1), 2)).loss)
    with pytest.raises(raybeam.InputError, match="must be from 1 to"):
        losses(0)


def test_mixed_by_name_is_refused_with_a_strategy_that_works():
    def loss(strategy):
        arguments = trainer.model, *search_arguments(trainer)
        return raybeam.rollout(*arguments, beam_size=2, strategy=strategy).loss

    trainer = small_trainer()
    with pytest.raises(raybeam.InputError, match="changes with the epoch") as error:
        loss("mixed")
    advice = str(error.value).partition("strategy=")[2]
    for p, name in (0, "continue"), (1, "oracle"):
        assert torch.equal(loss(eval(advice, globals() | {"p": p})), loss(name))

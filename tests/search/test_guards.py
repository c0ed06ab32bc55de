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

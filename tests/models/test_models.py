"""The two taggers against their formulas."""

import math

import pytest
import torch
from taggers import TAGGERS, losses_and_gradients, random_dataset, search_arguments, small_trainer
from torch.testing import assert_close

from raybeam.config.keys import Config
from raybeam.models.pipeline import Pipeline


def lstm(inputs, weight_ih, weight_hh, bias):
    """The output before any input, and after each."""
    h = c = torch.zeros(weight_hh.shape[1])
    outputs = [h]
    for x in inputs:
        i, f, g, o = (weight_ih @ x + weight_hh @ h + bias).chunk(4)
        c = (f + 1).sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        outputs.append(h)
    return outputs


@pytest.mark.parametrize("name", TAGGERS)
def test_scores_follow_the_formula(name):
    trainer = small_trainer(model=name)
    m, (batch, _) = trainer.model, search_arguments(trainer)
    for parameter in trainer.parameters:
        parameter.data.normal_()
    words, postags, labels = batch.words[0, :5], batch.postags[0, :5], batch.labels[0, :5]
    x = torch.cat([m.word.weight[words], m.pos.weight[postags]], dim=1)
    h = lstm(m.label.weight[labels], m.history.weight_ih, m.history.weight_hh, m.history.bias_ih)
    if name == "main":
        forward = lstm(x, *m.encoder.rightward.all_weights[0][:3])[1:]
        backward = lstm(x.flip(0), *m.encoder.leftward.all_weights[0][:3])[:0:-1]
        u = [(m.Wf(f) + m.Wb(b)).relu() for f, b in zip(forward, backward, strict=True)]
        expected = [m.Wo((m.Wc(u[t]) + m.Wh(h[t])).relu()) for t in range(5)]
    else:
        expected = [m.W(torch.cat([h[t], x[t]])) for t in range(5)]

    state = m.start(batch)
    for step in range(5):
        assert_close(m.score(state, step)[0, 0], expected[step], rtol=1e-4, atol=1e-4)
        move = batch.labels[:, step, None]
        state = m.advance(state, torch.zeros_like(move), move)


@pytest.mark.parametrize("name", TAGGERS)
def test_a_batch_is_the_sum_of_its_sentences(name):
    trainer = small_trainer(model=name, beam_size=3)
    losses, gradients = losses_and_gradients(trainer, trainer.path.scorer)
    alone = [losses_and_gradients(trainer, trainer.path.scorer, [row]) for row in range(6)]
    assert_close(losses, torch.cat([loss for loss, _ in alone]))
    assert_close(gradients, {key: sum(each[key] for _, each in alone) for key in gradients})


def test_sizes_and_initial_weights_are_the_papers():
    model = Pipeline.of(
        Config.resolve({"model": "main"}), random_dataset(labels=50).vocabulary()
    ).model
    for weight, shape, bound in [
        (model.label.weight, (50, 64), math.sqrt(3 / 64)),
        (model.history.weight_ih, (1024, 64), math.sqrt(6 / 1088)),
        (model.encoder.leftward.weight_ih_l0, (1024, 80), math.sqrt(6 / 1104)),
        (model.Wc.weight, (256, 256), math.sqrt(6 / 512)),
        (model.Wo.weight, (50, 256), math.sqrt(6 / 306)),
    ]:
        assert weight.shape == shape
        assert weight.abs().max().item() == pytest.approx(bound, rel=0.01)
    assert not model.history.bias_hh.requires_grad

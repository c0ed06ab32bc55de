"""The encoder-decoder as a scorer."""

from functools import partial

import numpy as np
import pytest
import torch

import raybeam
from raybeam.config.components import built_in
from raybeam.config.keys import Config
from raybeam.config.recipes import PRESETS
from raybeam.data.batching import DeviceSplit
from raybeam.data.corpus import Corpus
from raybeam.data.encoding import Dataset
from raybeam.data.pairs import pair_of
from raybeam.data.reading import Reading, Units
from raybeam.models.encoder_decoder import EncoderDecoder
from raybeam.models.pipeline import Pipeline, vocabulary_of
from raybeam.runtime import memory
from raybeam.tasks.seq2seq import Seq2Seq
from raybeam.training.evaluation import without_answers

UNITS = Units("characters", "characters")
TEXTS = [("abcab", "xyz"), ("a", "x" * 30), ("cb", ""), ("bca", "zzyx")]
PAIRS = [pair_of(*texts, UNITS) for texts in TEXTS]
DATASET = Dataset.of(Corpus("c", {"train": PAIRS}, Reading(units=str(UNITS))))
ALL = np.arange(len(PAIRS))


def pipeline_of(**keys):
    sizes = {"task": "seq2seq", "hidden_dim": 8, "word_dim": 4, "label_dim": 3}
    pipeline = Pipeline.of(config := Config.resolve(sizes | keys), vocabulary_of(config, DATASET))
    pipeline.model.eval()
    return pipeline


SPLIT = DeviceSplit(pipeline_of().encode(PAIRS), torch.device("cpu"))


def losses(pipeline, batch, **search):
    return raybeam.rollout(pipeline.model, batch, pipeline.task(batch), **search).loss


def test_log_likelihood_is_teacher_forcing_for_empty_and_long_targets():
    pipeline = pipeline_of()
    model, expected = pipeline.model, []
    for row in ALL:
        batch = SPLIT.batch(np.array([row]))
        state, total = model.start(batch), 0
        for step, move in enumerate(batch.labels[0]):
            total -= model.score(state, step)[0, 0, move].item()
            state = model.advance(state, torch.zeros(1, 1, dtype=torch.long), move.view(1, 1))
        assert step == len(PAIRS[row].labels)
        expected.append(total)
    found = losses(pipeline, SPLIT.batch(ALL), **PRESETS["log_likelihood"])
    assert found.tolist() == pytest.approx(expected, rel=1e-5)


def test_the_shapes_of_a_cuda_graph_change_no_loss():
    pipeline, search = pipeline_of(), PRESETS["beam_dagger"]
    padded = losses(
        pipeline, SPLIT.batch_of_shape(torch.tensor([*ALL, -1]), words=8), check=False, **search
    )
    assert padded.tolist() == pytest.approx(
        [*losses(pipeline, SPLIT.batch(ALL), **search).tolist(), 0]
    )


def test_a_beam_is_scored_as_its_hypotheses_are_alone():
    pipeline = pipeline_of()

    def collate(rows):
        batch = SPLIT.batch(np.array(rows))
        return batch, pipeline.task(batch)

    raybeam.check_scorer(pipeline.model, list(ALL), collate)


@pytest.mark.parametrize(
    "search",
    [
        *(
            {"strategy": name, "loss": "log_beam"}
            for name in built_in("strategy")
            if name != "mixed"
        ),
        *({"strategy": "continue", "loss": name} for name in built_in("loss")),
    ],
    ids=lambda search: "-".join(search.values()),
)
def test_every_strategy_and_loss_has_a_finite_gradient(search):
    pipeline = pipeline_of()
    losses(pipeline, SPLIT.batch(ALL[[0, 2]]), beam_size=3, **search).sum().backward()
    trained = [weight for weight in pipeline.model.parameters() if weight.numel()]
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in trained)


def test_decoding_learns_nothing_of_the_targets():
    pipeline, batch = pipeline_of(), without_answers(SPLIT.batch(ALL))
    assert batch.labels.shape == batch.words.shape
    limit = partial(Seq2Seq.most_steps, vocabulary=pipeline.vocabulary)
    assert pipeline.task(batch).lengths.tolist() == [limit(len(pair.words)) for pair in PAIRS]


@pytest.mark.parametrize("keys", [{}, {"model.layers": 3, "char_dim": 4, "hidden_dim": 7}])
def test_the_weights_are_counted_exactly(keys):
    pipeline = pipeline_of(**keys)
    counted = memory.weight_count(pipeline.config, DATASET)
    assert counted == sum(weight.numel() for weight in pipeline.model.parameters())


def test_memory_is_estimated_for_the_steps_up_to_the_limit():
    pipeline = pipeline_of()
    per_step = EncoderDecoder.activation_count(pipeline.config, pipeline.sizes, 1)
    assert memory.activations_per_token(pipeline.config, pipeline.sizes, 1) > 30 * per_step

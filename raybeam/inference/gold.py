"""What a model makes of each sentence's gold output, which the task's oracle leads to."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from raybeam.data.batching import DeviceSplit
from raybeam.search.decoding import Scoring, require_finite
from raybeam.search.given import best_gold, track_gold
from raybeam.tasks.base import Output, Prediction
from raybeam.training.evaluation import Decoder, without_answers

WORDS_AT_ONCE = 2048  # with padding, of which a few long sentences would make much
WAYS_FOR_MANY, WAYS_FOR_ONE = 16, 256
"""A parser can reach a tree in very many ways. The best is looked for with a beam this wide, for
many sentences or for one."""


class Gold(NamedTuple):
    output: Output  # it is the nearest to gold, or means nothing, where the task cannot reach that
    score: float
    to_beat: float  # the score of what the search found
    fell_out: int  # the step at which the search lost it, from 1; or 0


def follow_gold(
    decoder: Decoder, split: DeviceSplit, beam_size: int, scoring: Scoring, ways: int
) -> Iterator[tuple[int, Gold]]:
    """Yield each sentence's number and its gold. The task sees the answers, but the model none."""
    path, widest = decoder.path, max(beam_size, ways)
    path.pipeline.model.eval()
    most = min(path.max_tokens(widest, int(split.lengths.max())), WORDS_AT_ONCE)
    everything = np.arange(len(split.lengths))
    for rows in split.chunks(everything, most, decoder.backend.decoded_at_once(beam_size)):
        task, inputs = path.pipeline.task(batch := split.batch(rows)), without_answers(batch)
        to_beat, fell_out = track_gold(path.scorer, inputs, task, beam_size, scoring)
        require_finite(to_beat.unsqueeze(1))
        moves, scores = best_gold(path.scorer, inputs, task, widest, scoring)
        prediction = getattr(task, "prediction", Prediction)(moves)
        outputs = decoder.outputs(split, [(rows, prediction, torch.zeros_like(scores))])
        figures = scores[:, 0].tolist(), to_beat.tolist(), fell_out.tolist()
        for (i, (output,), _), *own in zip(outputs, *figures, strict=True):
            yield i, Gold(output, *own)

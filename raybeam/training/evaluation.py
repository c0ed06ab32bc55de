"""Token accuracy."""

from dataclasses import dataclass

import numpy as np
import torch

from raybeam.data.batching import DeviceSplit
from raybeam.data.encoding import Ints
from raybeam.models.taggers import Tagger
from raybeam.search import decode
from raybeam.search.decoding import Scoring
from raybeam.tasks.tagging import Tagging
from raybeam.training.backend import Backend


@dataclass(frozen=True)
class Evaluation:
    beam_size: int
    scoring: Scoring
    correct: Ints  # [sentences], in the corpus's order
    tokens: Ints  # [sentences]

    @property
    def accuracy(self) -> float:
        return float(self.correct.sum() / self.tokens.sum())


def evaluate(
    model: Tagger, backend: Backend, split: DeviceSplit, beam_size: int, scoring: Scoring
) -> Evaluation:
    """Decode a split. A gold label that training never saw counts as an error."""
    scorer, max_tokens = backend.scorer(model), backend.max_tokens(model, beam_size)
    sentences = np.arange(len(split.lengths))
    chunks = list(split.chunks(sentences, max_tokens, backend.decoded_at_once(beam_size)))
    counts = []
    for batch in map(split.batch, chunks):
        task = Tagging(batch.labels, batch.lengths, model.sizes.labels)
        predicted = decode(scorer, batch, task, beam_size=beam_size, scoring=scoring)
        counts.append((predicted == batch.labels).sum(1))
    correct = np.empty_like(split.lengths)
    correct[np.concatenate(chunks)] = torch.cat(counts).cpu().numpy()
    return Evaluation(beam_size, scoring, correct, split.lengths)

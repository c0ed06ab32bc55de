"""Beam search on words as they come."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from raybeam.assets.registry import short_name
from raybeam.data.corpus import NO_POS, Sentence
from raybeam.errors import InputError
from raybeam.inference.predictor import Predictor
from raybeam.models.base import model_class
from raybeam.search.decoding import require_finite, scored, top
from raybeam.tasks.plugins import task_class

POSTAGS_CHECKED = 20
WORDS_ESTIMATED = 32  # by then the beam is full, and a stream keeps no earlier steps


class Stream:
    """Gives each label as soon as all hypotheses agree on it, for then no later word can change it.

    Labels come by the position of their word, from 0, and not always in order. A model with
    `lookahead` waits for so many more words before it scores one.
    """

    def __init__(
        self, predictor: Predictor, check_postags: Callable[[Sequence[str]], None] | None = None
    ) -> None:
        """`check_postags` is given the first few POS tags, or those of the first sentence."""
        config = predictor.card.config
        if not (model_class(config).can_stream and task_class(config).can_stream):
            this = f"model={config.model} with task={config.task}"
            raise InputError(f"Only model=simplified with task=tagging can stream, not {this}.")
        if features := predictor.pipeline.encoder:
            if not features.encoder.is_causal:
                raise InputError(
                    f"The encoder {short_name(str(config.encoder))} reads a whole sentence, so it "
                    "cannot stream. Train with a causal one, such as distilbert/distilgpt2."
                )
            features.in_bfloat16 = False
        self._predictor, self._model = predictor, predictor.pipeline.model.eval()
        predictor.check_memory(WORDS_ESTIMATED)
        self._check_postags = check_postags
        self._postags: list[str] = []
        self._begin()

    def _begin(self) -> None:
        self._state: Any = None
        self._score = torch.zeros(1, 1)  # [1, width]
        self._open = torch.zeros(1, 0, dtype=torch.long)  # [width, open]; the labels in dispute
        self._positions = torch.zeros(0, dtype=torch.long)  # [open]
        self._words = 0  # how many have been scored
        self._earlier: list[str] = []  # those words, if an encoder reads them
        self._waiting: list[tuple[str, str]] = []  # the words after those, with their POS tags

    def push(self, word: str, pos: str | None = None) -> dict[int, str]:
        """Take the sentence's next word. Return the labels that it has settled."""
        settled = self._advance([*self._waiting, (word, pos or NO_POS)])
        if self._check_postags:
            self._postags.append(pos or NO_POS)
            self._check_once(at_least=POSTAGS_CHECKED)
        return settled

    def _advance(self, waiting: list[tuple[str, str]]) -> dict[int, str]:
        if len(waiting) > self._predictor.card.config.lookahead:
            return self._step(waiting)
        self._waiting = waiting
        return {}

    @torch.no_grad()
    def _step(self, waiting: list[tuple[str, str]]) -> dict[int, str]:
        """Score the first of these words."""
        predictor, (words, postags) = self._predictor, zip(*waiting, strict=True)
        batch = predictor.batch_of(Sentence(words, postags, ()))
        state = self._model.next_word(self._state, replace(batch, earlier=self._earlier))
        outputs = self._model.score(state, 0)
        kept = top(scored(self._score, outputs, None, predictor.scoring), predictor.beam_size)
        require_finite(kept.score)
        self._score, self._state = kept.score, self._model.advance(state, kept.parent, kept.move)

        self._open = torch.cat([self._open[kept.parent[0]], kept.move.T], dim=1)
        self._positions = torch.cat([self._positions, torch.tensor([self._words])])
        self._words, self._waiting = self._words + 1, waiting[1:]
        if predictor.pipeline.encoder:
            self._earlier.append(words[0])
        return self._settle((self._open == self._open[0]).all(0))

    def finish(self) -> dict[int, str]:
        """End the sentence. Return the best hypothesis's labels for the words still open."""
        self._check_once(at_least=1)
        rest: dict[int, str] = {}
        while self._waiting:
            rest |= self._step(self._waiting)
        rest |= self._settle(torch.ones_like(self._positions, dtype=torch.bool))
        self._begin()
        return rest

    def _check_once(self, at_least: int) -> None:
        if self._check_postags and len(self._postags) >= at_least:
            check, self._check_postags = self._check_postags, None
            check(self._postags)

    def _settle(self, done: torch.Tensor) -> dict[int, str]:
        settled = zip(self._positions[done].tolist(), self._open[0, done].tolist(), strict=True)
        self._open, self._positions = self._open[:, ~done], self._positions[~done]
        names = self._predictor.pipeline.vocabulary.labels
        return {position: names[label] for position, label in settled}

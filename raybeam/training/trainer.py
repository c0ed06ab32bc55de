"""One run's model, with its optimizer and its data."""

from typing import Any

from raybeam.config.keys import Config
from raybeam.data.batching import DeviceSplit
from raybeam.data.encoding import Dataset, Ints
from raybeam.models.pipeline import Pipeline
from raybeam.models.state import check_storable
from raybeam.runtime.backend import Backend
from raybeam.runtime.paths import CorePath
from raybeam.training.evaluation import Decoder, Evaluation
from raybeam.training.optimization import RunOptimizer
from raybeam.training.updates import Updater


class Trainer(Updater):
    optimizer: RunOptimizer

    def __init__(self, config: Config, dataset: Dataset, backend: Backend) -> None:
        pipeline = Pipeline.for_training(config, dataset)
        self.model = pipeline.model.to(backend.device, backend.dtype)
        check_storable(self.model)
        super().__init__(backend.path(pipeline), dataset, backend)
        groups = pipeline.parameter_groups()
        self.parameters = [parameter for group in groups for parameter in group["params"]]
        self.optimizer = RunOptimizer(config, groups, self.model)
        self.decoder = Decoder(self.path, backend)

    def update(self, sentences: Ints, lr: float) -> None:
        if not (isinstance(self.path, CorePath) and self.path.can_descend):
            super().update(sentences, lr)
            return
        if not self.model.training:
            self.model.train()
        chunks = map(self.splits["train"].batch, self._chunks(sentences))
        step = self.optimizer.next_step(lr)
        self.totals += self.path.descend(chunks, self._arguments["beam_size"], step)

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])

    def has_finite_weights(self) -> bool:
        extremes = (x for p in self.parameters if p.numel() for x in p.detach().aminmax())
        return all(x.isfinite() for x in extremes)

    def evaluate(self, split: str) -> Evaluation:
        """Decode a split with the beam size and the scoring that training uses."""
        return self.decoder.evaluate(self.splits[split], self.config.beam_size, self.config.scoring)

    def evaluate_with_beams(self) -> list[Evaluation]:
        """Decode dev by ordinary beam search, as the paper's Table 1 does for runs with k=1.

        The last weights are not kept, so every such run does this, in case a later sweep asks.
        """
        if self.config.beam_size > 1:
            return []
        dev = self.splits["dev"]
        if encoder := self.pipeline.encoder:  # which then reads it only once
            dev = DeviceSplit(encoder.for_decoding_often(dev.encoded), self.backend.device)
        return [self.decoder.evaluate(dev, k, "log_softmax") for k in (1, 2, 4, 8)]

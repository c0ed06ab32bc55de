"""A run: a configuration on some data."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from raybeam.assets import registry
from raybeam.assets.plugins.files import PluginFile
from raybeam.assets.vectors import WordVectors
from raybeam.config.ids import run_id
from raybeam.config.inherited import INHERITED
from raybeam.config.keys import Config, spell
from raybeam.config.recipes import Profile, fill_in


@dataclass(frozen=True)
class Run:
    """A configuration on some data. Its id says whether it has been trained already."""

    config: Config
    dataset: str
    data_fingerprint: str
    label: str = field(default="", compare=False)  # what sets it apart within its sweep
    epochs_factor: int = field(default=1, compare=False)  # by which its sweep has raised `epochs`

    @cached_property
    def id(self) -> str:
        return run_id(self.config.model_dump(), self.data_fingerprint)

    @cached_property
    def name(self) -> str:
        """A name for people to read, such as `main-reset-log_beam-k4-epochs=8-seed0`."""
        c = self.config
        keys = c.model_dump()
        deciding = "recipe", "model", "task", "encoder", "freeze_encoder", "init"
        usual = fill_in({key: keys[key] for key in deciding}, Profile())
        usual |= {"recipe": "auto", "task": Profile().task, "freeze_encoder": False}
        named = {"model", "strategy", "loss", "beam_size", "seed", "preset", "own_keys"}
        named |= {*INHERITED} if c.init else set()
        changed = {k: v for k, v in keys.items() if k not in named and v != usual[k]}
        if source := c.init or c.encoder:
            changed = {"init" if c.init else "encoder": registry.short_name(source)} | changed
        unusual = [f"{key}={spell(value)}" for key, value in (changed | c.options).items()]
        return "-".join([c.model, c.strategy, c.loss, f"k{c.beam_size}", *unusual, f"seed{c.seed}"])

    @property
    def work(self) -> float:
        """A rough estimate of its time for each word of the corpus. Only ratios are meaningful."""
        c, model = self.config, self.config.component("model").traits
        per_token = model.time_per_token + c.beam_size * model.time_per_hypothesis
        return c.epochs * per_token * (1 + 1 / c.batch_size)

    def plugin_files(self) -> set[PluginFile]:
        return {registry.find(name, PluginFile) for name in self.config.plugins.values()}

    def user_files(self) -> set[registry.Asset]:
        """Return what another process must be sent in order to train this run."""
        vectors = [registry.find(self.config.vectors, WordVectors)] if self.config.vectors else []
        return {*self.plugin_files(), *vectors}

    def columns(self) -> dict[str, Any]:
        """Return the columns that identify this run in a table."""
        data = {"dataset": self.dataset, "data_fingerprint": self.data_fingerprint}
        return {"run_id": self.id, **data, **self.config.model_dump()}

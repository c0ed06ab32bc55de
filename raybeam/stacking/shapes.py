"""Which runs can share a stack, and how much memory each of them adds to it."""

from collections.abc import Hashable

from raybeam.config.ids import stated
from raybeam.config.keys import Config
from raybeam.config.recipes import SHORTHANDS
from raybeam.data.encoding import Dataset
from raybeam.models.base import model_class
from raybeam.runtime import memory
from raybeam.search.entry import STRATEGIES
from raybeam.stacking.path import RUN_BUDGET
from raybeam.stacking.taggers import STACKED, stacked_class

OWN_KEYS = (
    *("strategy", "loss", "accumulate_scores", "update_rule", "epochs", "select", "patience"),
    *("lr", "final_lr", "schedule", "warmup", "clip_norm", "weight_decay"),
    *("adam_beta1", "adam_beta2", "adam_eps", *SHORTHANDS),
)
"""Each run of a stack has its own value of these."""

SHARED_KEYS = (
    *("model", "word_dim", "pos_dim", "label_dim", "hidden_dim", "min_count", "init"),
    *("beam_size", "batch_size", "seed", "optimizer", "precision"),
)
"""A stack has one value of these. A run that sets a key of neither kind is not stacked."""


def stack_key(config: Config) -> Hashable | None:
    """Return what the runs of a stack have in common, or None if this run must go alone."""
    if (
        stated(config.model_dump(exclude={*OWN_KEYS, *SHARED_KEYS}))
        or config.plugins
        or config.strategy not in STRATEGIES
        or config.precision == "bfloat16"
        or model_class(config) not in STACKED
    ):
        return None
    return tuple(getattr(config, key) for key in SHARED_KEYS)


def stacked_run_bytes(config: Config, dataset: Dataset) -> int:
    """Return a generous estimate of what each run adds to a stack's peak memory on its device."""
    sizes = memory.training_sizes(config, dataset)
    longest = int(dataset.splits["train"].lengths.max())
    weights = memory.weight_count(config, dataset)
    per_token = stacked_class(config).activation_count(sizes, config.beam_size)
    tokens = max(longest, min(config.batch_size * longest, RUN_BUDGET // per_token))
    # The row, its gradient, and copies for decoding and for storing; Adam's moments and their root.
    copies = 7 if config.optimizer == "adam" else 4
    # Graphs pad the sentences and their length by up to half, and a new shape first runs without.
    return int(4 * (copies * weights + memory.OVERHEAD * 1.5**2 * tokens * per_token))

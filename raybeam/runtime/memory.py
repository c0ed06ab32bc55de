"""How many tokens a run searches at once, and how much memory it then needs."""

import sys

import torch

from raybeam.assets import encoders, registry
from raybeam.assets.vectors import WordVectors
from raybeam.config.keys import Config
from raybeam.data.encoding import Dataset
from raybeam.models.base import Sizes, model_class
from raybeam.models.encoders.loading import shape_of
from raybeam.models.encoders.pieces import MAX_PIECES
from raybeam.models.pipeline import sizes_of, vocabulary_of
from raybeam.tasks.plugins import task_class

CORE_BUDGET, CPU_BUDGET, GPU_BUDGET = 3 * 2**24, 2**27, 2**28
"""The most numbers that one search may keep for its backward pass."""

OVERHEAD = 2
"""Gradients, temporaries and the allocator's gaps multiply what a search keeps by about this."""

NUMBERS_PER_MOVE = 16
"""What decoding keeps of a hypothesis's step: its score, parent and move, and then its label."""

NUMBERS_PER_FEATURE = 24
"""What a layer of a Transformer keeps of a piece for the backward pass, over the layer's width."""

BYTES_PER_INDEXED_WORD = 160  # a string and a number in a dict

MAX_TRIALS_PER_GPU = 16
PLUGIN_WEIGHTS = 2**23  # which a GPU keeps free for a model that is not measured
CUDA_CONTEXT_BYTES = 2**30  # with cuBLAS's and cuDNN's workspaces
PROCESS_BYTES, CUDA_LIBRARY_BYTES = 2**29, 2**30  # Python with torch and Ray, and what CUDA adds


SHAPING_KEYS = (
    *("model", "task", "own_keys", "hidden_dim", "word_dim", "pos_dim", "label_dim", "char_dim"),
    *("lookahead", "min_count", "spelling", "vectors", "encoder", "init"),
)
"""The keys that decide which weights a model has."""


def training_sizes(config: Config, dataset: Dataset) -> Sizes:
    return sizes_of(config, vocabulary_of(config, dataset))


def weight_count(config: Config, dataset: Dataset) -> int:
    """Count a built-in model's weights, apart from an encoder's, without allocating them."""

    def measure() -> int:
        frozen = config.model_copy(update={"freeze_encoder": True})
        try:
            with torch.device("meta"):
                model = config.bind("model")(training_sizes(frozen, dataset))
        except (RuntimeError, TypeError):  # a size overflows torch's integers
            return sys.maxsize
        return sum(weight.numel() for weight in model.parameters())

    return dataset.once(("weights", *(getattr(config, key) for key in SHAPING_KEYS)), measure)


def activations_per_token(config: Config, sizes: Sizes, longest: int) -> int:
    """Return how many numbers one hypothesis keeps for the backward pass, for each word."""
    per_step = model_class(config).activation_count(config, sizes, longest)
    return -(-task_class(config).most_steps(longest, sizes.vocabulary) * per_step // longest)


def weight_bytes(config: Config, dataset: Dataset, on_gpu: bool) -> int:
    """Return the memory for the weights in training. A plug-in is not built just to be measured."""
    weights = 0 if "model" in config.plugins else weight_count(config, dataset)
    copies = 4 if config.optimizer == "adam" else 2  # with the gradient, and Adam's two moments
    # The host also holds the best epoch's weights, and each checkpoint while it is written.
    pretrained = encoder_bytes(config, on_gpu) + (0 if on_gpu else vector_bytes(config))
    return 4 * weights * copies * (1 if on_gpu else 2) + pretrained


def vector_bytes(config: Config) -> int:
    """Return the host's memory for `vectors`: their index, and the copies that storing makes."""
    if not config.vectors:
        return 0
    table = registry.find(config.vectors, WordVectors).table
    return 4 * table.nbytes + BYTES_PER_INDEXED_WORD * len(table)


def encoder_bytes(config: Config, on_gpu: bool) -> int:
    """Return the memory for a pretrained encoder, which no sentence's length changes."""
    if not config.encoder:
        return 0
    width, layers, weights, embeddings = shape_of(encoders.find(config.encoder))
    per_layer = MAX_PIECES * width * NUMBERS_PER_FEATURE
    if config.freeze_encoder:  # with a copy of the weights in bfloat16
        return 6 * weights + 4 * per_layer
    state = weights + 3 * (weights - embeddings)  # with the gradient, and Adam's two moments
    return 4 * (state * (1 if on_gpu else 2) + layers * per_layer)


def training_bytes(config: Config, sizes: Sizes, words: int) -> int:
    """Return the memory for training on one sentence, which is never split, on either path."""
    search = config.beam_size * activations_per_token(config, sizes, words)
    return 4 * OVERHEAD * words * (search + model_class(config).input_count(config, sizes))


def decoding_bytes(config: Config, sizes: Sizes, words: int) -> int:
    """Return the memory for decoding one sentence. A short one cannot fill a very wide beam."""
    model, steps = model_class(config), task_class(config).most_steps(words, sizes.vocabulary)
    width = min(config.beam_size, sizes.moves ** min(steps, 32))
    latest = model.activation_count(config, sizes, words)
    earlier = model.decoding_count(config, sizes)
    shared = 4 * sizes.hidden_dim + model.input_count(config, sizes)  # by a word's hypotheses
    search = width * (latest + steps * earlier) + words * shared
    return 4 * (OVERHEAD * search + config.beam_size * steps * NUMBERS_PER_MOVE)


def host_bytes(config: Config, dataset: Dataset, on_gpu: bool) -> int:
    """Return a generous estimate of a trial's peak use of its machine's main memory."""
    sizes = training_sizes(config, dataset)
    fixed = PROCESS_BYTES + weight_bytes(config, dataset, on_gpu=False)
    if on_gpu:
        return fixed + CUDA_LIBRARY_BYTES
    longest = {name: int(split.lengths.max()) for name, split in dataset.splits.items()}
    sentence = training_bytes(config, sizes, longest["train"])
    chunk = min(config.batch_size * sentence, 4 * OVERHEAD * CPU_BUDGET)
    return fixed + max(sentence, chunk, decoding_bytes(config, sizes, max(longest.values())))


def gpu_bytes(config: Config, dataset: Dataset) -> int:
    """Return a generous estimate of a run's peak memory on a GPU."""
    sizes = training_sizes(config, dataset)
    weights = PLUGIN_WEIGHTS if "model" in config.plugins else weight_count(config, dataset)
    longest = max(int(split.lengths.max()) for split in dataset.splits.values())
    per_token = config.beam_size * activations_per_token(config, sizes, longest)
    per_token += model_class(config).input_count(config, sizes)
    tokens = max(longest, GPU_BUDGET // per_token)
    # CUDA graphs pad both the number of sentences and their length by up to half.
    training = 1.5**2 * min(config.batch_size * longest, tokens) * per_token
    decoding = tokens * 4 * config.hidden_dim  # for the encoder; the beam keeps no earlier steps
    corpus = 32 * sum(int(split.lengths.sum()) for split in dataset.splits.values())
    # Four bytes a number. A weight has a gradient and two moments; an activation has gradients and
    # temporaries beside it, and the allocator holds on to more than is in use.
    fixed = CUDA_CONTEXT_BYTES + corpus + encoder_bytes(config, on_gpu=True)
    return fixed + int(4 * (4 * weights + 3 * (training + decoding)))


def default_gpu_share(need: int, memory: int, most_trials: float) -> float:
    """Return the share of a GPU at which as many trials fit as can, up to `most_trials`."""
    trials = max(1, int(min(0.9 * memory / need, most_trials, MAX_TRIALS_PER_GPU)))
    return (10_000 // trials) / 10_000  # rounded down, so that they add up to at most 1

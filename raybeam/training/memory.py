"""How much a run searches at once, and so how much memory it needs."""

from raybeam.data.encoding import Dataset
from raybeam.training.config import Config

CPU_BUDGET, GPU_BUDGET = 2**27, 2**28
"""A bound on tokens × k × what one hypothesis leaves for the backward pass, in numbers."""

MAX_TRIALS_PER_GPU = 16
CUDA_CONTEXT_BYTES = 2**30  # with cuBLAS's and cuDNN's workspaces


def kept_per_token(config: Config, moves: int, longest: int) -> int:
    """The numbers that one hypothesis leaves for the backward pass, for each word."""
    kept = moves + 8 * config.hidden_dim
    if config.model == "transformer":  # each step keeps a copy of the keys and values so far
        return kept + config.own["model.layers"] * config.hidden_dim * (longest + 8)
    return 2 * kept if config.task == "parsing" else kept


def max_tokens(beam_size: int, kept: int, on_gpu: bool) -> int:
    return (GPU_BUDGET if on_gpu else CPU_BUDGET) // (beam_size * kept)


def gpu_bytes(config: Config, dataset: Dataset) -> int:
    """A generous estimate of a run's peak memory on a GPU. A user's model counts as `main`."""
    vocabulary, hidden = dataset.vocabulary, config.hidden_dim
    labels, inputs = len(vocabulary.labels), config.word_dim + config.pos_dim + config.label_dim
    input_weights = (len(vocabulary.words) + labels + 8 * hidden) * inputs
    weights = input_weights + (labels + 16 * hidden) * hidden

    longest = max(int(split.lengths.max()) for split in dataset.splits.values())
    kept = kept_per_token(config, labels, longest)
    bound = max(longest, max_tokens(config.beam_size, kept, on_gpu=True))
    # The fixed shapes of CUDA graphs add up to half in both sentences and steps.
    hypotheses = 1.5**2 * min(config.batch_size * longest, bound) * config.beam_size
    training = hypotheses * kept
    decoding = bound * 4 * hidden  # the encoder's; the beam keeps nothing of earlier steps
    corpus = sum(split.ids.nbytes for split in dataset.splits.values())
    # Four bytes a number. A weight has a gradient and two moments; an activation has gradients and
    # temporaries beside it, and the allocator holds on to more than is in use.
    return CUDA_CONTEXT_BYTES + corpus + int(4 * (4 * weights + 3 * (training + decoding)))


def default_gpu_share(need: int, memory: int, most_trials: float) -> float:
    """As many trials to a GPU as fit in its memory, up to `most_trials`."""
    trials = max(1, int(min(0.9 * memory / need, most_trials, MAX_TRIALS_PER_GPU)))
    return (10_000 // trials) / 10_000  # rounded down, so that they add up to at most 1

"""How much a run searches at once, and so how much memory it needs."""

from raybeam.data.encoding import Dataset
from raybeam.training.config import Config

CPU_BUDGET, GPU_BUDGET = 2**27, 2**28
"""A bound on tokens × k × what one hypothesis leaves for the backward pass, in numbers."""

MAX_TRIALS_PER_GPU = 16
CUDA_CONTEXT_BYTES = 2**30  # with cuBLAS's and cuDNN's workspaces


def max_tokens(beam_size: int, labels: int, hidden_dim: int, on_gpu: bool) -> int:
    budget = GPU_BUDGET if on_gpu else CPU_BUDGET
    return budget // (beam_size * _per_hypothesis(labels, hidden_dim))


def gpu_bytes(config: Config, dataset: Dataset) -> int:
    """A generous estimate of a run's peak memory on a GPU."""
    vocabulary, hidden = dataset.vocabulary, config.hidden_dim
    labels, inputs = len(vocabulary.labels), config.word_dim + config.pos_dim + config.label_dim
    weights = (len(vocabulary.words) + labels + 8 * hidden) * inputs + (
        labels + 16 * hidden
    ) * hidden

    longest = max(int(split.lengths.max()) for split in dataset.splits.values())
    bound = max(longest, max_tokens(config.beam_size, labels, hidden, on_gpu=True))
    # The fixed shapes of CUDA graphs add up to half in both sentences and steps.
    hypotheses = 1.5**2 * min(config.batch_size * longest, bound) * config.beam_size
    training = hypotheses * _per_hypothesis(labels, hidden)
    decoding = bound * 4 * hidden  # the encoder's; the beam keeps nothing of earlier steps
    corpus = sum(split.ids.nbytes for split in dataset.splits.values())
    # Four bytes a number. A weight has a gradient and two moments; an activation has gradients and
    # temporaries beside it, and the allocator holds on to more than is in use.
    return CUDA_CONTEXT_BYTES + corpus + int(4 * (4 * weights + 3 * (training + decoding)))


def default_gpu_share(need: int, memory: int, most_trials: float) -> float:
    """As many trials to a GPU as fit in its memory, up to `most_trials`."""
    trials = max(1, int(min(0.9 * memory / need, most_trials, MAX_TRIALS_PER_GPU)))
    return (10_000 // trials) / 10_000  # rounded down, so that they add up to at most 1


def _per_hypothesis(labels: int, hidden_dim: int) -> int:
    return labels + 8 * hidden_dim

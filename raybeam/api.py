"""What `import raybeam` offers. docs/python.md, models.md and extending.md describe it."""

from raybeam.calls import TrainedRun, load_corpus, sweep, train, trainable
from raybeam.console.compare import Comparison, compare
from raybeam.data.batching import Batch
from raybeam.data.corpus import Corpus
from raybeam.errors import InputError, RunError, StorageError
from raybeam.inference.model import Model, load_model
from raybeam.inference.predictor import Hypothesis
from raybeam.inference.stream import Stream
from raybeam.models.base import Sizes
from raybeam.models.huggingface import HuggingFaceScorer
from raybeam.search.beam import Neighbours, Nodes, take_parents
from raybeam.search.entry import SearchOutputs, decode, rollout, search_outputs
from raybeam.search.given import score_outputs
from raybeam.search.interfaces import Loss, Scorer, Strategy, Task, Transition
from raybeam.search.rollout import Rollout
from raybeam.search.verification import check_scorer, check_task
from raybeam.tasks.base import Prediction
from raybeam.tasks.edit_distance import EditDistance
from raybeam.tasks.tagging import Tagging

__all__ = [
    "Batch",
    "Comparison",
    "Corpus",
    "EditDistance",
    "HuggingFaceScorer",
    "Hypothesis",
    "InputError",
    "Loss",
    "Model",
    "Neighbours",
    "Nodes",
    "Prediction",
    "Rollout",
    "RunError",
    "Scorer",
    "SearchOutputs",
    "Sizes",
    "StorageError",
    "Strategy",
    "Stream",
    "Tagging",
    "Task",
    "TrainedRun",
    "Transition",
    "check_scorer",
    "check_task",
    "compare",
    "decode",
    "load_corpus",
    "load_model",
    "rollout",
    "score_outputs",
    "search_outputs",
    "sweep",
    "take_parents",
    "train",
    "trainable",
]

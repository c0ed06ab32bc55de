"""What `import raybeam` offers."""

from raybeam.errors import InputError
from raybeam.inference.model import Model, load_model
from raybeam.inference.predictor import Hypothesis
from raybeam.inference.stream import Stream

__all__ = ["Hypothesis", "InputError", "Model", "Stream", "load_model"]

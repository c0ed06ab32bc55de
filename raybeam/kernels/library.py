"""The core's C interface, as cpp/core.cpp defines it."""

from ctypes import POINTER, PyDLL, Structure, c_bool, c_char_p, c_double, c_float, c_int64, c_void_p
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor

from raybeam.kernels.build import BuildError, InstructionSet, build


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Matrix(Structure):
    _fields_ = _fields(c_void_p, "data") + _fields(c_int64, "rows columns stride")

    @classmethod
    def of(cls, tensor: Tensor | None) -> Self:
        """A view of a matrix, or of a vector as one row. The caller keeps the tensor alive."""
        if tensor is None:
            return cls()
        if not (tensor.dtype == torch.float32 and tensor.is_cpu and tensor.is_contiguous()):
            raise TypeError("The core takes contiguous float32 tensors on the CPU.")
        rows, columns = (1, *tensor.shape)[-2:]
        return cls(tensor.data_ptr(), rows, columns, columns)


class Parameter(Structure):
    _fields_ = _fields(c_char_p, "name") + _fields(Matrix, "value")


class Batch(Structure):
    _fields_ = (
        _fields(c_void_p, "words postags labels heads lengths")
        + _fields(c_void_p, "spellings kept spelling_keys dropout_keys")
        + _fields(c_int64, "sentences steps features trained_dim")
        + _fields(Matrix, "x")
        + _fields(c_float, "dropout")
        + _fields(c_bool, "training accumulating bfloat16 packed")
    )


class Search(Structure):
    _fields_ = (
        _fields(c_char_p, "task")
        + _fields(Matrix, "rules")
        + _fields(c_int64, "beam_size")
        + _fields(c_bool, "accumulate_scores log_softmax")
    )


class Training(Structure):
    _fields_ = _fields(c_char_p, "strategy loss") + _fields(c_bool, "update_always")


class Optimizer(Structure):
    _fields_ = (
        _fields(c_double, "lr clip_norm weight_decay beta1 beta2 eps row_rate")
        + _fields(c_int64, "step")
        + _fields(POINTER(c_void_p), "means squares")
    )


SIGNATURES: dict[str, list[Any]] = {  # each takes a core first, and returns nothing
    "destroy": [],
    "roll_out": [POINTER(Batch), POINTER(Search), POINTER(Training), POINTER(Matrix)],
    "n_best": [POINTER(Batch), POINTER(Search), POINTER(Matrix), c_void_p, c_int64],
    "start": [POINTER(Batch)],
    "score": [POINTER(Matrix)],
    "advance": [c_void_p, c_void_p, c_int64, c_int64, c_int64],
    "receive": [c_int64, POINTER(Matrix)],
    "backward": [],
    "add_gradients": [POINTER(c_void_p), POINTER(Matrix), c_float],
    "descend": [POINTER(Optimizer), c_double],
}


@cache
def load(instructions: InstructionSet) -> PyDLL:
    """Raises a BuildError where the core cannot be compiled or loaded."""
    try:
        library = PyDLL(str(build(instructions)))  # the functions release the GIL themselves
    except OSError as error:
        raise BuildError(f"{error}; delete that file to have it compiled again") from None
    library.raybeam_knows.argtypes, library.raybeam_knows.restype = [c_char_p, c_char_p], c_bool
    library.raybeam_create.argtypes = [POINTER(Parameter), c_int64, c_int64]
    library.raybeam_create.restype = c_void_p
    for name, arguments in SIGNATURES.items():
        function = getattr(library, f"raybeam_{name}")
        function.argtypes, function.restype = [c_void_p, *arguments], None
    return library

"""Refusing what cannot fit in memory before any of it is allocated, and saying what would fit."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from raybeam.config.ids import IMPLIED
from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.data.encoding import Dataset, Vocabulary
from raybeam.errors import InputError
from raybeam.models.pipeline import require_input_layer, sizes_of
from raybeam.runtime.host import Capacity, capacity
from raybeam.runtime.memory import (
    SHAPING_KEYS,
    decoding_bytes,
    encoder_bytes,
    training_bytes,
    training_sizes,
    vector_bytes,
    weight_bytes,
)

SIZE_KEYS = "beam_size", "hidden_dim", "word_dim", "pos_dim", "label_dim", "char_dim", "lookahead"
USUAL_WORDS = 100

Need = Callable[[Config, int], int]
"""The bytes that are needed with these keys, if the longest sentence has this many words."""


def check_training(runs: Sequence[Run], datasets: Mapping[str, Dataset], memory: Capacity) -> None:
    """Raise an InputError for the first run that cannot train on, or decode, some sentence."""
    for fingerprint, dataset in datasets.items():
        try:
            _check_on(dataset, [run for run in runs if run.data_fingerprint == fingerprint], memory)
        except InputError as error:
            raise InputError(f"On {dataset.name}, " * (len(datasets) > 1) + str(error)) from None


def _check_on(dataset: Dataset, runs: Iterable[Run], memory: Capacity) -> None:
    def need(split: str, config: Config, words: int) -> int:
        sizes = training_sizes(config, dataset)
        search = training_bytes if split == "train" else decoding_bytes
        return weight_bytes(config, dataset, memory.on_gpu) + search(config, sizes, words)

    deciding = *SHAPING_KEYS, "optimizer", "freeze_encoder", "beam_size"
    distinct = {tuple(getattr(run.config, key) for key in deciding): run for run in runs}
    for run in distinct.values():
        _check_pretrained(run, memory)
    for name, split in dataset.splits.items():
        longest, number = int(split.lengths.max()), int(split.lengths.argmax()) + 1
        sentence = f"Sentence {number:,} of the {name} split"
        for run in distinct.values():
            if problem := _problem(partial(need, name), run.config, longest, sentence, memory):
                raise InputError(f"{run.name} {problem}")


def _check_pretrained(run: Run, memory: Capacity) -> None:
    """Leave a tenth of the memory for the rest of the model."""
    require_input_layer(config := run.config)
    smaller = "Choose a smaller encoder" + ", or set freeze_encoder=true" * config.tunes_encoder
    for part, needed, advice in [
        ("encoder", encoder_bytes(config, memory.on_gpu), smaller),
        (
            "vectors",
            0 if memory.on_gpu else vector_bytes(config),
            "Keep only the file's first lines",
        ),
    ]:
        if needed > 0.9 * memory.size:
            raise InputError(
                f"{run.name} needs about {_gigabytes(needed)} of memory for its {part} alone, and "
                f"{memory.place} has {_gigabytes(memory.size)}. {advice}."
            )


def check_decoding(config: Config, vocabulary: Vocabulary, beam_size: int, words: int) -> None:
    """Raise an InputError if this machine cannot decode a sentence of so many words."""

    def need(config: Config, words: int) -> int:
        return decoding_bytes(config, sizes_of(config, vocabulary), words)

    config = config.model_copy(update={"beam_size": beam_size})
    if problem := _problem(need, config, words, "A sentence", capacity(), keys=["beam_size"]):
        raise InputError(f"Decoding {problem}")


def _problem(
    need: Need,
    config: Config,
    words: int,
    sentence: str,
    memory: Capacity,
    keys: Iterable[str] = SIZE_KEYS,
) -> str | None:
    """If the memory is too small, blame the size whose usual value would save the most."""
    if (needed := need(config, words)) <= memory.size:
        return None

    def need_with(key: str, value: int) -> int:
        if key == "words":
            return need(config, value)
        return need(config.model_copy(update={key: value}), words)

    def most(key: str) -> int:
        """Return the largest value that fits, rounded down to two digits, or else 0."""
        n = bisect_right(range(1, given[key]), memory.size, key=partial(need_with, key))
        return n - n % 10 ** max(len(str(n)) - 2, 0)

    given = {key: getattr(config, key) for key in keys} | {"words": words}
    usual = {key: IMPLIED[key] for key in keys} | {"words": USUAL_WORDS}
    key = min(given, key=lambda key: need_with(key, min(given[key], usual[key])))

    if key == "words":
        cause = f"{sentence} has {words:,} words."
        ways = [f"split the sentences of over {most(key):,} words"] if most(key) else []
        ways += [f"set beam_size to {k} or less"] if (k := most("beam_size")) else []
    else:
        cause = f"{key}={given[key]} is too large."
        ways = [f"set it to {most(key)} or less"] if most(key) else []
    advice = ", or ".join(ways or ["lower the sizes, or use a machine with more memory"])
    amounts = f"needs about {_gigabytes(needed)} of memory, and {memory.place} has"
    return f"{amounts} {_gigabytes(memory.size)}. {cause} {advice.capitalize()}."


def _gigabytes(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB"

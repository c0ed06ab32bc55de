"""`raybeam report`: the page, with what the best models' searches lose if their data is at hand."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from itertools import product
from pathlib import Path

from raybeam.assets.cache import cache_folder
from raybeam.data.corpus import Corpus
from raybeam.data.overlap import Seen
from raybeam.data.reading import DataRequest
from raybeam.data.sources import BUILT_IN, load_requested
from raybeam.data.splits import SPLIT_NAMES
from raybeam.errors import InputError, printable, warn
from raybeam.report.decoding import Decoding
from raybeam.report.page import write_report
from raybeam.store.folder import ResultsFolder
from raybeam.store.models.card import Card, read_model_files, seen_in
from raybeam.text import user_path

BEAM_SIZES = 1, 2, 4, 8  # besides the model's own, and twice that
SOURCE = re.compile(r"""(?: --|[( ](?=\w+=))(data|train|dev|test)[= ]('[^']*'|[^\s'"]+)""")
"""A path in a stored command, or in a stored call from Python."""


def report(location: str, sweep: str | None, sources: Sequence[str]) -> None:
    @cache
    def decode(run_id: str) -> Decoding | None:
        try:
            folder = ResultsFolder.open_existing(location)
            return _decoding(folder, sources, run_id) if find_spec("torch") else None
        except InputError as error:
            warn(f"The report leaves out what the search loses. {error}")
            return None

    print(printable(f"The report is written. Open {write_report(location, sweep, decode)}"))


def _decoding(folder: ResultsFolder, sources: Sequence[str], run_id: str) -> Decoding:
    card, files = read_model_files(folder.model(run_id))
    corpus = _corpus(card, seen_in(files) or Seen(), _requests(folder, card, sources))
    dev, k = corpus.splits["dev"], card.config.beam_size
    from raybeam.inference.diagnosis import Diagnosis  # only now, since torch is slow to load
    from raybeam.inference.predictor import Predictor

    try:
        predictor = Predictor.load(folder.model_location(run_id))
    except InputError as error:
        raise InputError(f"raybeam evaluate shows it: {error}") from None
    found = Diagnosis.of(predictor, dev)
    metrics = {
        n: (found if n == k else predictor.decoding(n).evaluate(dev)).measures.metrics
        for n in sorted({*BEAM_SIZES, k, 2 * k})
    }
    return Decoding(card.config.seed, k, [*found.described()], metrics, found.fell_out)


def _corpus(card: Card, seen: Seen, requests: Iterator[DataRequest]) -> Corpus:
    for request in requests:
        with suppress(InputError):
            corpus = seen.dividing(load_requested(request))
            if corpus.fingerprint() == card.data_fingerprint:
                return corpus
    raise InputError(f"The corpus {card.dataset!r} is not at hand, so give it with --data.")


def _requests(folder: ResultsFolder, card: Card, sources: Sequence[str]) -> Iterator[DataRequest]:
    """Yield where the run's corpus may be: as given, or as its commands named it. None is fetched.

    A command's relative paths are tried from here, and from beside the results folder.
    """
    yield from (DataRequest(source, card.reading) for source in sources)
    has_ewt = len([*cache_folder().glob("ud-ewt/*.conllu")]) == len(SPLIT_NAMES)
    if card.dataset == "toy" or (card.dataset in BUILT_IN and has_ewt):
        yield DataRequest(card.dataset, card.reading)
    asked = folder.read("sweeps")
    commands = asked.command[asked.data_fingerprint == card.data_fingerprint].unique()
    for command, base in product(commands, {Path.cwd(), Path(folder.storage.root).parent}):
        named = [(option, text.strip("'")) for option, text in SOURCE.findall(command)]
        for source in [_found(text, base) for option, text in named if option == "data"] or [None]:
            files = {option: _found(text, base, base / (source or "")) for option, text in named}
            if source or files.get("train"):
                yield DataRequest(source, card.reading, *map(files.get, SPLIT_NAMES))


def _found(name: str, *folders: Path) -> str | None:
    """Return a file or folder of that name, but no pipe or device, which reading might wait for."""
    with suppress(OSError):
        for path in (folder / user_path(name) for folder in folders):
            if path.is_dir() or path.is_file():
                return str(path)
    return None

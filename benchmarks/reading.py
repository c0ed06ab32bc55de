"""How the time and memory of reading grow with a file, in each format.

python -m benchmarks.reading [--data TREEBANK]
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.measuring import peak_megabytes
from benchmarks.writers import written
from raybeam.data.formats import read_sentences
from raybeam.data.reading import Reading
from raybeam.data.sources import load_corpus


def read(path: Path) -> tuple[float, float]:
    """Processor seconds, and the megabytes that reading adds to the peak."""
    before, started = peak_megabytes(), time.process_time()
    read_sentences(path, Reading())
    return time.process_time() - started, peak_megabytes() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="ud-ewt", help="a corpus in CoNLL-U")
    corpus = load_corpus(parser.parse_args().data)
    contents = {"conllu": corpus.files["train"][0].read_text()}
    contents |= {
        end: written(corpus.splits["train"], end) for end in ("tsv", "auto", "stagged", "jsonl")
    }
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as scratch, fresh:
        for suffix, content in contents.items():
            path, figures = Path(scratch, f"train.{suffix}"), []
            for copies in 1, 10:
                path.write_text(content * copies)
                figures.append(fresh.submit(read, path).result())
            (seconds, megabytes), (more_seconds, more_megabytes) = figures
            print(
                f"{suffix}: {seconds:.1f} to {more_seconds:.1f} s (×{more_seconds / seconds:.1f}), "
                f"{megabytes:.0f} to {more_megabytes:.0f} MB"
            )


if __name__ == "__main__":
    main()

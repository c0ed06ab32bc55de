"""Training runs in this process, without Ray."""

import platform
from collections.abc import Sequence

from raybeam.config.run import Run
from raybeam.runtime.self_check import check_gpus
from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import Row
from raybeam.sweeps.options import ComputeOptions
from raybeam.sweeps.progress import Progress
from raybeam.tasks.corpora import Datasets
from raybeam.training.run import Listener, train_and_record


def train_locally(
    runs: Sequence[Run],
    datasets: Datasets,
    folder: ResultsFolder,
    compute: ComputeOptions,
    progress: Progress,
) -> None:
    on_gpu = check_gpus()
    if compute.cuda_graphs and not on_gpu:
        progress.on_notice("No GPU is used, so --cuda-graphs does nothing.")
    progress.expect(runs)
    with progress.display():
        for run in runs:
            dataset = datasets[run.data_fingerprint]
            backend = compute.backend(run.config, on_gpu)
            listener = _Forwarder(run, f"{platform.node()} {'GPU' if on_gpu else 'CPU'}", progress)
            progress.on_end(run, train_and_record(run, dataset, folder, backend, listener))


class _Forwarder(Listener):
    def __init__(self, run: Run, place: str, progress: Progress) -> None:
        self.run, self.place, self.progress = run, place, progress

    def on_notice(self, text: str) -> None:
        self.progress.on_notice(text)

    def on_start(self, epochs_done: int) -> None:
        self.progress.on_start(self.run, self.place, epochs_done)

    def on_progress(self, share: float) -> None:
        self.progress.on_batch(self.run, share)

    def on_epoch(self, row: Row) -> None:
        self.progress.on_epoch(self.run, row)

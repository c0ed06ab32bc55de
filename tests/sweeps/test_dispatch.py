"""Assigning runs to trials, without Ray."""

import pytest

from raybeam.config.keys import Config
from raybeam.config.run import Run
from raybeam.errors import MachineError
from raybeam.stacking.loads import Division, Load
from raybeam.sweeps.dispatch import Dispatcher, Halted
from raybeam.training.events import Ended, Notice, Started
from raybeam.training.progress import Progress


class Recorder(Progress):
    def __init__(self):
        super().__init__()
        self.notices, self.errors = [], []

    def on(self, event):
        super().on(event)
        if isinstance(event, Notice):
            self.notices.append(event.text)
        if isinstance(event, Ended):
            self.errors.append(event.row["error"])


def test_a_lost_run_is_resumed_a_few_times_and_one_that_raised_is_not(results_folder):
    lost, raises = (Run(Config.resolve({"seed": seed}), "toy", "f") for seed in (0, 1))
    progress = Recorder()
    dispatcher = Dispatcher(
        Division([Load.of(lost), Load.of(raises)]), results_folder, progress, concurrency=1
    )
    for trial in "abcd":
        assert (dispatcher.assign(trial), dispatcher.assign("past the cap")) == (
            Load.of(lost),
            None,
        )
        dispatcher.on(trial, Started(lost, "here", 0))
        dispatcher.on_trial_error(trial, "ray.exceptions.OutOfMemoryError")
    assert dispatcher.assign("e") == Load.of(raises)
    dispatcher.on("e", Ended(raises, {"status": "failed", "error": "bad input"}))
    dispatcher.on_trial_error("e", "")
    assert (dispatcher.is_done(), len(progress.notices), progress.failed) == (True, 3, 2)
    assert progress.errors == [results_folder.read("runs").error.item(), "bad input"]
    assert "died 4 times. Its machine ran out of memory" in progress.errors[0]


def test_a_trial_that_dies_before_it_trains_costs_no_retry_but_has_a_limit(results_folder):
    lost, progress = Run(Config.resolve({}), "toy", "f"), Recorder()
    dispatcher = Dispatcher(Division([Load.of(lost)]), results_folder, progress, 1)
    for trial, starts in enumerate([True, False] * 3 + [False] * 6):
        assert dispatcher.assign(trial)
        if starts:
            dispatcher.on(trial, Started(lost, "here", 0))
        dispatcher.on_trial_error(trial, "")
    assert dispatcher.is_done()
    assert "died 12 times" in progress.errors[0]


def test_a_late_machine_with_a_bad_gpu_stops_the_sweep_and_fails_no_run(results_folder):
    run = Run(Config.resolve({}), "toy", "f")
    dispatcher = Dispatcher(Division([Load.of(run)]), results_folder, Progress(), concurrency=1)
    dispatcher.assign("a")
    with pytest.raises(MachineError, match="old driver"):
        dispatcher.on("a", Halted(MachineError("old driver")))
    assert results_folder.read("runs").empty

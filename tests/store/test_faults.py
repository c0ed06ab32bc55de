"""What a run and its folder go through, without Ray. test_sweep.py has the faults of processes."""

import errno
import itertools
import os
import threading

import pandas as pd
import pytest
from corpora import write_toy
from launches import assert_same_results, assert_tidy, epochs_seen, in_process, raiser, stamps
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from raybeam.store import leases
from raybeam.store.leases import hold_lease
from raybeam.store.storage import Storage

# At this rate the best epoch is not the last, so it has to come out of a checkpoint.
KEYS = "model=simplified hidden_dim=8 beam_size=2 batch_size=4 epochs=3 lr=0.05 final_lr=9"
KEYS += " recipe=fast"
TRAIN = f"train {KEYS} --data corpus"


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def beside_a_corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 0.05)
    write_toy(tmp_path / "corpus", sentences=12)


@pytest.fixture
def undisturbed(tmp_path):
    assert in_process(f"{TRAIN} --out undisturbed").exit_code == 0
    return tmp_path / "undisturbed"


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results"


@pytest.mark.integration
def test_a_kill_at_any_write_loses_nothing(undisturbed, tmp_path, monkeypatch):
    assert pd.read_parquet(undisturbed / "runs").best_epoch.item() < 3
    retry = Storage.retry

    for fatal in itertools.count():
        out, writes = tmp_path / str(fatal), itertools.count()

        def die_from_then_on(self, verb, name, operation, writes=writes, fatal=fatal):
            renewal = threading.current_thread() is not threading.main_thread()
            if verb != "read" and not renewal and next(writes) >= fatal:
                raise Killed
            return retry(self, verb, name, operation)

        with monkeypatch.context() as patch:
            patch.setattr(Storage, "retry", die_from_then_on)
            try:
                in_process(f"{TRAIN} --out {out}")
                break
            except Killed:
                seen = epochs_seen(out)
        with monkeypatch.context() as patch:
            patch.setattr(leases, "_is_running", lambda pid: False)
            assert in_process(f"{TRAIN} --out {out}").exit_code == 0

        assert seen <= epochs_seen(out)
        assert_same_results(out, undisturbed)
        assert_tidy(out)
        (weights,) = out.glob("models/*/model.safetensors")
        assert weights.read_bytes() == (undisturbed / weights.relative_to(out)).read_bytes()
        (curves,) = (out / "tensorboard").iterdir()
        events = EventAccumulator(str(curves)).Reload()
        assert [point.step for point in events.Scalars("accuracy/dev")] == [1, 2, 3]
        assert len(events.Scalars("best/dev_accuracy")) == 1
    assert fatal > 25


@pytest.mark.parametrize(
    ("damage", "files", "goes_on"),
    [
        (lambda content: content[: len(content) // 2], 1, True),
        (lambda content: content[:-5000] + bytes(99) + content[-4901:], 1, True),
        (lambda content: b"", 2, False),
    ],
    ids=["truncated", "zeroed in part", "both empty"],
)
def test_a_damaged_checkpoint_is_named(damage, files, goes_on, undisturbed, results, before_epoch):
    before_epoch[3] = raiser(KeyboardInterrupt)
    interrupted = in_process(TRAIN)
    assert (interrupted.exit_code, "same command" in interrupted.stderr) == (130, True)
    damaged = sorted(results.glob("checkpoints/*/*"))[-files:]
    for path in damaged:
        path.write_bytes(damage(path.read_bytes()))

    output = in_process(TRAIN).stdout
    assert all(f"{path} is damaged" in output for path in damaged)
    assert ("Resuming from the checkpoint of epoch 1" in output) == goes_on
    assert_same_results(results, undisturbed)


def test_a_run_out_of_memory_is_recorded_and_goes_on_next_time(undisturbed, results, before_epoch):
    before_epoch[2] = raiser(MemoryError("none left"))
    assert in_process(TRAIN).exit_code == 1
    assert "1/3 epochs done  MemoryError: none left" in in_process("status results").stdout
    assert "checkpoint of epoch 1" in in_process(TRAIN).stdout
    assert_same_results(results, undisturbed)


def test_a_full_disk(undisturbed, results, before_epoch, monkeypatch):
    with monkeypatch.context() as patch:
        full = raiser(OSError(errno.ENOSPC, ""))
        before_epoch[2] = lambda: patch.setattr(os, "fsync", full)
        result = in_process(TRAIN)
    assert result.exit_code == 1
    assert "epoch-000002.pt: No space left on device" in result.stderr
    assert [epoch for _, epoch, _ in epochs_seen(results)] == [1]
    assert in_process(TRAIN).exit_code == 0
    assert_same_results(results, undisturbed)
    assert_tidy(results)


def test_storage_that_is_gone_for_a_while(undisturbed, results, before_epoch, tmp_path):
    def unmount():
        results.rename(tmp_path / "away")
        results.mkdir()
        threading.Timer(0.5, (tmp_path / "away").replace, [results]).start()

    before_epoch[2] = unmount
    assert in_process(TRAIN).exit_code == 0
    assert_same_results(results, undisturbed)


def test_storage_that_stays_gone(results, before_epoch, tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "RETRY_SECONDS", 0.2)
    before_epoch[2] = lambda: results.rename(tmp_path / "away")
    result = in_process(TRAIN)
    assert (result.exit_code, "the folder is not there" in result.stderr) == (1, True)
    assert not results.exists()


def test_a_second_process_is_refused_only_the_same_runs(undisturbed, results, results_folder):
    with hold_lease(results_folder, pd.read_parquet(undisturbed / "runs").run_id):
        refused = in_process(TRAIN)
        assert (refused.exit_code, f"process ({os.getpid()} on" in refused.stderr) == (2, True)
        assert in_process(f"{TRAIN} seed=1").exit_code == 0
    assert pd.read_parquet(results / "runs").seed.tolist() == [1]


def test_changed_data_is_kept_apart(results, tmp_path):
    in_process(TRAIN)
    before = stamps(results)
    write_toy(tmp_path / "corpus", sentences=13)
    assert "The data in corpus has changed" in in_process(TRAIN).stdout
    assert before.items() <= stamps(results).items()
    assert pd.read_parquet(results / "runs").data_fingerprint.nunique() == 2
    assert "has changed" not in in_process(TRAIN).stdout

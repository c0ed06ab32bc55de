"""Leases, between processes that start together or fall silent."""

import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from launches import wait_for

from raybeam.errors import InputError, StorageError
from raybeam.store import leases
from raybeam.store.folder import ResultsFolder
from raybeam.store.leases import Lease, hold_lease
from raybeam.store.stops import read_stops


@pytest.fixture
def folder(results_folder, monkeypatch):
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 0.05)
    return results_folder


def test_of_processes_that_start_together_exactly_one_goes_on(folder):
    start, refused = threading.Barrier(4), []

    def try_to_lease(_):
        own = ResultsFolder.open(folder.storage.root)
        start.wait()
        try:
            with hold_lease(own, ["a"]):
                return wait_for(lambda: len(refused) == 3, seconds=10)
        except InputError:
            refused.append(own)

    for _ in range(5):
        refused.clear()
        with ThreadPoolExecutor(4) as threads:
            assert sum(map(bool, threads.map(try_to_lease, range(4)))) == 1


@pytest.mark.parametrize("clock_ahead", [-100, 3600])
def test_a_process_that_slept_is_replaced_and_writes_no_more(clock_ahead, folder, monkeypatch):
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0.3)
    process = {"launch": "asleep", "host": "laptop", "pid": 1, "pid_namespace": ""}
    lease = process | {"run_ids": ["a"], "renewed_at": time.time() + clock_ahead, "granted": True}
    folder.storage.write(".claims/asleep.json", json.dumps(lease).encode())
    its_storage = replace(folder.storage, required_file=".claims/asleep.json")
    its_storage.write("checkpoints/a/x", b"")
    with (
        hold_lease(folder, ["a"]),
        pytest.raises(StorageError, match="another process has taken over"),
    ):
        its_storage.write("checkpoints/a/x", b"")


def test_a_lease_keeps_the_fields_of_format_1_and_a_malformed_one_is_ignored(folder):
    folder.storage.write(".claims/empty.json", b"{}")
    with hold_lease(folder, ["a"]):
        written = json.loads(folder.storage.read(f".claims/{folder.storage.writer}.json"))
        assert [lease.run_ids for lease in leases.read_leases(folder.storage)] == [["a"]]
    assert " ".join(written) == "launch run_ids host pid pid_namespace renewed_at granted activity"


@pytest.mark.parametrize("clock_ahead", [-7200, -25, 25, 7200])
def test_a_live_process_keeps_its_runs_whatever_its_clock_says(clock_ahead, folder):
    lease = Lease(holder="far", run_ids=["a"], host="far away", pid=1, granted=True)
    done = threading.Event()

    def renew():
        lease.renewed_at = time.time() + clock_ahead
        folder.storage.write(".claims/far.json", lease.model_dump_json().encode())

    def keep_renewing():
        while not done.wait(0.05):
            renew()

    renew()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(keep_renewing)
        try:
            live, silent = leases.watch_leases(folder.storage)
            leases.delete_leftovers(folder.storage)
            with pytest.raises(InputError, match="on far away"), hold_lease(folder, ["a"]):
                pass
        finally:
            done.set()
    assert (len(live), silent, read_stops(folder.storage)) == (1, [], {})


def test_a_silent_lease_from_the_future_is_not_live_and_is_deleted_when_old(folder, monkeypatch):
    monkeypatch.setattr(leases, "SILENCE_SECONDS", 0.1)
    lease = Lease(holder="far", run_ids=["a"], host="far", pid=1, renewed_at=time.time() + 7200)
    folder.storage.write(".claims/far.json", lease.model_dump_json().encode())
    leases.delete_leftovers(folder.storage)
    assert leases.watch_leases(folder.storage) == ([], [lease])
    os.utime(folder.storage.path(".claims/far.json"), (0, time.time() - 4000))
    leases.delete_leftovers(folder.storage)
    assert not folder.storage.list(".claims")

"""Leases, between processes that start together or fall silent."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from launches import wait_for

from raybeam.errors import InputError, StorageError
from raybeam.store import leases
from raybeam.store.folder import ResultsFolder
from raybeam.store.leases import hold_lease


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

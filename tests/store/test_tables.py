"""The Parquet tables: their cache, and the layout that lets pandas read them from S3."""

import os
import time

import pyarrow as pa
import pyarrow.parquet as pq
from launches import wait_for

from raybeam.store.folder import ResultsFolder
from raybeam.store.schema import TABLES
from raybeam.store.tables import parquet
from raybeam.store.tables import table as stored


def test_the_cache_never_stands_in_for_a_file_that_has_changed(tmp_path, monkeypatch):
    folder = ResultsFolder.open(str(tmp_path))
    folder.create()
    monkeypatch.setattr(stored, "MIN_FILES_TO_CACHE", 3)
    runs = folder.table("runs")
    for run_id in "abc":
        runs.write(run_id, [{"run_id": run_id, "seed": 0}])
    folder.cache_tables()
    time.sleep(0.02)  # a file's time is as coarse as the system's tick
    runs.write("a", [{"run_id": "a", "seed": 1}])
    runs.write("d", [{"run_id": "d", "seed": 2}])
    (tmp_path / "runs/b.parquet").unlink()
    for _ in "whole", "damaged":
        assert folder.read("runs").set_index("run_id").seed.to_dict() == {"a": 1, "c": 0, "d": 2}
        os.truncate(tmp_path / ".digests/runs", 100)


def test_the_cache_is_kept_up_during_a_sweep_and_spares_reading(results_folder, monkeypatch):
    monkeypatch.setattr(stored, "MIN_FILES_TO_CACHE", 2)
    monkeypatch.setattr("raybeam.store.folder.CACHE_SECONDS", 0.01)
    with results_folder.keeping_tables_cached():
        for run_id in "ab":
            results_folder.table("runs").write(run_id, [{"run_id": run_id}])
        wait_for(lambda: results_folder.storage.read(".digests/runs"), seconds=10)
    read_files, opened = stored.StoredTable._read_files, []
    monkeypatch.setattr(
        stored.StoredTable,
        "_read_files",
        lambda t, files: opened.extend(files) or read_files(t, files),
    )
    assert results_folder.read("runs").run_id.tolist() == ["a", "b"]
    assert opened == ["0-schema.parquet"]


def test_an_older_size_and_footer_still_read_a_file_that_has_grown():
    """This is what pandas sees on S3 if the file is replaced between its requests."""
    other_tasks = "dev_f1", "dev_uas"  # a run has at most one metric beside its accuracy
    schema, epochs = pa.schema(f for f in TABLES["epochs"] if f.name not in other_tasks), 100
    rows = [dict.fromkeys(schema.names, n) | {"run_id": 16 * "a"} for n in range(epochs)]
    old, new = (
        pa.py_buffer(parquet.fixed_size_parquet(pa.Table.from_pylist(rows[:n], schema), epochs))
        for n in (3, epochs)
    )
    assert old.size == new.size
    assert pq.ParquetFile(new, metadata=pq.read_metadata(old)).read().to_pylist() == rows[:3]
    assert pq.read_table(new).to_pylist() == rows
    assert pq.read_metadata(new).serialized_size + 8 <= 64 * 1024, "the footer takes one request"

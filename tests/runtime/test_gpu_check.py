"""The check of a GPU before training. The faults are imitated, with torch's own messages."""

import platform

import pytest
import torch
from launches import in_process, raiser

from raybeam.errors import InputError
from raybeam.runtime import self_check
from raybeam.runtime.self_check import GPU_TOLERANCE, check_gpus, gradient_error

V100, L4, B200 = ("Tesla V100", (7, 0)), ("NVIDIA L4", (8, 9)), ("NVIDIA B200", (10, 0))
BUILDS = {
    "13.0": ["sm_75", "sm_80", "sm_90a", "sm_100", "sm_120", "compute_120"],
    "12.6": ["sm_50", "sm_70", "sm_90"],
}
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update it."
NO_CODE = "CUDA error: no kernel image is available for execution on the device\nSearch for it."
CUDNN = "cuDNN error: CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED"


@pytest.fixture
def imitate(monkeypatch):
    """Return the numbers of the GPUs that get a batch."""

    def imitate(gpus, outcome=0.0, cuda="13.0"):
        def error(device):
            tested.append(device.index)
            if isinstance(outcome, str):
                raise RuntimeError(outcome)
            return outcome

        tested = []
        monkeypatch.setattr(self_check, "gradient_error", error)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda i: gpus[i][0])
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda i: gpus[i][1])
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: BUILDS[cuda])
        return tested

    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    check_gpus.cache_clear()
    yield imitate
    check_gpus.cache_clear()


def test_each_kind_that_will_be_used_is_tested_once(imitate):
    tested = imitate([B200, L4, L4, V100])
    assert check_gpus(3)
    assert check_gpus(3)
    assert tested == [2, 0]


def test_no_gpu_is_no_fault(imitate):
    imitate([])
    assert not check_gpus()


def test_a_full_gpu_is_left_for_the_runs_to_report(imitate):
    imitate([L4], "CUDA error: out of memory")
    assert check_gpus()


@pytest.mark.parametrize(
    ("gpu", "cuda", "outcome", "expected"),
    [
        (
            V100,
            "13.0",
            NO_CODE,
            r"V100 .* no kernel image.*device\.\n.* 7\.0\..*/whl/cu126\n",
        ),
        (B200, "12.6", NO_CODE, r"capability 10\.0\. Install one for a newer CUDA"),
        (L4, "13.0", 0.9, "differs from the CPU's by 90%.\nCheck the GPU"),
        (L4, "13.0", float("nan"), "differs from the CPU's"),
    ],
)
def test_a_fault_is_named_with_its_cure(gpu, cuda, outcome, expected, imitate):
    imitate([gpu], outcome, cuda)
    with pytest.raises(InputError, match=expected):
        check_gpus()


@pytest.mark.parametrize(
    ("cuda", "cure"), [("13.0", r"580\. .*/whl/cu126\n"), ("12.6", r"525\. Update the driver\.\n")]
)
def test_an_old_driver_is_not_taken_for_no_gpu(cuda, cure, imitate, monkeypatch):
    imitate([L4], cuda=cuda)
    monkeypatch.setattr(torch.cuda, "get_device_capability", raiser(RuntimeError(OLD_DRIVER)))
    with pytest.raises(InputError, match=rf"version 12040\)\.\n.*needs driver {cure}"):
        check_gpus()


def test_the_folder_that_hides_torchs_libraries_is_named(imitate, tmp_path, monkeypatch):
    imitate([L4], CUDNN)
    (tmp_path / "cuda").mkdir()
    (tmp_path / "cuda/libcudnn_ops.so.9").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", f":{tmp_path}/absent:{tmp_path}:{tmp_path}/cuda")
    with pytest.raises(InputError, match=f"LD_LIBRARY_PATH has {tmp_path}/cuda, .*unset"):
        check_gpus()


def test_train_stops_with_the_cure_and_records_no_run(imitate, tmp_path):
    imitate([V100], NO_CODE)
    result = in_process(f"train model=simplified --plain --out {tmp_path}")
    assert result.exit_code == 2
    assert result.stderr.count(f"failed on the Tesla V100 of {platform.node()}") == 1
    assert {file.name for file in tmp_path.glob("runs/*")} <= {"0-schema.parquet"}


def test_the_batch_is_the_same_on_both_sides_and_shows_a_wrong_lstm(monkeypatch):
    cpu, before, calls = torch.device("cpu"), torch.get_rng_state(), []
    assert gradient_error(cpu) == 0
    assert torch.equal(torch.get_rng_state(), before)

    def zeros_the_second_time(self, x, forward=torch.nn.LSTM.forward):
        calls.append(self)
        return forward(self, x * (len(calls) <= 2))

    monkeypatch.setattr(torch.nn.LSTM, "forward", zeros_the_second_time)
    assert gradient_error(cpu) > GPU_TOLERANCE


@pytest.mark.gpu
def test_this_machines_gpus_pass():
    assert check_gpus(torch.cuda.device_count())

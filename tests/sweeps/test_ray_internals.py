"""Ray's private parts are where raybeam/sweeps/ray/internals.py expects them.

If one of these fails after an upgrade of Ray, update that module. None of them starts Ray.
"""

import inspect
import re
import signal
from pathlib import Path

import pytest

import raybeam
from raybeam.sweeps.ray import internals as ray_internals


def callers(ray, call):
    """The files of ray/_private that contain this call."""
    files = Path(ray.__file__).parent.glob("_private/*.py")
    return sorted(file.name for file in files if call in file.read_text())


def test_the_api_server_is_started_only_through_the_method_that_we_replace(ray):
    node = ray._private.node.Node
    problem = "Ray now starts its API server elsewhere, and it would contact cloud metadata"
    assert callers(ray, ".start_api_server(") == ["node.py"], problem
    assert inspect.getsource(node).count("services.start_api_server(") == 1, problem
    assert "services.start_api_server(" in inspect.getsource(node.start_api_server), problem
    original = node.start_api_server
    with ray_internals.loopback_without_api_server():
        assert node.start_api_server is not original


def test_ray_stays_on_loopback_however_it_was_imported(ray, monkeypatch):
    constants = ray._private.ray_constants
    assert constants.ENABLE_RAY_CLUSTERS_ENV_VAR in ray_internals.LOOPBACK
    assert "services.py" in callers(ray, "ENABLE_RAY_CLUSTER"), "it no longer chooses the address"
    monkeypatch.setattr(constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(ray._private.services, "node_ip_address_from_perspective", None)
    with ray_internals.loopback_without_api_server():
        assert ray.util.get_node_ip_address() in ("127.0.0.1", "::1")
    assert constants.ENABLE_RAY_CLUSTER


def test_the_sigterm_handler_is_set_through_the_function_that_we_replace(ray):
    found = callers(ray, "utils.set_sigterm_handler(")
    assert found == ["node.py", "worker.py"], "Ray now sets its SIGTERM handler elsewhere"
    before = signal.getsignal(signal.SIGTERM)
    with ray_internals.without_sigterm_handlers():
        ray._private.utils.set_sigterm_handler(print)
    assert signal.getsignal(signal.SIGTERM) is before


@pytest.mark.parametrize("flag", ["--autoscaling-config=", "--gcs-address=", "--logs-dir="])
def test_the_monitors_command_line_names_the_cluster_file(flag, ray):
    source = inspect.getsource(ray._private.services.start_monitor)
    assert flag in source, "the autoscaler's monitor has other flags now"


def test_the_autoscaler_logs_its_failures_in_the_words_that_we_look_for(ray):
    folder = Path(ray.__file__).parent / "autoscaler/v2/instance_manager"
    source = "".join(file.read_text() for file in folder.rglob("*.py"))
    messages = [re.sub("{.*?}", "1", text) for text in re.findall('"(.*?)"', source)]
    assert list(filter(ray_internals.AUTOSCALER_FAILURE.match, sorted(messages))) == [
        "Failed to launch 1 nodes of type 1: 1",
        "Ray installation failed on instance 1: 1",
    ]
    assert ray._private.ray_constants.MONITOR_LOG_FILE_NAME == "monitor.log"


def test_no_other_module_uses_them():
    files = Path(raybeam.__file__).parent.rglob("*.py")
    users = [file.name for file in files if re.search(r"\bray[\w.]*\._[a-z]", file.read_text())]
    assert users == ["internals.py"]

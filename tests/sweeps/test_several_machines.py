"""The cluster files, and a sweep on several machines. `make rehearsal` runs the real `ray up`."""

import json
import shutil
import tomllib
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from launches import (
    assert_same_results,
    assert_tidy,
    epochs_seen,
    finish,
    in_process,
    kill,
    launch,
    named,
    train_undisturbed,
    wait_for,
)
from psutil import Process
from pyarrow.fs import LocalFileSystem

from benchmarks.simulated_cluster import simulated_cluster
from raybeam.errors import InputError
from raybeam.store.leases import read_leases
from raybeam.store.storage import Storage
from raybeam.sweeps.placement import Placement
from raybeam.sweeps.ray.cluster import Cluster
from raybeam.sweeps.ray.connection import connect

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def head():
    with simulated_cluster() as head:
        yield head


def prepared(name):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((CHECKOUT / name).read_bytes()))
    validate_config(config)
    return config


@pytest.mark.parametrize("name", ["cluster.yaml", "clusters/own-machines.yaml"])
def test_a_cluster_file_installs_this_checkout_and_opens_nothing(name, ray):
    config = prepared(name)
    assert config["auth_mode"] == "token"
    assert "security_group" not in config["provider"]
    mounted = set(config["file_mounts"].values())
    assert all((CHECKOUT / source).exists() for source in mounted)

    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert {*wheel["only-include"], project["project"]["readme"], "inputs"} <= mounted
    assert "ray[tune]==2.61.0" in project["project"]["dependencies"]
    commands = " ".join(c for key in config if key.endswith("_commands") for c in config[key])
    assert "make -C ~/raybeam install" in commands
    assert not any(word in commands for word in ("ray-wheels", "pip install", "0.0.0.0"))


@pytest.mark.integration
def test_the_aws_file_against_ec2s_own_description(ray):
    """Ray's schema lets misspelt keys and instance types pass."""
    import botocore.session
    from botocore.validate import validate_parameters

    config, schema = prepared("cluster.yaml"), files("ray.autoscaler") / "ray-schema.json"
    provider = json.loads(schema.read_bytes())["properties"]["provider"]
    assert config["provider"].keys() <= provider["properties"].keys()
    assert config["provider"]["cache_stopped_nodes"] is False

    access = yaml.safe_load((CHECKOUT / "clusters/aws-access.yaml").read_bytes())["Resources"]
    profiles = {resource["Properties"].get("InstanceProfileName") for resource in access.values()}
    ec2 = botocore.session.get_session().get_service_model("ec2")
    request = ec2.operation_model("RunInstances").input_shape
    types = config["available_node_types"]
    for node in types.values():
        asked = node["node_config"]
        validate_parameters(asked | {"MinCount": 1, "MaxCount": 1}, request)
        assert asked["InstanceType"] in request.members["InstanceType"].enum
        assert asked["IamInstanceProfile"]["Name"] in profiles
    assert types["head"]["resources"] == {"CPU": 0}
    assert "InstanceMarketOptions" not in types["head"]["node_config"]
    assert types["gpu"]["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert (types["gpu"]["min_workers"], types["gpu"]["max_workers"]) == (0, config["max_workers"])


@pytest.mark.slow
def test_a_sweep_outlives_a_trial_and_a_node_and_uses_one_that_joins(head, tmp_path):
    """Its loss is a user's, whose file the node that joins cannot find."""
    own = Path(shutil.copy(CHECKOUT / "tests/fixtures/format1/own.py", tmp_path))
    keys = f"strategy=continue loss={own}:scaled beam_size=2 epochs=8 hidden_dim=8 seed=0,1"
    arguments = f"quickstart {keys}"
    undisturbed = train_undisturbed(arguments, tmp_path / "undisturbed")
    sweep, results = f"sweep {arguments} --address {head.address}", tmp_path / "results"

    def places():
        leases = read_leases(Storage.at(str(results)))
        return [place.split()[-1] for lease in leases for place in lease.activity.places.values()]

    first = head.add_node(cores=4, gpus=1)
    with launch(f"{sweep} --gpus-per-trial 0.5", tmp_path) as driver:
        wait_for(lambda: places() == ["100", "100"] and epochs_seen(results))
        assert "Running:" in in_process(f"status {results}").stdout
        raylet = Process(first.all_processes["raylet"][0].process.pid)
        kill(named("ray::ImplicitFunc", raylet.children(recursive=True))[:1])
        head.kill(first)
        seen = epochs_seen(results)
        own.unlink()
        head.add_node(cores=2, gpus=1)
        result = finish(driver)

    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("GPU 100 after") == 2
    assert "torch cannot use the GPUs" in result.stdout
    assert seen < epochs_seen(results)
    assert_same_results(results, undisturbed)
    assert_tidy(results)


@pytest.mark.integration
def test_a_folder_that_the_workers_do_not_share_is_refused(head, tmp_path, monkeypatch):
    from raybeam.sweeps.ray import preflight

    head.add_node(cores=1, gpus=0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(preflight, "SHARED_FOLDER_SECONDS", 0)
    root = "/proc/self/cwd/out"  # a different folder for each process
    private = Storage(LocalFileSystem(), root, required_file=".staging")
    (tmp_path / "out/.staging").mkdir(parents=True)
    with connect(Placement(head.address)), pytest.raises(InputError, match="all machines share"):
        preflight.check_machines(Cluster.from_ray().workers(0)[-1:], private, False, print)

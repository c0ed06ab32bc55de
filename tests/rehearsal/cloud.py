"""A stand-in for EC2, whose instances are the rehearsal's hosts. It is a node provider for Ray."""

import json
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from ray.autoscaler.node_launch_exception import NodeLaunchException
from ray.autoscaler.node_provider import NodeProvider

from rehearsal.hosts import ADDRESSES

NO_QUOTA = "MaxSpotInstanceCountExceeded"


class Cloud(NodeProvider):
    """The laptop and the head share its state, which is a file. A host is launched only once."""

    @contextmanager
    def instances(self):
        path = Path(self.provider_config["state"])
        with FileLock(f"{path}.lock"):
            instances = json.loads(path.read_text()) if path.exists() else {}
            yield instances
            path.write_text(json.dumps(instances))

    def offer(self, host):
        with self.instances() as instances:
            instances[host] = {"state": "offered", "tags": {}}

    def create_node(self, node_config, tags, count):
        with self.instances() as instances:
            offered = [each for each in instances.values() if each["state"] == "offered"]
            if not offered:
                raise NodeLaunchException(NO_QUOTA, "Max spot instance count exceeded", None)
            for instance in offered[:count]:
                instance.update(state="running", tags=tags)

    def terminate_node(self, node_id):
        with self.instances() as instances:
            instances[node_id]["state"] = "terminated"

    def non_terminated_nodes(self, tag_filters):
        with self.instances() as instances:
            running = {host: i["tags"] for host, i in instances.items() if i["state"] == "running"}
        return [host for host, tags in running.items() if tag_filters.items() <= tags.items()]

    def is_running(self, node_id):
        return node_id in self.non_terminated_nodes({})

    def is_terminated(self, node_id):
        return not self.is_running(node_id)

    def node_tags(self, node_id):
        with self.instances() as instances:
            return instances[node_id]["tags"]

    def set_node_tags(self, node_id, tags):
        with self.instances() as instances:
            instances[node_id]["tags"] |= tags

    def internal_ip(self, node_id):
        return ADDRESSES[node_id]

    external_ip = internal_ip

"""A real S3 server, SeaweedFS, on the loopback interface."""

import json
import socket
import subprocess
from contextlib import ExitStack, suppress

from launches import wait_for
from pyarrow.fs import S3FileSystem

BUCKET, KEY, SECRET = "bucket", "test-key", "test-secret"
SERVICES = "master", "volume", "filer", "s3"


class Seaweed:
    def __init__(self, folder):
        keys = [{"accessKey": KEY, "secretKey": SECRET}]
        identity = {"name": "test", "credentials": keys, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = [f"-{service}.port{kind}" for service in SERVICES for kind in ("", ".grpc")]
        ports = dict(zip(flags, free_ports(len(flags)), strict=True))
        self.port, self._folder = ports["-s3.port"], folder
        self._command = [
            *("weed", "server", "-s3", "-ip=127.0.0.1", "-dir=.", "-s3.config=s3.json"),
            *("-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"),
            *("-master.volumeSizeLimitMB=1024", "-volume.max=64", "-volume.minFreeSpace=100MiB"),
            *(f"{flag}={port}" for flag, port in ports.items()),
        ]
        self.environment = {  # with which no client turns to AWS or its metadata address
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self):
        """`environment` must be in force."""
        silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self._command, cwd=self._folder, **silent)
        wait_for(self._takes_a_file)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _takes_a_file(self):
        endpoint = self.environment["AWS_ENDPOINT_URL"]
        s3 = S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True)
        with suppress(OSError):
            s3.create_dir(BUCKET)
            with s3.open_output_stream(f"{BUCKET}/ready") as file:
                file.write(bytes(10_000))
            return True


def free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]

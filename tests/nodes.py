"""Machines for cluster tests: namespaces with their own network, processes and scratch disk.

The head has a bridge that the others plug into. No node has a route to anywhere else.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from servers import S3_KEYS, minio, wait_until
from textmill.flows.telemetry import NO_ANALYTICS

HEAD = "10.77.0.1"
PREFECT = "http://127.0.0.1:4200/api"
NAMESPACES = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
# Ray takes a minute to give up on a silent node. These make it a quarter of that.
QUICK_HEALTH_CHECKS = {
    "RAY_health_check_timeout_ms": "4000",
    "RAY_health_check_failure_threshold": "3",
}


class Node:
    def __init__(self, address, launcher, scratch):
        self.address = address
        self.scratch = scratch
        self._holder = psutil.Popen([*launcher, *NAMESPACES, "sleep", "infinity"])
        [self._init] = wait_until(self._holder.children, self._holder)
        wait_until(lambda: self._init.name() == "sleep", self._holder)
        self.pid = self._init.pid
        self.run("mount", "-t", "tmpfs", "none", scratch)
        self.run("sh", "-c", "ip link set lo up && echo {} > ~/ray_bootstrap_config.yaml")

    def entering(self, *spaces):
        return ["nsenter", f"--target={self.pid}", "--user", "--preserve-credentials", *spaces]

    def start(self, *command, **options):
        ours = ("PREFECT", "RAY", "GLOO", "AWS", "TEXTMILL", "XDG")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
        environment |= S3_KEYS | QUICK_HEALTH_CHECKS | NO_ANALYTICS
        environment |= dict.fromkeys(("HOME", "TMPDIR"), self.scratch)
        environment |= {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "AWS_ENDPOINT_URL": f"http://{HEAD}:9000",
            "AWS_EC2_METADATA_DISABLED": "true",
            "PREFECT_API_URL": PREFECT,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": "a" * 64,
        }
        inside = [*self.entering("--net", "--pid", "--mount"), *map(str, command)]
        return subprocess.Popen(inside, env=environment, text=True, **options)

    def run(self, *command):
        with self.start(*command, stdout=subprocess.PIPE) as process:
            printed = process.stdout.read()
        assert process.returncode == 0, printed
        return printed

    def running(self, title):
        """This node's processes whose command line starts with `title`."""
        namespace = Path(f"/proc/{self.pid}/ns/pid").readlink()
        processes = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                is_on_node = Path(f"/proc/{process.pid}/ns/pid").readlink() == namespace
                if is_on_node and "".join(process.cmdline()).startswith(title):
                    processes.append(process)
        return processes

    def end(self):
        with suppress(psutil.Error):
            self._init.kill()
        self._holder.wait()


class Cluster:
    """A head with Prefect and an S3 bucket `mill`, and one worker node. Each has one CPU."""

    def __init__(self):
        tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
        if not tools or subprocess.call(["unshare", "--map-root-user", *NAMESPACES, "true"]):
            pytest.skip("this needs Linux's namespaces, and ip")
        self._scratch = tempfile.mkdtemp(dir="/tmp")  # short, for Ray's sockets
        self._store = minio(self._scratch, f"{HEAD}:9000")
        self.head = Node(HEAD, ["unshare", "--map-root-user"], self._scratch)
        self.worker = None
        self._nodes = [self.head]

    def boot(self):
        bridge = f"ip link add name hub type bridge && ip address add {HEAD}/24 dev hub"
        self.head.run("sh", "-c", f"{bridge} && ip link set hub up && mkdir -p ~/data/mill")
        self.head.start(*self._store, stdout=subprocess.DEVNULL)
        server = self.head.start(
            "prefect", "server", "start", "--no-ui", "--no-services", stdout=subprocess.DEVNULL
        )
        self._start_ray(self.head, "--head", "--port=6379")
        ask = f"import urllib.request as r; r.urlopen('{PREFECT}/health')"
        wait_until(
            lambda: not self.head.start("python", "-c", ask, stderr=subprocess.DEVNULL).wait(),
            server,
        )

    def add_worker(self):
        number = len(self._nodes) + 1
        node = Node(f"10.77.0.{number}", [*self.head.entering(), "unshare"], self._scratch)
        self._nodes.append(node)
        cable = (
            f"ip link add name to{number} master hub up type veth peer name eth0 netns {node.pid}"
        )
        subprocess.run([*self.head.entering("--net"), *cable.split()], check=True)
        node.run("sh", "-c", f"ip address add {node.address}/24 dev eth0 && ip link set eth0 up")
        self._start_ray(node, f"--address={HEAD}:6379")
        self.worker = node

    def lose_worker(self):
        """As in a power cut: it does not even close its connections."""
        self.worker.run("ip", "link", "set", "eth0", "down")
        self.worker.end()
        self.worker = None

    def close(self):
        for node in reversed(self._nodes):
            node.end()
        shutil.rmtree(self._scratch)

    def _start_ray(self, node, *options):
        sizes = ["--num-cpus=1", "--object-store-memory=100000000", "--disable-usage-stats"]
        command = ["ray", "start", *options, *sizes, f"--node-ip-address={node.address}"]
        assert node.start(*command).wait() == 0

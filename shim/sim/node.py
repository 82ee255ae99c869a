"""A two-zone node: its managers, its kubelet, its files and its API server, kept in step."""

import random
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from shim.api import v1_pb2 as v1
from shim.sim import render
from shim.sim.apiserver import ApiServer
from shim.sim.kubelet import Kubelet
from shim.sim.managers import ZONE_MEMORY, Managers, Pod

NAME = "sim-node"


class Node:
    kubelet_type = Kubelet

    def __init__(self, directory: Path, managers: Managers) -> None:
        self.directory = directory
        self.root = directory / "kubelet"
        self.managers = managers
        self.listed: dict[tuple[str, str], Pod] = {}
        self.lists_terminated = True
        self.lists_sidecars = True
        self.as_object = partial(render.pod_object, node=NAME)
        self.api = ApiServer()
        self.api.nodes[NAME] = {
            "metadata": {"name": NAME},
            "status": {
                "capacity": {"memory": "5Gi"},
                "allocatable": render.node_allocatable(managers),
                "nodeInfo": {"kubeletVersion": "v1.31.4"},
            },
        }
        self.kubelet = self.kubelet_type(
            self.root / "pod-resources/kubelet.sock",
            listing=self.listing,
            allocatable=render.allocatable(managers).SerializeToString(),
        )

    @property
    def flags(self) -> dict[str, str]:
        """What a command needs to find this node, by the names of its settings."""
        return {
            "node_name": NAME,
            "kubeconfig": str(self.directory / "kubeconfig"),
            "kubelet_socket": str(self.kubelet.socket),
            "listen": str(self.directory / "shim/kubelet.sock"),
            "sysfs": str(self.directory / "sys"),
        }

    def bind(self, pod: Pod) -> Pod:
        """Only the API server has the pod, until the kubelet admits or rejects it."""
        self.api.put(self.as_object(pod) | {"status": {"phase": "Pending"}})
        return pod

    def admit(self, pod: Pod, *, reuse: bool = True) -> Pod:
        self.managers.admit(pod, reuse=reuse)
        self.listed[pod.namespace, pod.name] = pod
        return self._publish(pod)

    def start(self, pod: Pod) -> Pod:
        self.managers.start(pod)
        return self._publish(pod)

    def run(self, pod: Pod, *, reuse: bool = True) -> Pod:
        return self.start(self.admit(pod, reuse=reuse))

    def reject(self, pod: Pod, reason: str) -> Pod:
        pod.phase, pod.rejection = "Failed", reason
        self.listed[pod.namespace, pod.name] = pod
        self.api.put(self.as_object(pod))
        return pod

    def finish(self, pod: Pod, phase: str = "Succeeded") -> Pod:
        pod.phase, pod.finished_at = phase, datetime.now(UTC).isoformat()
        return self._publish(pod)

    def delete(self, pod: Pod) -> None:
        pod.phase = pod.phase if pod.ended else "Failed"
        del self.listed[pod.namespace, pod.name]
        self.api.delete(pod.namespace, pod.name)

    def listing(self) -> bytes:
        pods = [pod for pod in self.listed.values() if self.lists_terminated or not pod.ended]
        random.shuffle(pods)
        entries = [render.entry(pod, sidecars=self.lists_sidecars) for pod in pods]
        return v1.ListPodResourcesResponse(pod_resources=entries).SerializeToString()

    def write_checkpoints(self) -> None:
        """Each manager writes its own file, and only when it has something new to save."""
        for name, content in render.checkpoints(self.managers).items():
            if not _has_content(self.root / name, content):
                _replace(self.root / name, content)

    def _publish(self, pod: Pod) -> Pod:
        self.write_checkpoints()
        self.api.put(self.as_object(pod))
        return pod


@asynccontextmanager
async def simulate(
    managers: Managers | None = None, kind: type[Node] = Node
) -> AsyncIterator[Node]:
    # A socket's path has to be short, and TMPDIR need not be.
    parent = None if len(tempfile.gettempdir()) < 40 else "/tmp"
    with tempfile.TemporaryDirectory(prefix="shim-", dir=parent) as directory:
        node = kind(Path(directory), managers or Managers())
        for zone, cpus in node.managers.cpus.items():
            cpulist = node.directory / f"sys/devices/system/node/node{zone}/cpulist"
            _replace(cpulist, f"{cpus[0]}-{cpus[-1]}\n".encode())
            distances = " ".join("10" if other == zone else "21" for other in node.managers.cpus)
            _replace(cpulist.with_name("distance"), f"{distances}\n".encode())
            meminfo = f"Node {zone} MemTotal: {ZONE_MEMORY // 1024} kB\n"
            _replace(cpulist.with_name("meminfo"), meminfo.encode())
            _replace(cpulist.parent / "hugepages/hugepages-2048kB/nr_hugepages", b"64\n")
            for cpu in cpus:
                topology = node.directory / f"sys/devices/system/cpu/cpu{cpu}/topology"
                _replace(topology / "thread_siblings_list", f"{cpu & ~1}-{cpu | 1}\n".encode())
                _replace(topology / "core_siblings_list", cpulist.read_bytes())
        node.write_checkpoints()
        try:
            await node.api.start()
            await node.kubelet.start()
            _replace(node.directory / "kubeconfig", node.api.kubeconfig().encode())
            yield node
        finally:
            await node.kubelet.stop()
            await node.api.stop()


def _has_content(path: Path, content: bytes) -> bool:
    is_alike = path.is_file() and path.lstat().st_size == len(content)
    return is_alike and path.read_bytes() == content


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}")
    temporary.write_bytes(content)
    temporary.replace(path)

"""The commands for a workstation, on many nodes and on a large one."""

import json
import tempfile
from pathlib import Path

from shim.api import v1_pb2 as v1
from tests.bench import rig
from tests.cluster import simulate_cluster, tar_of
from tests.harness import COMMAND, arguments, command


def _manifest(path, **limits):
    spec = {"containers": [{"name": "app", "resources": {"limits": limits}}]}
    path.write_text(json.dumps({"kind": "Pod", "spec": spec}))
    return path


async def many_nodes():
    async with rig.full_node(110) as node:
        await command("snapshot", node.directory / "saved", *arguments(node.flags))
        tar, kubeconfig = tar_of(node.directory / "saved"), node.directory / "cluster"
        manifest = _manifest(node.directory / "pod.json", cpu=100, memory="1Gi")
        fit = ("fit", "-f", manifest, "--topology-policy=single-numa-node")
        for count in (125, 500):
            async with simulate_cluster(kubeconfig) as cluster:
                for number in range(count):
                    cluster.add(f"node-{number}", tar)
                for words in (("zones",), ("doctor",), fit):
                    flags = ("--all-nodes", "--kubeconfig", kubeconfig)
                    status, mib, seconds = await rig.run_measured(*COMMAND, *words, *flags)
                    print(
                        f"{words[0]:6} on {count} nodes of 110 pods:",
                        f"exit {status}, {seconds:.1f} s, {mib:.0f} MiB",
                    )


async def fit_on_34_zones():
    """Each zone has 4 CPUs, 4Gi and a GPU, and a pod that takes some of each."""
    where = [{"nodes": [{"ID": zone}]} for zone in range(34)]

    def held(zone, cpus, size, gpus):
        return {
            "cpu_ids": range(4 * zone, 4 * zone + cpus),
            "memory": [{"memory_type": "memory", "size": size, "topology": where[zone]}]
            * bool(size),
            "devices": [
                {"resource_name": "a.io/gpu", "device_ids": [str(zone)], "topology": where[zone]}
            ]
            * gpus,
        }

    allocatable, reply = v1.AllocatableResourcesResponse(), v1.ListPodResourcesResponse()
    for zone in range(34):
        allocatable.MergeFrom(v1.AllocatableResourcesResponse(**held(zone, 4, 2**32 - zone, 1)))
        share = held(zone, 1 + zone % 3, 2**30 * (zone % 2), zone % 4 == 0)
        reply.pod_resources.add(name=f"p{zone}", namespace="x", containers=[share])
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "allocatable.pb").write_bytes(allocatable.SerializeToString())
        (directory / "list.pb").write_bytes(reply.SerializeToString())
        (directory / "topology.json").write_text(
            json.dumps({z: f"{4 * z}-{4 * z + 3}" for z in range(34)})
        )
        for policy in ("single-numa-node", "restricted", "best-effort", "none"):
            results = []
            for cpus, size, gpus in (
                (2, 1, 1),
                (4, 1, 1),
                (14, 14, 4),
                (40, 20, 3),
                (60, 60, 16),
                (200, 1, 0),
            ):
                manifest = _manifest(
                    directory / "pod", cpu=cpus, memory=f"{size}Gi", **{"a.io/gpu": gpus}
                )
                words = ("fit", "-f", manifest, "--from", directory, f"--topology-policy={policy}")
                status, _, seconds = await rig.run_measured(*COMMAND, *words)
                results.append(f"exit {status} in {seconds:.2f} s")
            print(f"{policy}: {'; '.join(results)}")

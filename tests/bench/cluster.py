"""The commands for a workstation, on many nodes and on a large one."""

import itertools
import json
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from shim.api import v1_pb2 as v1
from shim.model.kubelet_config import KubeletConfig, Policy
from shim.model.units import format_cpus
from shim.plugin.fit.answer import ask
from shim.plugin.manifests import workload_files
from shim.plugin.nodes.reading import Given, Reading
from shim.sim.node import NAME
from shim.snapshots import archive
from tests.bench import rig
from tests.support.cluster import simulate_cluster, tar_of
from tests.support.harness import COMMAND, arguments, command, process

GI, GPU = 2**30, "a.io/gpu"


def _manifest(path, **limits):
    spec = {"containers": [{"name": "app", "resources": {"limits": limits}}]}
    path.write_text(json.dumps({"kind": "Pod", "spec": spec}))
    return path


async def many_nodes():
    async with rig.full_node(110) as node:
        totals = node.api.nodes[NAME]["status"]["allocatable"]
        totals |= {"cpu": "440", "pods": "250"}
        await command("snapshot", node.directory / "saved", *arguments(node.flags))
        tar, kubeconfig = tar_of(node.directory / "saved"), node.directory / "cluster"
        manifest = _manifest(node.directory / "pod.json", cpu=8, memory="4Gi")
        fit = ("fit", "-f", manifest, "--topology-policy=single-numa-node", "--replicas=5000")
        answer = await command(*fit, "--from", node.directory / "saved", "-ojson")
        print(f"Each node has room for {json.loads(answer[1])['replicas']['fit']} replicas.")
        for count in (125, 500):
            async with simulate_cluster(kubeconfig) as cluster:
                for number in range(count):
                    cluster.add(f"node-{number}", tar)
                for words in (("zones",), fit, ("doctor",)):
                    flags = ("--all-nodes", "--kubeconfig", kubeconfig)
                    status, mib, seconds = await rig.run_measured(*COMMAND, *words, *flags)
                    print(
                        f"{words[0]:6} on {count} nodes of 110 pods:",
                        f"exit {status}, {seconds:.1f} s, {mib:.0f} MiB",
                    )


def _cgroups(managers):
    """Under containerd, each pod's pause container has all CPUs."""
    everything = [cpu for cpus in managers.cpus.values() for cpu in cpus]
    taken = {cpu for p in managers.pods for grant in p.grants.values() for cpu in grant.cpus}
    shared = format_cpus({*everything} - taken)
    yield "kubepods/memory.max:1000000"
    for pod in (each for each in managers.pods if not each.ended):
        line = f"kubepods/pod{pod.uid}/{{}}/cpuset.cpus.effective:{{}}"
        yield line.format("pause", f"0-{everything[-1]}")
        for name, grant in pod.grants.items():
            yield line.format(f"{pod.uid}-{name}", format_cpus(grant.cpus) or shared)


async def growth():
    """Each command on one node, and on one ten times its size. Start-up would hide the ratio."""
    seconds = defaultdict(list)
    for count in (250, 2500):
        async with rig.full_node(count) as node:
            node.api.nodes[NAME]["status"]["allocatable"] |= {"cpu": 4 * count, "pods": 2 * count}
            for pod in node.managers.pods:
                node.api.put(_with_container_ids(pod))
            saved = node.directory / "saved"
            await command("snapshot", saved, *arguments(node.flags))
            (saved / "cgroups.txt").write_text("\n".join(_cgroups(node.managers)))
            manifest = _manifest(node.directory / "pod.json", cpu=8, memory="4Gi")
            wide = _manifest(node.directory / "wide.json", cpu=count // 2, memory="4Gi")
            policy = "--topology-policy=single-numa-node"
            questions = {
                "zones": ["zones"],
                "pods": ["pods"],
                "doctor": ["doctor", policy],
                "fit, admitted": ["fit", "-f", manifest, policy],
                "fit, rejected": ["fit", "-f", wide, policy],
                "snapshot": ["snapshot", "-"],
            }
            for label, words in questions.items():
                runs = [await _cpu_seconds(*words, "--from", saved) for _ in range(3)]
                seconds[label].append(min(runs))
    for label, (small, large) in seconds.items():
        print(f"{label:14} {small:.2f} s, then {large:.2f} s: {large / small:.1f} times")


def _with_container_ids(pod):
    whole = rig.real_sized(pod)
    for status in whole["status"].get("containerStatuses", ()):
        status["containerID"] = f"containerd://{pod.uid}-{status['name']}"
    return whole


async def _cpu_seconds(*words):
    script = """
import sys, time
from shim.cli.main import build_parser, main
build_parser()
began = time.process_time()
status = main(sys.argv[1:])
print(status, time.process_time() - began, file=sys.stderr)
"""
    async with process(sys.executable, "-c", script, *words) as child:
        status, seconds = (await child.communicate())[1].split()[-2:]
    assert int(status) < 2
    return float(seconds)


def _half_full_node(directory, zones, chance):
    """Each zone has 16 CPUs, about 64Gi, 4Gi of huge pages and 2 GPUs."""
    allocatable, reply = v1.AllocatableResourcesResponse(), v1.ListPodResourcesResponse()
    pods, assigned = [], {}

    def held(zone, cpus, memory, pages, gpus):
        where = {"nodes": [{"ID": zone}]}
        sizes = {"memory": memory, "hugepages-2Mi": pages}
        return {
            "cpu_ids": range(16 * zone, 16 * zone + cpus),
            "memory": [
                {"memory_type": n, "size": size, "topology": where}
                for n, size in sizes.items()
                if size
            ],
            "devices": [
                {"resource_name": GPU, "device_ids": [f"{zone}-{n}"], "topology": where}
                for n in range(gpus)
            ],
        }

    for zone in range(zones):
        whole = held(zone, 16, 64 * GI - chance.randrange(GI), 4 * GI, 2)
        allocatable.MergeFrom(v1.AllocatableResourcesResponse(**whole))
        cpus, gpus = chance.randint(4, 12), chance.randint(0, 2)
        memory = chance.randint(16, 48) * GI if zone % 4 == 3 else 0  # Such a zone joins no group.
        container = {"name": "app", **held(zone, cpus, memory, 0, gpus)}
        reply.pod_resources.add(name=f"p{zone}", namespace="x", containers=[container])
        requests = {"cpu": cpus, "memory": memory, GPU: gpus}
        spec = {"containers": [{"name": "app", "resources": {"requests": requests}}]}
        metadata = {"name": f"p{zone}", "namespace": "x", "uid": str(zone)}
        pods.append({"metadata": metadata, "spec": spec, "status": {"phase": "Running"}})
        assigned[zone] = {"app": f"{16 * zone}-{16 * zone + cpus - 1}"}
    totals = {
        "cpu": 16 * zones,
        "memory": 63 * GI * zones,
        "hugepages-2Mi": 4 * GI * zones,
        GPU: 2 * zones,
    }
    documents = {
        "pods.json": {"items": pods},
        "node.json": {"metadata": {"name": "big"}, "status": {"allocatable": totals}},
        "topology.json": {zone: f"{16 * zone}-{16 * zone + 15}" for zone in range(zones)},
        "cpus.json": {
            "cores": [f"{cpu}-{cpu + 1}" for cpu in range(0, 16 * zones, 2)],
            "sockets": [f"0-{8 * zones - 1}", f"{8 * zones}-{16 * zones - 1}"],
        },
        "kubelet/cpu_manager_state": {"policyName": "static", "entries": assigned},
        "kubelet/memory_manager_state": {"policyName": "Static"},
        "kubelet/device-plugins/kubelet_internal_checkpoint": {"Data": {"PodDeviceEntries": None}},
    }
    files = {name: json.dumps(document).encode() for name, document in documents.items()}
    files |= {
        "list.pb": reply.SerializeToString(),
        "allocatable.pb": allocatable.SerializeToString(),
    }
    archive.write_directory(files, directory)
    return files


def _wide_pods(zones):
    yield {"cpu": 32, "memory": "128Gi", GPU: 8}
    yield {"cpu": 32, "memory": "128Gi", GPU: 8, "hugepages-2Mi": "8Gi"}
    for share in (0.2, 0.4, 0.6):
        width = round(share * zones)
        yield {"cpu": 16 * width, "memory": f"{60 * width}Gi", GPU: 2 * width}
        yield {"cpu": 12 * width, "memory": f"{20 * width}Gi", GPU: width, "hugepages-2Mi": "2Gi"}


async def fit_on_big_nodes():
    """The verdict in this process, and the whole answer as a command."""
    for zones in (8, 16, 29):
        with tempfile.TemporaryDirectory() as name:
            directory, verdicts, wholes, statuses = Path(name, "node"), [], [], Counter()
            files = _half_full_node(directory, zones, random.Random(zones))
            for policy, limits in itertools.product(Policy, _wide_pods(zones)):
                manifest = _manifest(Path(name, "pod"), **limits)
                words = ("fit", "-f", manifest, "--from", directory, f"--topology-policy={policy}")
                status, _, seconds = await rig.run_measured(*COMMAND, *words)
                wholes.append(seconds)
                statuses[status] += 1
                if status != 2:
                    began, (pod,) = (
                        time.perf_counter(),
                        workload_files.parse(manifest.read_bytes()).pods,
                    )
                    given = Given(kubelet_config=KubeletConfig.given_by("a flag", policy=policy))
                    ask(Reading.of(files, given).node, pod, with_changes=False)
                    verdicts.append(time.perf_counter() - began)
        print(
            f"{zones} zones, {len(wholes)} questions, exits {dict(statuses)}: the verdict within",
            f"{max(verdicts):.2f} s, the whole command within {max(wholes):.2f} s",
        )

"""What real kubelets said, and the reported cases, replayed through real sockets."""

import json
import os
import shutil

import pytest

from shim import api
from shim.api.envelope_pb2 import Envelope
from shim.snapshots import archive, snapshot_format
from tests.support import exporter
from tests.support.harness import CASES, RECORDINGS, SITUATIONS, running, truth

GI = 2**30
FREE_IN_CASES = {  # From tests/cases/README.md.
    "leak-after-restart": {"cpu": 1, "memory": 4 * GI},
    "unhealthy-beside-idle": {"x.io/gpu": 1},
}
NOT_ADMITTED = {"dra-replaces-plugin": [("work", "starting")]}  # These keep the fingerprints apart.


def replay(node, directory):
    """Makes the simulated node that one, and returns its paths and its name."""
    files = archive.read_directory(directory)
    files = snapshot_format.for_sharing(files, snapshot_format.parse(files))
    node.kubelet.listing = lambda: files["list.pb"]
    node.kubelet.allocatable = files["allocatable.pb"]
    os.utime(node.kubelet.socket, (1, 1))  # That kubelet had been running for long.
    shutil.copytree(directory / "kubelet", node.root, dirs_exist_ok=True)
    node.objects = json.loads((directory / "pods.json").read_text())["items"]
    for pod in node.objects:
        node.api.put(pod)
    node.cpus, zones = {}, node.directory / "sys/devices/system/node"
    shutil.rmtree(zones)
    for zone, cpus in json.loads(files["topology.json"]).items():
        (zones / f"node{zone}").mkdir(parents=True)
        (zones / f"node{zone}/cpulist").write_text(cpus)
        ends = [[*map(int, part.split("-"))] for part in cpus.split(",") if part]
        node.cpus[int(zone)] = [cpu for end in ends for cpu in range(end[0], end[-1] + 1)]
    return {
        **node.flags,
        "node_name": node.objects[0]["spec"]["nodeName"] if node.objects else "empty",
    }


async def as_published(node, shim, not_admitted=()):
    """The free resources, once it is seen that both exporters and the scheduler agree."""
    offer, pods = await shim.exporters.allocatable(), await shim.exporters.pods()
    counted = exporter.schedulers(node.objects, "dedicated", "all")
    assert exporter.fingerprinted(pods, "all") == sorted([*counted, *not_admitted])
    free = exporter.free(offer, pods, node.cpus)
    for whole in (all, any):
        assert exporter.free_by_nfd(offer, pods, node.cpus, node.objects, whole=whole) == free
    return free


def test_all_recordings_are_found():
    assert len(SITUATIONS) == 16


@pytest.mark.parametrize("situation", SITUATIONS)
async def test_the_holders_socket_lists_exactly_the_live_pods(empty_node, situation):
    async with running(replay(empty_node, RECORDINGS / situation)) as shim:
        assert await shim.names() == truth(situation)["live"]
        assert sorted(pod.name for pod in await shim.alpha()) == truth(situation)["live"]
        offer, pods = await shim.allocatable(), await shim.pods()
        assert [await shim.get(pod.name, pod.namespace) for pod in pods] == list(pods)
        assert await shim.call(api.ALLOCATABLE) == empty_node.kubelet.allocatable
    if expected := truth(situation)["free"]:
        free = exporter.free(offer, pods, empty_node.cpus)
        assert {str(zone): left for zone, left in free.items()} == expected


@pytest.mark.parametrize("situation", SITUATIONS)
async def test_without_checkpoints_the_live_pods_keep_their_bytes(empty_node, situation):
    async with running(replay(empty_node, RECORDINGS / situation), checkpoints="false") as shim:
        kept = list(Envelope.FromString(await shim.call()).pod_resources)
    sent = Envelope.FromString(empty_node.kubelet.listing()).pod_resources
    assert len(kept) == len(truth(situation)["live"])
    assert kept == [raw for raw in sent if raw in kept]


@pytest.mark.parametrize("situation", SITUATIONS)
async def test_both_exporters_publish_what_the_kubelet_would_admit(empty_node, situation):
    async with running(replay(empty_node, RECORDINGS / situation)) as shim:
        free = await as_published(empty_node, shim)
    assert truth(situation)["free"] in ({}, {str(zone): left for zone, left in free.items()})


@pytest.mark.parametrize("case", sorted(CASES.glob("*/list.*")), ids=lambda path: path.parent.name)
async def test_both_exporters_publish_what_is_really_free_in_each_case(
    empty_node, in_process, case
):
    async with running(replay(empty_node, case.parent)) as shim:
        free = await as_published(empty_node, shim, NOT_ADMITTED.get(case.parent.name, ()))
    assert free[0].items() >= FREE_IN_CASES.get(case.parent.name, {}).items()
    for row in json.loads(in_process("zones", "--from", case.parent, "-ojson")[1])["zones"]:
        if row["zone"] is not None and row["allocatable"]:
            assert free[row["zone"]][row["resource"]] == row["free"]


async def test_metrics_count_what_was_added_in_each_zone(empty_node):
    async with running(replay(empty_node, RECORDINGS / "1.31.4/init-leftovers")) as shim:
        assert await shim.metric("added_cpus", zone="0") == 4
        assert await shim.metric("added_cpus", zone="1") == 2
        assert await shim.metric("added_devices", zone="0", resource="example.com/vf") == 2
        assert await shim.metric("added_memory_bytes", zone="1") == 512 * 2**20
        loader = next(pod for pod in await shim.alpha() if pod.name == "loader")
        assert [(c.name, [d.device_ids[0] for d in c.devices]) for c in loader.containers] == [
            ("app", ["vf2"]),
            ("fetch", ["vf0", "vf1"]),
        ]


@pytest.mark.parametrize(("version", "dropped"), [("1.31.4", 7), ("1.34.3", 0)])
async def test_metrics_tell_whether_the_kubelet_needs_the_filter(empty_node, version, dropped):
    async with running(replay(empty_node, RECORDINGS / f"{version}/every-lifecycle")) as shim:
        assert await shim.metric("terminated_pods") == 7
        assert await shim.metric("dropped_pods") == await shim.metric("drops_total") == dropped
        assert await shim.metric("freed_cpus", zone="1") == (2 if dropped else 0)
        assert await shim.metric("freed_memory_bytes", zone="0") == (192 * 2**20 if dropped else 0)


async def test_a_failed_pod_that_still_runs_is_counted(empty_node):
    async with running(replay(empty_node, RECORDINGS / "1.31.4/marked-failed")) as shim:
        assert await shim.metric("terminal_pods_running") == 1

"""What real kubelets said, replayed through real sockets."""

import json

import pytest

from shim import api
from shim.api.envelope_pb2 import Envelope
from tests import exporter
from tests.harness import RECORDINGS, SITUATIONS, running, truth

CPUS = {0: range(8), 1: range(8, 16)}


def replay(node, situation):
    recording = RECORDINGS / situation
    node.kubelet.listing = (recording / "list.pb").read_bytes
    node.kubelet.allocatable = (recording / "allocatable.pb").read_bytes()
    for pod in json.loads((recording / "pods.json").read_text())["items"]:
        node.api.put(pod)
    return {**node.flags, "node_name": "numa-node"}


def test_all_recordings_are_found():
    assert len(SITUATIONS) == 14


@pytest.mark.parametrize("situation", SITUATIONS)
async def test_exactly_the_live_pods_are_listed_with_their_bytes(empty_node, situation):
    async with running(replay(empty_node, situation)) as shim:
        assert await shim.names() == truth(situation)["live"]
        assert sorted(pod.name for pod in await shim.alpha()) == truth(situation)["live"]
        kept = list(Envelope.FromString(await shim.call()).pod_resources)
        sent = Envelope.FromString(empty_node.kubelet.listing()).pod_resources
        assert kept == [raw for raw in sent if raw in kept]
        assert await shim.call(api.ALLOCATABLE) == empty_node.kubelet.allocatable


@pytest.mark.parametrize("situation", [each for each in SITUATIONS if truth(each)["free"]])
@pytest.mark.parametrize("get", ["enabled", "disabled"])
async def test_an_exporter_computes_what_the_kubelet_would_admit(empty_node, situation, get):
    empty_node.kubelet.get = get
    flags = replay(empty_node, situation)
    checkpoints = RECORDINGS / situation / "kubelet"
    async with running(flags, kubelet_dir=checkpoints, split_memory="true") as shim:
        pods = await shim.pods()
        free = exporter.free(await shim.allocatable(), pods, CPUS)
        assert {str(zone): left for zone, left in free.items()} == truth(situation)["free"]
        assert [await shim.get(pod.name, pod.namespace) for pod in pods] == list(pods)


async def test_metrics_count_what_was_added_in_each_zone(empty_node):
    flags = replay(empty_node, "1.31.4/init-leftovers")
    async with running(flags, kubelet_dir=RECORDINGS / "1.31.4/init-leftovers/kubelet") as shim:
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
    async with running(replay(empty_node, f"{version}/every-lifecycle")) as shim:
        assert await shim.metric("terminated_pods") == 7
        assert await shim.metric("dropped_pods") == await shim.metric("drops_total") == dropped
        assert await shim.metric("freed_cpus", zone="1") == (2 if dropped else 0)
        assert await shim.metric("freed_memory_bytes", zone="0") == (192 * 2**20 if dropped else 0)


async def test_a_failed_pod_that_still_runs_is_counted(empty_node):
    async with running(replay(empty_node, "1.31.4/marked-failed")) as shim:
        assert await shim.metric("terminal_pods_running") == 1

"""`doctor --all-nodes` names the first step that is missing for placement by zone."""

import json

import pytest
from prometheus_client import generate_latest

from shim.corrections import fingerprint
from shim.model.constraints import ClusterNode
from shim.scheduler.causes import RESERVED
from shim.scheduler.metrics import Metrics
from shim.scheduler.node import NodeStatus
from shim.sim.managers import DEVICE, MI
from shim.snapshots import archive
from tests.scheduler.rig import Rig
from tests.support.cluster import simulate_cluster
from tests.support.first_fit import Ask, manifest
from tests.support.harness import arguments, command
from tests.support.simulation import simulate

# The simulated node has no cgroups, and no shim runs on it.
DOCTOR = ("doctor", "-A", "--ignore=exclusive-cpus-shared,pinning-lost,kubepods-memory-limit,setup")
SINGLE = "single-numa-node"
_FILES = {}


def topology(policy, cpus):
    def zone(number, cpus):
        free = {"cpu": cpus, "memory": 2048 * MI, "hugepages-2Mi": 128 * MI, DEVICE: 4}
        resources = [{"name": name, "available": str(free[name])} for name in free]
        return {"name": f"node-{number}", "type": "Node", "resources": resources}

    attributes = {"topologyManagerPolicy": policy, "topologyManagerScope": "container"}
    attributes["nodeTopologyPodsFingerprint"] = fingerprint.of([])
    return {
        "attributes": [{"name": name, "value": value} for name, value in attributes.items()],
        "zones": [zone(0, cpus), zone(1, 8)],
    }


@pytest.fixture
async def cluster(tmp_path, monkeypatch):
    if not _FILES:
        async with simulate() as node:
            await command("snapshot", tmp_path / "empty", *arguments(node.flags))
        _FILES.update(archive.read_directory(tmp_path / "empty"))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    async with simulate_cluster(tmp_path / "kubeconfig") as cluster:
        yield cluster


def empty_node(policy=SINGLE, *, published_cpus=None, **settings):
    """Its zone 0 has 7 free CPUs."""
    more = {}
    if policy:
        more["kubelet-config.json"] = {
            "kind": "KubeletConfiguration",
            "topologyManagerPolicy": policy,
            **settings,
        }
    if published_cpus:
        more["noderesourcetopology.json"] = topology(policy, published_cpus)
    return archive.as_tar(_FILES | {name: json.dumps(more[name]).encode() for name in more})


def metrics(*nodes_without_state, rig=None):
    rig = rig or Rig()
    for name in nodes_without_state:
        rig.cluster.put_node(ClusterNode(name, {}, ()), NodeStatus({}, {}))
    body = generate_latest(Metrics(rig.queue).registry)
    return b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


async def verdict(*flags):
    """The exit status, whether all is in place, and the last step in one line."""
    status, out, _ = await command(*DOCTOR, "-ojson", *flags)
    found = json.loads(out)["placement"]
    return status, found["ready"], " ".join(found["steps"][-1].values())


@pytest.mark.parametrize(
    ("node", "status", "step"),
    [
        (None, 2, "shim missing None could be read on n."),
        ({"policy": "none"}, 0, "kubelet missing No node has both a topologyManagerPolicy and"),
        ({}, 0, "scheduler missing The chart's scheduler is off"),
        ({"published_cpus": 3}, 1, "exporter missing The check published-topology fails on n."),
        ({"policy": "best-effort", "published_cpus": 7}, 0, "exporter missing The scheduler's"),
    ],
)
async def test_the_first_missing_step_is_the_last_one_named(cluster, node, status, step):
    cluster.add("n", None if node is None else empty_node(**node))
    found = await verdict()
    assert (*found[:2], found[2][: len(step)]) == (status, False, step)


async def test_the_charts_scheduler_completes_the_path(cluster):
    cluster.add("n", empty_node("restricted"))
    cluster.add("web", empty_node("none"))
    cluster.add_scheduler(metrics=metrics())
    status, out, _ = await command(*DOCTOR)
    assert (status, out.splitlines()[-4:]) == (
        0,
        [
            "Pods can be placed by zone:",
            "OK        kubelet    Pods are aligned on 1 of 2 nodes, under restricted.",
            "OK        shim       It answers on 2 nodes.",
            "OK        scheduler  The chart's scheduler leads, and has each node's state.",
        ],
    )


@pytest.mark.parametrize(
    ("scheduler", "is_ready", "text"),
    [
        ({"is_renewing": False}, False, "No pod of the chart's scheduler renews a Lease"),
        ({"metrics": metrics("n")}, False, "has no state of 1 node"),
        ({"metrics": "connection refused"}, None, "port 9440 of infra/s-0 cannot be reached"),
        ({"metrics": b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\n\xff{"}, None, "no extender's"),
    ],
    ids=["no leader", "no state", "no port", "no metrics"],
)
async def test_a_charts_scheduler_that_does_not_work_is_a_warning(
    cluster, scheduler, is_ready, text
):
    cluster.add("n", empty_node())
    cluster.add_scheduler(**scheduler)
    status, ready, step = await verdict()
    assert (status, ready, text in step) == (1, is_ready, True)


async def test_a_scheduler_that_may_not_be_asked_fails_no_critical_gate(cluster):
    cluster.add("n", empty_node())
    cluster.add_scheduler(metrics=metrics())
    cluster.forbidden.add("leases")
    status, ready, step = await verdict("--fail-on=critical")
    assert (status, ready, "you lack the permission to list leases" in step) == (0, None, True)


async def test_a_setting_that_the_extender_refuses_is_a_missing_step(cluster):
    options = {"distribute-cpus-across-cores": "true"}
    cluster.add("n", empty_node(cpuManagerPolicyOptions=options))
    cluster.add_scheduler(metrics=metrics())
    status, ready, step = await verdict()
    assert (status, ready, "sends no pinned pod to n." in step) == (1, False, True)


async def test_a_node_that_was_not_read_may_be_the_one_that_aligns(cluster):
    cluster.add("web", empty_node("none"))
    cluster.add("n", 500)
    assert (await verdict())[2].startswith("shim missing None could be read on n.")


async def test_an_unknown_policy_leaves_the_path_in_doubt(cluster):
    cluster.add("n", empty_node(None))
    cluster.add_scheduler(metrics=metrics())
    _, out, _ = await command(*DOCTOR)
    assert "is not known:\nUNKNOWN   kubelet    The topology policy of n is not known." in out


async def test_the_plugins_way_needs_each_nodes_figures_and_the_recipes_scheduler(cluster):
    cluster.add("n", empty_node(published_cpus=7))
    assert (await verdict())[:2] == (0, None)
    cluster.leases["anywhere", "topo-aware-scheduler"] = "pod", True
    assert await verdict() == (0, True, "scheduler ok The scheduler topo-aware-scheduler leads.")
    cluster.add("late", empty_node())
    step = "exporter missing No NodeResourceTopology was found for late."
    assert await verdict() == (0, False, step)


@pytest.mark.parametrize(
    ("answer", "line"),
    [
        (
            b'[{"node": "n", "pod": "a/b", "kind": "preempted"}]',
            "Room on n is reserved for a/b, which has preempted there.",
        ),
        (b"[]", "By now no reservation is in the pod's way."),
        ("refused", "The scheduler could not be asked for whom: port 9443 of infra/s-0"),
    ],
)
async def test_fit_says_for_whom_the_room_is_reserved(cluster, answer, line):
    cluster.add("n", empty_node())
    cluster.add_scheduler()
    cluster.answers["s-0"], cluster.ports["s-0"] = answer, 9443
    told = {"type": "PodScheduled", "message": f"0/1 nodes are available: 1 {RESERVED.text}"}
    cluster.workloads["p"] = manifest("p", [Ask(5)]) | {
        "metadata": {"namespace": "default", "name": "p", "uid": "u"},
        "status": {"phase": "Pending", "conditions": [told]},
    }
    assert line in " ".join((await command("fit", "default/p"))[1].split())


@pytest.mark.parametrize(
    ("tag", "is_ready"),
    [("v1.32.9", False), ("v1.33.0@sha256:00", True), ("v1.35.0", False), ("patched", True)],
)
async def test_a_kube_scheduler_may_be_one_release_behind_the_cluster(cluster, tag, is_ready):
    cluster.add("n", empty_node())
    cluster.add_scheduler(metrics=metrics(), image=f"r/kube-scheduler:{tag}")
    _, ready, step = await verdict()
    assert (ready, "on a cluster of 1.34" in step) == (is_ready, not is_ready)


async def test_pinned_pods_of_another_scheduler_are_noted_with_the_value_that_adopts_them(cluster):
    rig = Rig()
    rig.add()
    rig.run("ours", Ask(1), scheduler="ours")
    rig.run("critical", Ask(1), priority=2 * 10**9)
    rig.run("theirs", Ask(1), scheduler="default-scheduler")
    cluster.add("n", empty_node())
    cluster.add_scheduler(metrics=metrics(rig=rig))
    status, out, _ = await command(*DOCTOR, "-ojson")
    (note,) = json.loads(out)["placement"]["notes"]
    assert (status, "with 1 pinned pod" in note, "scheduler.adopt.enabled" in note) == (
        0,
        True,
        True,
    )

"""Why a pod is Pending, and why one that runs is not pinned."""

import json

import pytest

from shim.sim import render
from shim.sim.managers import MI, Container, Pod
from shim.sim.node import NAME
from tests.support.harness import CASES, arguments, command

GI = 2**30


def publish(node, cpus, *, scope="container", policy="single-numa-node"):
    """Everything but the CPUs is as it really is."""
    settings = {"topologyManagerPolicy": policy, "topologyManagerScope": scope}
    zones = [
        {
            "name": f"node-{zone}",
            "resources": [
                {"name": "cpu", "available": str(free)},
                {"name": "memory", "available": str(GI)},
            ],
        }
        for zone, free in enumerate(cpus)
    ]
    attributes = [{"name": name, "value": value} for name, value in settings.items()]
    node.api.topologies = {NAME: {"zones": zones, "attributes": attributes}}


def cpus(number, name="app", role="app"):
    return Container(name, cpus=number, memory=MI, role=role)


@pytest.mark.parametrize(
    ("containers", "published", "settings", "admitted", "passes", "why"),
    [  # Zone 0 really has 5 CPUs free, and zone 1 has 8.
        ([cpus(8)], (5, 8), {}, True, True, ""),
        ([cpus(9)], (5, 8), {}, False, False, ""),
        ([cpus(8)], (5, 0), {}, True, False, "zone 1: 0 cpu published as free, where it is 8"),
        ([cpus(9)], (5, 9), {}, False, True, "zone 1: 9 cpu published as free, where it is 8"),
        ([cpus(5, "a"), cpus(8, "b")], (5, 8), {}, True, True, ""),
        ([cpus(6, "a"), cpus(6, "b")], (5, 8), {}, False, False, ""),
        ([cpus(5, "a"), cpus(4, "b")], (5, 8), {"scope": "pod"}, False, False, ""),
        (
            [cpus(6, "proxy", "sidecar"), cpus(6)],
            (5, 8),
            {},
            False,
            True,
            "sidecars, such as proxy",
        ),
        ([cpus(1, "fetch", "init"), cpus(8)], (5, 8), {}, False, True, "fetch ties the pod"),
        ([cpus(9)], (5, 8), {"policy": "restricted"}, False, True, "filters only where"),
    ],
)
async def test_a_waiting_pod_gets_the_kubelets_and_the_schedulers_answer(
    node, containers, published, settings, admitted, passes, why
):
    publish(node, published, **settings)
    node.api.put(render.pod_object(Pod("waiting", tuple(containers)), ""))
    answer = json.loads((await command("fit", "waiting", "-ojson", *arguments(node.flags)))[1])
    assert (answer["admitted"], answer["scheduler"]["passes"]) == (admitted, passes)
    explanation = answer["scheduler"]["explanation"]
    assert why in explanation if why else not explanation


async def test_a_pod_that_waits_for_the_extender_hears_nothing_of_the_plugin(node):
    publish(node, (5, 9))
    waiting = render.pod_object(Pod("waiting", (cpus(9),)), "")
    waiting["spec"]["schedulerName"] = "numa-scheduler"
    cause = "0/1 nodes are available: 1 no NUMA zone has 9 cpu."
    waiting["status"]["conditions"] = [{"type": "PodScheduled", "message": cause}]
    node.api.put(waiting)
    status, out, _ = await command("fit", "waiting", *arguments(node.flags))
    text = " ".join(out.split())
    assert (status, cause in text, "at most 8 cpu" in text, "plugin" in text) == (
        1,
        True,
        True,
        False,
    )


@pytest.mark.parametrize("name", ["fit", "pods"])
def test_a_running_pod_is_told_which_container_keeps_it_unpinned(in_process, name):
    status, out, _ = in_process(name, "worker", "--from", CASES / "burstable-not-counted")
    assert (status, "not Guaranteed, since container" in " ".join(out.split())) == (0, True)


def test_each_container_has_its_own_cause(in_process):
    source = CASES / "exporter-skips-mixed-pod"
    answer = json.loads(in_process("fit", "mixed", "-ojson", "--from", source)[1])
    assert [
        (each["exclusive_cpus"], each["why_cpus_are_shared"], each["why_memory_is_not_pinned"])
        for each in answer["containers"]
    ] == [
        (2, "", "the memory manager is off"),
        (0, "0.5 is not a whole number of CPUs", "the memory manager is off"),
    ]


async def test_a_pod_that_is_starting_is_where_the_kubelet_put_it(node):
    node.admit(Pod("starting", (cpus(2),), zones=(1,)))
    answer = json.loads((await command("fit", "starting", "-ojson", *arguments(node.flags)))[1])
    assert (answer["running"], answer["containers"][0]["zones"]) == (True, [1])

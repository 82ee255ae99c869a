"""Room is reserved before a pod is bound. Each node has zones of 7 and 8 CPUs."""

import asyncio

import aiohttp
import pytest

from tests.apiserver.scheduling import add_nodes, is_told, placed, run_in_turn, scheduling
from tests.apiserver.volumes import local_volumes
from tests.support.first_fit import Ask
from tests.support.fleet import PODS
from tests.support.harness import eventually


@pytest.mark.parametrize("provisioner", ["example.com/local", "kubernetes.io/no-provisioner"])
async def test_replicas_with_local_volumes_each_get_a_zone(fleet, provisioner):
    names = [f"replica-{number}" for number in range(5)]
    await add_nodes(fleet, 3)
    await run_in_turn(fleet, ("small", Ask(3), {}), node="n0")
    async with local_volumes(fleet, provisioner, delay=2) as volumes, scheduling(fleet) as probes:
        for number in range(9 * ("no-provisioner" in provisioner)):
            await volumes.make(f"disk-{number}", f"n{number % 3}")
        claims = [await volumes.claim(name) for name in names]
        await asyncio.gather(
            *(fleet.submit(n, Ask(5), **c) for n, c in zip(names, claims, strict=True))
        )
        await eventually(lambda: probes.metric("extender_reservations", kind="chosen"), 5)
        await placed(fleet, *names)
        assert await probes.metric("extender_verdicts_total", verb="bind") == 5


async def test_a_pod_of_high_priority_that_may_not_preempt_gets_each_zone_that_comes_free(fleet):
    """The totals have room all along: two pods of 4 CPUs leave 7, and no zone has 5."""
    fleet.lag = 1
    await fleet.add("n", cpus=9)
    await run_in_turn(fleet, ("stays", Ask(4), {}), ("high-0", Ask(5), {}))
    high = await fleet.priority(1000, "Never")
    async with scheduling(fleet) as probes:
        await asyncio.gather(*(fleet.submit(f"low-{n}", Ask(5)) for n in range(20)))
        for number in range(1, 6):
            await fleet.submit(f"high-{number}", Ask(5), **high)
            await eventually(lambda: probes.metric("extender_waiting_pods"), 21)
            await fleet.delete(f"high-{number - 1}")
            await eventually(lambda n=number: len(fleet.bindings), 2 + number)
            assert fleet.placed.keys() == {"stays", f"high-{number}"}


async def test_of_two_equal_replicas_only_the_one_that_can_have_a_zone_preempts(fleet):
    """Without both pods of low priority the totals would do for two, and the zones for one."""
    fleet.grace = 2
    await fleet.add("n")
    high = await fleet.priority(9)
    pods = ("a", Ask(3), high), ("low-a", Ask(4), {}), ("b", Ask(2), high), ("low-b", Ask(6), {})
    await run_in_turn(fleet, *pods)
    async with scheduling(fleet) as probes:
        await asyncio.gather(*(fleet.submit(f"replica-{n}", Ask(5), **high) for n in range(2)))
        await eventually(lambda: len(fleet.bindings), 5)
        await eventually(
            lambda: probes.metric("extender_preemption_attempts_total", result="no-help")
        )
        await asyncio.sleep(1)
    assert list(fleet.evicted) == ["low-b"]


async def test_of_two_nominees_whose_room_has_shrunk_one_is_bound(fleet):
    node = await fleet.add("n")
    node.publish("away")
    async with scheduling(fleet, without_state=1) as probes:
        for name, cpus in (("seven", 7), ("six", 6)):
            await fleet.submit(name, Ask(cpus))
            await is_told(fleet, name, "does not answer")
        await run_in_turn(fleet, ("small", Ask(2), {}))
        for name in ("seven", "six"):
            await fleet.call(
                "PATCH", f"{PODS}/{name}/status", {"status": {"nominatedNodeName": "n"}}
            )
        await eventually(lambda: probes.metric("extender_reservations", kind="preempted"), 2)
        node.publish()
        await placed(fleet, "seven")


async def test_a_waiting_pod_is_told_that_its_room_is_reserved(fleet):
    await fleet.add("n")
    await run_in_turn(fleet, ("small", Ask(3), {}))
    async with local_volumes(fleet, delay=600) as volumes, scheduling(fleet) as probes:
        await fleet.submit("slow", Ask(5), **await volumes.claim("slow"))
        await eventually(lambda: probes.metric("extender_reservations", kind="chosen"), 1)
        await fleet.submit("next", Ask(5))
        await is_told(fleet, "next", "room is reserved for a pod that is ahead of it")
        uid = (await fleet.call("GET", f"{PODS}/next"))["metadata"]["uid"]
        url = f"http://127.0.0.1:{probes.verbs_port}/reservations?uid={uid}"
        async with aiohttp.request("GET", url) as reply:
            assert await reply.json() == [{"node": "n", "pod": "default/slow", "kind": "chosen"}]
        await fleet.delete("slow")
        await placed(fleet, "next")

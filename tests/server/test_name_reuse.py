"""A pod is dropped only once a GET has confirmed it."""

import asyncio
import itertools

import pytest
from aiohttp import web

from shim.server.lookups import MAX_PARALLEL
from shim.sim import render
from shim.sim.apiserver import refusal
from shim.sim.managers import MI, Container, Pod
from shim.sim.node import NAME
from tests.support.harness import eventually, pod, quick, running
from tests.support.nodes import listing


def reuse_unseen(node, successor):
    node.api.stall()
    node.delete(node.job)
    node.run(successor)


async def test_a_successor_with_other_resources_is_listed_from_the_first_call(node, shim):
    assert await shim.names() == ["web"]
    reuse_unseen(node, pod("job", cpus=1))
    assert await shim.names() == ["job", "web"]
    assert sorted(entry.name for entry in await shim.alpha()) == ["job", "web"]
    assert (await shim.get("job")).containers[0].cpu_ids


async def test_checkpoints_reveal_a_successor_with_the_same_resources(node):
    async with running(node.flags, kubelet_dir=node.root) as shim:
        assert await shim.names() == ["web"]
        fetch = Container("fetch", cpus=3, role="init")
        reuse_unseen(node, Pod("job", (fetch, Container(memory=64 * MI))))
        assert [len(each.cpu_ids) for each in (await shim.get("job")).containers] == [0, 3]


async def test_a_write_to_an_unreadable_checkpoint_reveals_a_successor(node):
    memory = node.root / "memory_manager_state"
    memory.write_text('{"version": 9}')
    async with running(node.flags, kubelet_dir=node.root) as shim:
        assert await shim.names() == ["web"]
        reuse_unseen(node, pod("job"))
        memory.write_text('{"version": 9}')
        assert await shim.names() == ["job", "web"]


async def test_a_new_kubelet_connection_voids_confirmations(node, shim):
    assert await shim.names() == ["web"]
    reuse_unseen(node, pod("job"))
    await node.kubelet.stop()
    await node.kubelet.start()
    await eventually(shim.names, ["job", "web"])


async def test_a_successor_that_the_watch_reports_during_the_get_is_listed(node, shim):
    async def answer_with_the_old_pod(verb, _):
        if verb != "get":
            return None
        old = web.json_response(render.pod_object(node.web, NAME))
        node.api.put(render.pod_object(pod("web", phase="Running"), NAME))
        await eventually(lambda: shim.metric("terminated_pods"), 1)
        return old

    node.finish(node.web)
    await eventually(lambda: shim.metric("terminated_pods"), 2)
    node.api.intercept = answer_with_the_old_pod
    assert await shim.names() == ["web"]
    await eventually(lambda: shim.metric("confirmations_total", result="confirmed"), 2)
    assert await shim.names() == ["web"]


async def test_a_confirmation_does_not_stand_for_the_next_pod_of_that_name(node, shim):
    """The second pod ends, and a third takes the name unseen, all between two calls."""
    node.delete(node.job)
    node.job = node.finish(node.run(pod("job")))
    node.finish(node.run(pod("marker", memory=0)))
    await eventually(lambda: shim.metric("terminated_pods"), 2)
    reuse_unseen(node, pod("job"))
    assert await shim.names() == ["job", "web"]


async def test_a_confirmation_does_not_stand_for_a_name_that_has_held_nothing_in_between(
    node, shim
):
    node.managers.collect()
    assert await shim.names() == ["web"]
    reuse_unseen(node, pod("job"))
    assert await shim.names() == ["job", "web"]


@pytest.mark.parametrize("step", [1, -1])
async def test_a_confirmation_does_not_stand_for_a_name_listed_twice_in_between(node, shim, step):
    twins = [{"name": "job", "namespace": "default"}, render.entry(node.job)]
    node.kubelet.listing = lambda: listing(render.entry(node.web), *twins[::step])
    assert await shim.names() == ["job", "job", "web"]
    node.kubelet.listing = node.listing
    reuse_unseen(node, pod("job"))
    assert await shim.names() == ["job", "web"]


async def test_pods_that_the_watch_knows_void_no_confirmation(node):
    for each in [node.run(pod(f"done-{n}", memory=MI)) for n in range(50)]:
        node.finish(each)
    node.managers.collect = lambda: None  # As with claims, which no admission releases.
    async with running(node.flags, quick(watch_lag=10), kubelet_dir=node.root) as shim:
        await eventually(shim.names, ["web"])
        gets = node.api.requests["get"]
        for number in range(5):
            node.api.stall()  # The kubelet is a little ahead of our watch.
            node.run(pod(f"new-{number}", memory=MI))
            asyncio.get_running_loop().call_later(0.05, node.api.resume)
            assert len(await shim.names()) == number + 2
        assert node.api.requests["get"] == gets


async def test_a_pods_end_costs_one_get_though_its_cpus_go_before_its_memory(node):
    async with running(node.flags, kubelet_dir=node.root) as shim:
        gets = node.api.requests["get"]
        node.finish(node.web)
        await eventually(shim.names, [])
        node.managers.reconcile()
        node.write_checkpoints()
        assert await shim.names() == []
        assert node.api.requests["get"] == gets + 1


async def test_an_unseen_successor_is_listed_once_the_watch_is_renewed(node):
    async with running(node.flags, quick(watch_length=(1, 1), watch_overdue=0.5)) as shim:
        reuse_unseen(node, pod("job"))
        await eventually(shim.names, ["job", "web"])


async def test_a_deleted_pod_does_not_flicker_back(node, shim):
    node.api.delete("default", "job")
    await eventually(lambda: shim.metric("terminated_pods"), 0)
    assert await shim.names() == ["web"]
    node.api.compact()
    node.api.drop_watches()
    await eventually(lambda: node.api.requests["list"], 2)
    assert await shim.names() == ["web"]


async def test_a_pod_deleted_before_any_call_is_confirmed_by_its_absence(node, shim):
    node.finish(node.web)
    node.api.delete("default", "web")
    await eventually(shim.names, [])


async def test_the_absence_of_a_mirror_pod_confirms_nothing(node, shim):
    agent = node.finish(node.run(pod("agent", static=True)))
    await eventually(lambda: shim.metric("terminated_pods"), 2)
    node.api.stall()
    node.api.delete(agent.namespace, agent.name)
    assert await shim.names() == ["agent", "web"]


@pytest.mark.parametrize("cpus", [0, 2])
@pytest.mark.parametrize("devices_lag", [False, True])
async def test_an_edited_static_pod_is_not_hidden_by_its_old_mirror(node, cpus, devices_lag):
    old = node.finish(node.run(Pod("agent", (Container(memory=MI, devices=1),), static=True)))
    devices = node.root / "device-plugins/kubelet_internal_checkpoint"
    before = devices.read_bytes()
    async with running(node.flags, kubelet_dir=node.root) as shim:
        assert await shim.names() == ["web"]
        node.listed["default", "agent"] = new = pod("agent", cpus=cpus, memory=MI, static=True)
        node.managers.admit(new)
        node.write_checkpoints()
        if devices_lag:
            devices.write_bytes(before)
        node.api.put(render.pod_object(old, NAME))
        assert await shim.names() == ["agent", "web"]


async def test_a_failed_get_keeps_the_pod_until_one_works(node, logged):
    answers = [refusal(500, "InternalError"), web.Response(status=404), web.Response(text="{")]

    async def intercept(verb, _):
        return answers.pop() if verb == "get" and answers else None

    node.api.intercept = intercept
    async with running(node.flags) as shim:
        while answers:
            assert await shim.names() == ["job", "web"]
        await eventually(shim.names, ["web"])
        assert await shim.metric("confirmations_total", result="failed") == 3
    assert logged("stay listed until they can be confirmed") == 1


async def test_a_get_that_outlasts_the_callers_wait_serves_the_next_call(node):
    node.api.intercept = lambda verb, _: asyncio.sleep(0.5 if verb == "get" else 0)
    async with running(node.flags, quick(confirmation=0.1)) as shim:
        await eventually(shim.names, ["web"])
    assert node.api.requests["get"] == 1


async def test_confirmations_run_side_by_side_and_are_bounded(node, shim):
    waiting, most = 0, 0

    async def hang(verb, _):
        nonlocal waiting, most
        waiting += 1
        most = max(most, waiting)
        try:
            await asyncio.Event().wait()
        finally:
            waiting -= 1

    await eventually(lambda: node.api.watching)
    node.api.intercept = hang
    for each in [node.run(pod(f"p{n}", memory=MI)) for n in range(40)]:
        node.finish(each)
    await eventually(lambda: shim.metric("terminated_pods"), 41)
    assert len(await shim.names(timeout=5)) == 41
    assert most == MAX_PARALLEL


@pytest.mark.parametrize("watch", ["flowing", "stalled"])
async def test_a_pod_that_is_made_again_and_again_queues_no_gets(node, watch):
    """A StatefulSet's pod is rejected while it holds a CPU, four times for each gap of the GETs."""

    async def recreate():
        for memory in itertools.count(1):
            rejected = node.finish(node.admit(pod("web-0", cpus=1, memory=memory)), "Failed")
            await asyncio.sleep(0.125)
            node.delete(rejected)

    async def call_for_a_while(number):
        await asyncio.sleep(0.13 * number)
        return ["web" in await shim.names() for _ in range(4)]

    async with running(node.flags, quick(lookup_gap=0.5, call=2.5)) as shim:
        controller = asyncio.create_task(recreate())
        if watch == "stalled":
            await eventually(lambda: shim.metric("terminated_pods"), 2)
            node.api.stall()
        answers = await asyncio.gather(*(call_for_a_while(number) for number in range(10)))
        assert controller.cancel()
    assert answers == [[True] * 4] * 10


async def test_the_get_for_a_new_pod_does_not_wait_for_that_of_its_predecessor(node):
    async with running(node.flags, quick(lookup_gap=60)) as shim:
        node.delete(node.job)
        node.finish(node.run(pod("job")))
        node.finish(node.web)
        await eventually(lambda: shim.metric("terminated_pods"), 2)
        assert await shim.names(timeout=3) == []

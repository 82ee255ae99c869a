"""A call that waits for a GET is not disturbed by another, whose reply is older or newer."""

import asyncio
from collections import defaultdict

import pytest

from tests.support.harness import eventually, hiding_devices, pod, quick, running


@pytest.fixture
def checkpoints():
    return True


@pytest.fixture
async def shim(node, checkpoints):
    patient = quick(confirmation=30, confirmation_request=30, watch_lag=0.02)
    async with running(node.flags, patient, checkpoints=checkpoints) as client:
        assert await client.names() == ["web"]
        yield client


@pytest.fixture
def answers(node, shim):
    """Each GET from now on adds the pod's name, and is held until that name's event is set."""
    events = defaultdict(asyncio.Event)

    async def hold(verb, request):
        if verb == "get":
            await events[request.path.rpartition("/")[2]].wait()

    node.api.intercept = hold
    return events


async def waiting_for(name, call, answers):
    task = asyncio.create_task(call)
    await eventually(lambda: name in answers)
    return task


async def waiting_to_drop_web(node, shim, answers):
    node.finish(node.web)
    await eventually(lambda: shim.metric("terminated_pods"), 2)
    return await waiting_for("web", shim.names(), answers)


async def test_dead_pods_do_not_flicker_back_as_the_kubelet_releases_them(node, shim, answers):
    """The end of `job` was confirmed before the first call, and that of `web` is under way."""
    first = await waiting_to_drop_web(node, shim, answers)
    node.managers.collect()
    assert await shim.names() == []
    answers["web"].set()
    assert await first == []


@pytest.mark.parametrize("checkpoints", [False])  # They would reveal the successor.
async def test_the_get_of_an_overtaken_call_does_not_stand_for_a_successor(node, shim, answers):
    first = await waiting_to_drop_web(node, shim, answers)
    node.managers.collect()
    await shim.names()
    answers["web"].set()
    await first
    node.api.stall()
    node.delete(node.web)
    node.run(pod("web", cpus=2))
    assert await shim.names() == ["web"]


async def test_an_older_call_does_not_hide_what_a_new_pod_holds(node, shim, answers):
    first = await waiting_to_drop_web(node, shim, answers)
    answers["job"].set()
    node.api.stall()
    node.managers.collect = lambda: None  # As with claims, which no admission releases.
    node.run(hiding_devices("loader"))
    second = await waiting_for("loader", shim.get("loader"), answers)
    answers["web"].set()
    await first
    answers["loader"].set()
    assert [len(each.devices) for each in (await second).containers] == [0, 3]

import asyncio
import os
import time

import grpc
import pytest

from shim import api
from shim.api import v1_pb2 as v1
from shim.base.timing import Timing
from shim.sim import render
from shim.sim.node import NAME
from tests.support.harness import Client, eventually, failure, holders_socket, pod, quick, running


async def test_a_kubelet_that_is_down_is_unavailable_until_it_is_back(node, shim, logged):
    await node.kubelet.stop()
    for method in (api.LIST, api.GET, api.ALLOCATABLE, api.LIST_V1ALPHA1, "/x/Y"):
        assert (await failure(shim.call(method)))[0] == "UNAVAILABLE"
    assert str(node.kubelet.socket) in (await failure(shim.call()))[1]
    await node.kubelet.start()
    await eventually(shim.names, ["web"])
    assert logged("waiting for the kubelet") == 1


async def test_a_kubelet_that_is_not_up_yet_is_waited_for(node):
    await node.kubelet.stop()
    async with running(node.flags) as shim:
        assert (await failure(shim.call()))[0] == "UNAVAILABLE"
        await node.kubelet.start()
        await eventually(shim.names, ["web"])


async def restart_listing(node, *pods):
    entries = [render.entry(each) for each in pods]
    await node.kubelet.stop()
    node.kubelet.listing = v1.ListPodResourcesResponse(pod_resources=entries).SerializeToString
    await asyncio.sleep(0.05)
    await node.kubelet.start()


@pytest.mark.parametrize("get", ["enabled", "disabled"])
@pytest.mark.parametrize("some", [False, True])
async def test_the_short_list_of_a_restarted_kubelet_is_never_served(node, get, some):
    node.kubelet.get = get
    database = node.run(pod("db"))
    async with running(node.flags, quick(kubelet_startup=5)) as shim:
        await restart_listing(node, *[database] * some)
        for call in (
            shim.call(timeout=0.6),
            shim.call(api.LIST_V1ALPHA1, timeout=0.6),
            shim.get("web", timeout=0.6),
        ):
            code, text = await failure(call)
            assert code == "UNAVAILABLE"
            assert "just started" in text
        patient = asyncio.ensure_future(shim.names())
        await asyncio.sleep(0.1)
        node.kubelet.listing = node.listing
        assert await patient == ["db", "web"]


async def test_a_pending_pod_is_missed_only_if_the_kubelet_had_admitted_it(node):
    starting = node.admit(pod("starting", cpus=4))
    node.bind(pod("bound"))
    async with running(node.flags) as shim:
        await restart_listing(node, node.web)
        assert "just started" in (await failure(shim.call(timeout=0.6)))[1]
        await restart_listing(node, node.web, starting)
        await eventually(shim.names, ["starting", "web"], timeout=5)


async def test_the_wait_for_a_new_kubelet_ends_and_begins_again_with_each_restart(node):
    async with running(node.flags, quick(kubelet_startup=1.5)) as shim:
        for _ in range(2):
            await restart_listing(node)
            assert "just started" in (await failure(shim.call(timeout=0.6)))[1]
            assert await shim.names() == ["web"]  # From the checkpoints.


@pytest.mark.parametrize("restarts", [0, 1])
async def test_a_pod_that_an_old_kubelet_never_lists_is_not_waited_for(node, restarts):
    def age_the_socket():
        os.utime(node.kubelet.socket, (time.time() - 60,) * 2)

    node.api.put(render.pod_object(pod("orphan", phase="Running"), NAME))
    age_the_socket()
    async with running(node.flags) as shim:
        for _ in range(restarts):  # Long ago, and nobody has called since.
            await restart_listing(node, node.web)
            age_the_socket()
        assert await shim.names() == ["web"]


async def test_the_log_names_what_a_new_kubelet_is_waited_for(node, shim, logged):
    await restart_listing(node)
    await failure(shim.call(timeout=1))
    assert logged("these running pods: default/web") == 1


async def test_a_restart_behind_a_relay_with_an_old_socket_is_noticed(node):
    os.utime(node.kubelet.socket, (1, 1))
    async with running(node.flags) as shim:
        await restart_listing(node)
        os.utime(node.kubelet.socket, (1, 1))
        assert "just started" in (await failure(shim.call(timeout=1)))[1]


async def test_allocatable_waits_for_the_device_plugins_of_a_new_kubelet(node, logged):
    whole = node.kubelet.allocatable
    without = render.allocatable(node.managers)
    without.ClearField("devices")
    async with running(node.flags, kubelet_dir=node.root) as shim:
        node.kubelet.allocatable = without.SerializeToString()
        await restart_listing(node, node.web)
        code, text = await failure(shim.call(api.ALLOCATABLE, timeout=1))
        assert (code, "1 of its resources" in text) == ("UNAVAILABLE", True)
        assert logged("these resources: example.com/vf") == 1
        patient = asyncio.ensure_future(shim.call(api.ALLOCATABLE))
        await asyncio.sleep(0.1)
        node.kubelet.allocatable = whole
        assert await patient == whole

        node.kubelet.allocatable = without.SerializeToString()  # The plugin is gone for good.
        await restart_listing(node, node.web)
        os.utime(node.kubelet.socket, (1, 1))
        assert await shim.allocatable() == without


async def test_a_hung_call_fails_clearly_and_wedges_no_other(node, shim):
    hung = asyncio.Event()

    async def hang_once(*_):
        node.kubelet.intercept = None
        hung.set()
        await asyncio.Event().wait()

    node.kubelet.intercept = hang_once
    stuck = asyncio.ensure_future(failure(shim.call(timeout=2)))
    await hung.wait()
    assert await shim.names() == ["web"]
    assert await stuck == ("DEADLINE_EXCEEDED", "the kubelet's answer was not ready in time")


async def test_a_caller_without_a_deadline_gets_one(node):
    async with running(node.flags, quick(call=0.3)) as shim:
        node.kubelet.intercept = lambda *_: asyncio.Event().wait()
        assert (await failure(shim.call(timeout=None)))[0] == "DEADLINE_EXCEEDED"


@pytest.mark.parametrize(
    "garbage", [b"\xff\xff\xff", b"\x0a\x05\x0a\x7fabc", b"\x0a\x03\x0a\x01\xff"]
)
@pytest.mark.parametrize("method", [api.LIST, api.GET, api.LIST_V1ALPHA1])
async def test_bytes_that_do_not_parse_are_an_error(node, shim, method, garbage):
    node.kubelet.intercept = lambda *_: asyncio.sleep(0, garbage)
    code, text = await failure(shim.call(method))
    assert code == "INTERNAL"
    assert text.startswith("cannot parse the kubelet's reply")
    node.kubelet.intercept = None
    assert await shim.names() == ["web"]


@pytest.mark.parametrize("method", [api.LIST, api.GET, api.ALLOCATABLE, api.LIST_V1ALPHA1])
async def test_ok_without_a_message_is_not_an_empty_reply(node, method):
    silence = grpc.unary_stream_rpc_method_handler(_nothing)
    node.kubelet.service = lambda _: silence
    async with running(node.flags) as shim:
        code, text = await failure(shim.call(method))
    assert (code, text.endswith("answered OK with no reply")) == ("INTERNAL", True)


async def _nothing(*_):
    pass


async def test_rate_limit_refusals_are_retried_within_the_deadline(node, shim):
    refusals = 3

    async def refuse(_, __, context):
        nonlocal refusals
        if refusals:
            refusals -= 1
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")

    node.kubelet.intercept = refuse
    assert await shim.names() == ["web"]
    refusals = 1000
    assert await failure(shim.call(timeout=0.8)) == ("RESOURCE_EXHAUSTED", "rejected by rate limit")


async def test_32_clients_see_no_refusal_and_the_kubelet_at_most_50_calls_a_second(node):
    node.kubelet.rate_limited = True

    async def hammer(number):
        async with Client(holders_socket(node.flags["listen"])) as client:
            for _ in range(30):
                assert await client.names() == ["web"]
                await client.call(api.ALLOCATABLE if number % 2 else api.LIST)

    async with running(node.flags, Timing()):  # The real pace.
        await asyncio.gather(*map(hammer, range(32)))
    times = [moment for moment, _ in node.kubelet.calls]
    assert 50 < len(times) < 32 * 60 / 4
    assert len(times) - 1 <= 50 * (times[-1] - times[0])


async def test_a_shared_call_outlives_a_caller_that_gives_up(node):
    sent, release = asyncio.Event(), asyncio.Event()

    async def hold(*_):
        sent.set()
        await release.wait()

    async with running(node.flags, quick(kubelet_gap=2)) as shim:
        await shim.names()  # The next call has to wait its turn, and both callers join it.
        node.kubelet.intercept = hold
        before = len(node.kubelet.calls)
        impatient, patient = (
            asyncio.ensure_future(shim.names()),
            asyncio.ensure_future(shim.names()),
        )
        await sent.wait()
        impatient.cancel()
        await eventually(lambda: shim.metric("calls_total", code="CANCELLED"), 1)
        release.set()
        assert await patient == ["web"]
        assert len(node.kubelet.calls) == before + 1

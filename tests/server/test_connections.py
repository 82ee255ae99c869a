"""A connection lasts as one to the kubelet does, until its shim hands over."""

import asyncio
from contextlib import suppress

from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from shim.api import v1_pb2 as v1
from tests.support.harness import Client, eventually, never_reading, quick, running, serving

GOAWAY = 7


async def farewells(stream, seconds):
    """Each GOAWAY within that time, and the connection's end."""
    found = []
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while header := await stream.read(9):
                await stream.readexactly(int.from_bytes(header[:3]))
                found += ["GOAWAY"] * (header[3] == GOAWAY)
            found.append("closed")
    return found


async def test_a_client_is_asked_to_leave_only_once_a_successor_serves(node):
    async with serving(node.flags), never_reading(node.flags["listen"], calls=0) as stream:
        assert await farewells(stream, 3) == []
        async with serving(node.flags):
            assert await farewells(stream, 3) == ["GOAWAY"]


async def test_a_stream_outlasts_every_limit_on_calls(node):
    request = reflection_pb2.ServerReflectionRequest(list_services="")
    async with running(node.flags, quick(call=0.2, unread_connection=0.2)) as shim:
        stream = reflection_pb2_grpc.ServerReflectionStub(shim.channel).ServerReflectionInfo()
        await shim.names()
        await asyncio.sleep(3)
        await stream.write(request)
        assert (await stream.read()).list_services_response.service
        stream.cancel()


async def test_a_client_keeps_its_connection_when_the_socket_is_deleted(node):
    async with running(node.flags, quick(socket_check=60)) as shim:
        await shim.names()
        shim.path.unlink()
        await asyncio.sleep(0.5)
        assert await shim.names() == ["web"]


async def test_a_client_that_grants_a_window_and_reads_nothing_is_closed_and_no_other(node):
    filler = v1.PodResources(name="big", containers=[{"name": "x" * 2**22}])
    reply = node.listing() + v1.ListPodResourcesResponse(pod_resources=[filler]).SerializeToString()
    node.kubelet.listing = lambda: reply
    async with (
        running(node.flags, quick(unread_connection=1)) as shim,
        never_reading(shim.path, calls=0) as bystander,
        never_reading(shim.path, calls=1, window=2**30) as stream,
    ):
        await eventually(lambda: shim.metric("calls_total"))
        await asyncio.sleep(2)
        assert len(await asyncio.wait_for(stream.read(), 20)) < len(reply)
        assert await farewells(bystander, 0.1) == []
        async with Client(shim.path) as client:
            assert await client.names() == ["big", "web"]

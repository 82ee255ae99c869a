"""The worst nodes and the worst clients. What they cost in memory is in the benchmarks."""

import asyncio
import gzip
import io
import tarfile
from contextlib import AsyncExitStack, closing, suppress

import pytest

from shim.api import v1_pb2 as v1
from shim.base import limits
from shim.base.timing import Timing
from shim.sim import render
from shim.sim.node import NAME
from tests.support.harness import Client, eventually, never_reading, pod, quick, running


def flood(node, count, padding):
    for number in range(count):
        rejected = node.reject(pod(f"rejected-{number}"), "TopologyAffinityError")
        node.api.put(render.pod_object(rejected, NAME) | {"padding": "x" * padding})
    reply = node.listing()
    node.kubelet.listing = lambda: reply


@pytest.mark.parametrize(("count", "padding"), [(5000, 0), (300, 9000)], ids=["many", "large"])
async def test_a_list_too_long_for_one_page_is_paged_and_all_is_dropped(
    node, monkeypatch, count, padding
):
    monkeypatch.setattr(limits, "LIST_PAGE_BYTES", limits.MIB)
    flood(node, count, padding)
    async with running(node.flags, sync_timeout="1m") as shim:
        await eventually(shim.names, ["web"])
        assert await shim.metric("terminated_pods") == count + 1
        for number in range(count):
            node.api.delete("default", f"rejected-{number}")
        await eventually(lambda: shim.metric("terminated_pods"), 1)
        assert await shim.names() == ["web"]


async def test_a_node_past_the_limit_in_pods_is_refused_by_name(node, monkeypatch, logged):
    monkeypatch.setattr(limits, "PODS", 10)
    for number in range(10):
        node.api.put(render.pod_object(pod(f"p{number}"), NAME))
    async with running(node.flags, sync_timeout="0s") as shim:
        await eventually(lambda: logged("past the limit of 10 pods; delete finished ones"))
        assert await shim.names() == ["job", "web"]


async def test_2000_gets_at_once_share_a_few_lists(node):
    node.kubelet.get, node.kubelet.rate_limited = "enabled", True
    async with running(node.flags, Timing(call=60)) as shim:
        names = [f"absent-{n}" if n % 2 else "web" for n in range(2000)]
        results = await asyncio.gather(
            *(shim.get(name, timeout=60) for name in names), return_exceptions=True
        )
    assert {result.name for result in results[::2]} == {"web"}
    assert [result.details() for result in results[1::2]] == [
        f"pod {name} in namespace default not found" for name in names[1::2]
    ]
    assert len(node.kubelet.calls) < 500


async def test_a_client_that_never_reads_is_refused_and_others_are_served(node):
    filler = v1.PodResources(name="big", containers=[{"name": "x" * 3 * 2**20}])
    reply = node.listing() + v1.ListPodResourcesResponse(pod_resources=[filler]).SerializeToString()
    node.kubelet.listing = lambda: reply
    async with running(node.flags, quick(unread_reply=2)) as shim:
        async with never_reading(shim.path, calls=50):
            await eventually(lambda: shim.metric("calls_total"), 50)
            assert await shim.metric("calls_total", code="RESOURCE_EXHAUSTED") >= 40
            assert await shim.names() == ["big", "web"]
        assert await asyncio.gather(*(shim.names() for _ in range(20))) == [["big", "web"]] * 20


async def test_the_connection_of_a_client_that_never_reads_is_closed_in_the_end(node):
    async with (
        running(node.flags, quick(unread_connection=0.5)) as shim,
        never_reading(shim.path, calls=1) as stream,
    ):
        await asyncio.wait_for(stream.read(), 30)
        assert stream.at_eof()


async def test_requests_whose_headers_never_end_lock_nobody_out(node):
    async with running(node.flags, quick(http_connection=3600)) as shim, AsyncExitStack() as stack:
        streams = []
        for _ in range(200):
            stream, writer = await asyncio.open_connection("127.0.0.1", shim.port)
            stack.callback(writer.close)
            writer.write(b"GET /livez HTTP/1.1\r\nHost: x\r\n")
            streams.append(stream)
        assert (await shim.http("/livez"))[0] == 200
        await eventually(lambda: sum(not (s.at_eof() or s.exception()) for s in streams) <= 64)
        async with Client(shim.path) as client:
            assert await client.names() == ["web"]


@pytest.mark.parametrize(
    "more", [b"", b"X: y\r\n" * 200, b"X: " + b"y" * 9000], ids=["time", "count", "size"]
)
async def test_each_request_whose_headers_never_end_is_cut_off(node, more):
    async with running(node.flags, quick(http_connection=3600 if more else 0.2)) as shim:
        stream, writer = await asyncio.open_connection("127.0.0.1", shim.port)
        writer.write(b"GET /livez HTTP/1.1\r\nHost: x\r\n" + more)
        answer = await asyncio.wait_for(stream.read(), 30)
        writer.close()
    assert answer[9:12] == (b"400" if more else b"")


async def test_a_request_past_32_kib_is_cut_off_before_it_is_parsed(shim):
    async def answer(headers):
        stream, writer = await asyncio.open_connection("127.0.0.1", shim.port)
        filler = (b"X: " + b"y" * 8000 + b"\r\n") * headers
        writer.write(b"GET /livez HTTP/1.1\r\nHost: x\r\n" + filler + b"\r\n")
        with closing(writer), suppress(ConnectionError):
            return await stream.readline()

    assert await answer(4) == b"HTTP/1.1 200 OK\r\n"
    assert not await answer(5)


def tar_of(name, size, kind=tarfile.REGTYPE):
    """Only the header: what is past a limit has to be refused before it is read."""
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf()


def whole_tar(**files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name.replace("_", "."))
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: tar_of("pods.json", 65 * 2**20), "pods.json: it is past the limit of 64 MiB"),
        (lambda: tar_of("cgroups.txt", 9 * 2**20), "cgroups.txt: it is past the limit of 8 MiB"),
        (lambda: tar_of("x", 2**30, tarfile.XHDTYPE), "far more than a snapshot"),
        (lambda: whole_tar(pods_json=b'{"items": [' + b"{}," * 300_000 + b"{}]}"), "208000 items"),
        (lambda: whole_tar(list_pb=b"\x0a\x00" * 70_000), "limit of 52000 pods"),
        (lambda: whole_tar(list_json=b'{"x": [' + b"0," * 300_000 + b"0]}"), "250000 values"),
        (lambda: whole_tar(cgroups_txt=b"\n" * 200_000), "100000 lines"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_small_archive_that_would_be_large_in_memory_is_refused(
    in_process, tmp_path, make, cause
):
    (tmp_path / "node.tgz").write_bytes(gzip.compress(make()))
    status, _, err = in_process("zones", "--from", tmp_path / "node.tgz")
    assert (status, cause in err) == (2, True), err

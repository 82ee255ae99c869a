"""Runs the real shim, in this process or its own, and calls it through real sockets."""

import asyncio
import dataclasses
import inspect
import io
import json
import socket
import sys
import tarfile
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import grpc
from prometheus_client.parser import text_string_to_metric_families

from shim import api
from shim.api import v1_pb2 as v1
from shim.api import v1alpha1_pb2 as v1alpha1
from shim.base.timing import Timing
from shim.program.flags import resolve
from shim.server.process import serve
from shim.server.standby import is_listening
from shim.sim.apiserver import refusal
from shim.sim.managers import MI, Container, Pod
from shim.sim.node import NAME

ROOT = Path(__file__).parents[2]
RECORDINGS = ROOT / "tests/recordings"
CASES = ROOT / "tests/cases"
SITUATIONS = sorted(str(path.relative_to(RECORDINGS)) for path in RECORDINGS.glob("*/*/"))
NO_OPTIONS = f"--kubelet-config={ROOT}/tests/support/no-options.yaml"
COMMAND = (sys.executable, "-m", "shim")

QUICK = Timing(
    kubelet_gap=0.001,
    confirmation_pause=(0.05, 0.1),
    lookup_gap=0.01,
    watch_probation=0.05,
    backoff=(0.05, 0.2),
    socket_check=0.05,
    wake_gap=0.1,
    binding=0.05,
)


def quick(**changes):
    return dataclasses.replace(QUICK, **changes)


def pod(name, *, cpus=0, memory=64 * MI, **more):
    return Pod(name, (Container(cpus=cpus, memory=memory),), **more)


def hiding_devices(name, **more):
    """It holds three devices, and the kubelet lists nothing for it."""
    return Pod(name, (Container("init", devices=3, role="init"), Container()), **more)


def publish_method(node, method):
    attribute = {"name": "nodeTopologyPodsFingerprintMethod", "value": method}
    node.api.topologies = {NAME: {"zones": [], "attributes": [attribute]}}


def truth(situation):
    return json.loads((RECORDINGS / situation / "truth.json").read_text())


def holders_socket(listen):
    return Path(listen).parent / "holders" / Path(listen).name


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


async def forbid_look_ups(_, request):
    """An interceptor. One pod is asked for with a get or, where that is forbidden, with a list."""
    if request.path.startswith("/api/v1/namespaces/"):
        return refusal(403, "Forbidden")


async def eventually(probe, *expected, timeout=20, interval=0.01):
    """Wait until probe() is true or, if a value is given, equal to it."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            value = probe()
            value = await value if inspect.isawaitable(value) else value
            if value == expected[0] if expected else value:
                return value
        except grpc.aio.AioRpcError as error:
            value = error
        assert time.monotonic() < deadline, f"still {value!r}, not {expected or 'true'}"
        await asyncio.sleep(interval)


async def failure(call):
    try:
        reply = await call
    except grpc.aio.AioRpcError as error:
        return error.code().name, error.details()
    raise AssertionError(f"the call succeeded: {reply!r}")


class Client:
    def __init__(self, path, port=None):
        self.path, self.port = Path(path), port

    async def __aenter__(self):
        self.channel = grpc.aio.insecure_channel(
            f"unix:{self.path}",
            [
                ("grpc.max_receive_message_length", -1),
                ("grpc.use_local_subchannel_pool", 1),
                ("grpc.default_authority", "localhost"),
                ("grpc.initial_reconnect_backoff_ms", 100),
                ("grpc.max_reconnect_backoff_ms", 100),
            ],
        )
        return self

    async def __aexit__(self, *_):
        await self.channel.close()

    async def call(self, method=api.LIST, request=b"", *, timeout=10, **options):
        return await self.channel.unary_unary(method)(request, timeout=timeout, **options)

    async def pods(self, **options):
        return v1.ListPodResourcesResponse.FromString(await self.call(**options)).pod_resources

    async def names(self, **options):
        return sorted(entry.name for entry in await self.pods(**options))

    async def alpha(self):
        reply = await self.call(api.LIST_V1ALPHA1)
        return v1alpha1.ListPodResourcesResponse.FromString(reply).pod_resources

    async def allocatable(self):
        return v1.AllocatableResourcesResponse.FromString(await self.call(api.ALLOCATABLE))

    async def get(self, name, namespace="default", **options):
        request = v1.GetPodResourcesRequest(pod_name=name, pod_namespace=namespace)
        reply = await self.call(api.GET, request.SerializeToString(), **options)
        return v1.GetPodResourcesResponse.FromString(reply).pod_resources

    async def http(self, path):
        async with aiohttp.request("GET", f"http://127.0.0.1:{self.port}{path}") as response:
            return response.status, await response.text()

    async def metric(self, name, **labels):
        families = text_string_to_metric_families((await self.http("/metrics"))[1])
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"podresources_shim_{name}"
            and labels.items() <= sample.labels.items()
        )


@asynccontextmanager
async def running(flags, timing=QUICK, *, wait=True, **more):
    """The shim in this process, where its intervals can be shortened and its log is captured.

    Yields a client of the holders' socket, with one of the other socket as `exporters`.
    """
    port, stop = free_port(), asyncio.Event()
    settings = resolve({**flags, "http": f"127.0.0.1:{port}", **more}, environ={})
    task = asyncio.create_task(serve(settings, stop, timing))
    try:
        async with (
            Client(holders_socket(settings.listen), port) as client,
            Client(settings.listen, port) as client.exporters,
        ):
            client.task, client.stop = task, stop
            if wait:
                await eventually(lambda: task.done() or is_listening(settings.listen))
            yield client
    finally:
        stop.set()
        await task


def arguments(flags):
    return [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in flags.items()
        if value is not None
    ]


@asynccontextmanager
async def process(*command, **options):
    options = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE, **options}
    child = await asyncio.create_subprocess_exec(*map(str, command), **options)
    try:
        yield child
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.communicate()


@asynccontextmanager
async def serving(flags, **options):
    """The shim in its own process, once it has the socket."""
    path = Path(flags["listen"])
    before = path.stat() if path.exists() else None
    async with process(*COMMAND, "serve", *arguments(flags), **options) as child:
        await eventually(lambda: child.returncode is not None or _is_new(path, before))
        assert child.returncode is None, await child.communicate()
        yield child


def _is_new(path, before):
    return path.exists() and (not before or path.stat().st_ctime_ns != before.st_ctime_ns)


async def download(shim):
    async with aiohttp.request("GET", f"http://127.0.0.1:{shim.snapshot_port}/snapshot") as reply:
        data = await reply.read()
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return {each.name: tar.extractfile(each).read() for each in tar}


async def command(*words, stdin=b"", text=True, **options):
    """Run a command to its end; return its status, standard output and standard error."""
    async with process(*COMMAND, *words, stdin=asyncio.subprocess.PIPE, **options) as child:
        out, err = await child.communicate(stdin)
    assert b"Traceback" not in err, err.decode()
    return child.returncode, out.decode() if text else out, err.decode()


@asynccontextmanager
async def polling(call, interval=0.005):
    """Collect (started, ended, result or error) for each call, until the block ends."""
    results, done = [], False

    async def poll():
        while not done:
            started = time.monotonic()
            try:
                result = await call()
            except grpc.aio.AioRpcError as error:
                result = error
            results.append((started, time.monotonic(), result))
            await asyncio.sleep(interval)

    task = asyncio.create_task(poll())
    try:
        await eventually(lambda: results or task.done())
        yield results
    finally:
        done = True
        await task


@asynccontextmanager
async def never_reading(path, *, calls, window=0):
    """An HTTP/2 client that asks for Lists, and grants their replies that window."""

    def frame(kind, flags, stream, payload):
        return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload

    fields = {
        ":method": "POST",
        ":scheme": "http",
        ":path": api.LIST,
        ":authority": "localhost",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    headers = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in fields.items()).encode()
    stream, writer = await asyncio.open_unix_connection(path)
    settings = frame(4, 0, 0, b"\0\4" + window.to_bytes(4)) + frame(8, 0, 0, (2**30).to_bytes(4))
    writer.write(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings)
    await stream.readexactly(int.from_bytes((await stream.readexactly(9))[:3]))
    writer.write(frame(4, 1, 0, b""))
    for number in range(1, 2 * calls, 2):
        writer.write(frame(1, 4, number, headers) + frame(0, 1, number, bytes(5)))
    try:
        yield stream
    finally:
        writer.close()

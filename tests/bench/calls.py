"""What a List costs, alone and in a crowd."""

import asyncio
import shutil
import sys
import time
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from tests.bench import rig
from tests.support.harness import Client, eventually, polling

_PACE = 0.025  # Slower than the shim's own pacing, which would otherwise count as latency.
_CASES = ((25, 600), (250, 600), (2500, 300))


async def side_by_side(cases=_CASES):
    for count, rounds in cases:
        async with rig.full_node(count) as node, AsyncExitStack() as stack:
            subjects = {
                name: await stack.enter_async_context(subject) for name, subject in _subjects(node)
            }
            live = count - len(range(3, count, 10))
            await eventually(partial(_length, subjects["shim"].holders), live)
            await _take_turns(subjects, 60)
            servers = {name: client for name, client in subjects.items() if name != "direct"}
            before = {name: rig.cpu_seconds(client) for name, client in servers.items()}
            latencies = await _take_turns(subjects, rounds)
            cpu = {name: rig.cpu_seconds(each) - before[name] for name, each in servers.items()}
            print(f"{count} pods, a reply of {len(node.kubelet.listing())} bytes")
            for name, client in subjects.items():
                line = f"  {name:18} {rig.percentiles(latencies[name])}"
                if name in servers:
                    line += f", CPU {1000 * cpu[name] / rounds:5.2f} ms"
                    line += f" = {cpu[name] / cpu['bare']:4.2f} x bare"
                    line += f", peak RSS {rig.memory_mib(client, 'VmHWM'):3.0f} MiB"
                print(line)


def _subjects(node):
    upstream, relay, bare = node.kubelet.socket, node.directory / "socat", node.directory / "bare"
    yield "direct", Client(upstream)
    if shutil.which("socat"):
        yield "socat", rig.server(relay, "socat", f"UNIX-LISTEN:{relay}", f"UNIX:{upstream}")
    script = Path(__file__).with_name("bare.py")
    yield "bare", rig.server(bare, sys.executable, script, upstream, bare)
    yield "shim", rig.shim(node)


async def _length(client):
    return len(await client.pods())


async def _take_turns(subjects, rounds):
    """Interleaved, so that whatever else the machine does falls on all alike."""
    latencies = {name: [] for name in subjects}
    for _ in range(rounds):
        for name, client in subjects.items():
            await asyncio.sleep(_PACE / len(subjects))
            started = time.perf_counter()
            await client.call()
            latencies[name].append(time.perf_counter() - started)
    return latencies


async def crowd(seconds=10):
    async with rig.full_node(250) as node, rig.shim(node) as shim:
        node.kubelet.rate_limited = True
        for name, path in (("direct", node.kubelet.socket), ("shim", shim.path)):
            await asyncio.sleep(1)
            async with AsyncExitStack() as stack:
                clients = [await stack.enter_async_context(Client(path)) for _ in range(32)]
                logs = [await stack.enter_async_context(polling(c.call, 0)) for c in clients]
                began = time.monotonic()
                await asyncio.sleep(seconds)
            results = [r for log in logs for _, ended, r in log if 0 < ended - began < seconds]
            answers = sum(isinstance(result, bytes) for result in results)
            line = f"{name:6} {answers / seconds:5.0f} answers/s, {len(results) - answers} refusals"
            if name == "shim":
                upstream = sum(0 < at - began < seconds for at, _ in node.kubelet.calls)
                line += f"; the kubelet saw {upstream / seconds:.0f} calls/s"
            print(line)

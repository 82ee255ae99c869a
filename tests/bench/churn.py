"""What it costs when pods are replaced: the watch, the checkpoints and the List all change."""

import asyncio
from statistics import mean

import grpc

from shim import api
from shim.api import state_pb2 as wire
from shim.scheduler.shims import CHANNEL_OPTIONS
from shim.sim.node import NAME
from tests.bench import rig
from tests.support.harness import free_port

_SETTINGS = '{"topologyManagerPolicy": "single-numa-node"}'
_STEP = 0.6  # Five steps make a pod's life, and each is far enough from the last to wake anew.


async def list_after_a_change(rounds=200):
    async with rig.full_node(250) as node:
        churn = rig.Churn(node)
        async with rig.shim(node) as shim:
            costs = [await _replace_and_list(churn, shim) for _ in range(20 + rounds)][20:]
    changed, steady = (1000 * mean(each) for each in zip(*costs, strict=True))
    print(f"CPU for a List of 250 pods: {steady:.2f} ms when steady, and {changed:.2f} ms")
    print(f"after a pod has been replaced, or {changed / steady:.1f} times as much")


async def _replace_and_list(churn, shim):
    """The CPU of the first List after the change, and of one after that."""
    list(churn.steps())
    costs = []
    for _ in range(3):  # The second may read a checkpoint again, since that was so young.
        await asyncio.sleep(0.03)
        before = rig.cpu_seconds(shim)
        await shim.call()
        costs.append(rig.cpu_seconds(shim) - before)
    return costs[0], costs[-1]


async def with_an_exporter_or_an_extender(pods=8):
    async with rig.full_node(250) as node:
        churn, file, address = (
            rig.Churn(node),
            node.directory / "notify",
            f"127.0.0.1:{free_port()}",
        )
        flags = {"state_address": address, "kubelet_settings": _SETTINGS}
        async with rig.shim_with_reader(node, notify_file=file, **flags) as shim:
            # The extender comes first: once an exporter has called, the shim works for it too.
            await _measure("an extender", node, shim, churn, pods, _follow_states(address))
            await _measure("an exporter", node, shim, churn, pods, _list_when_woken(shim, file))
            both = _list_when_woken(shim, file), _follow_states(address)
            await _measure("both", node, shim, churn, pods, *both)


async def _measure(label, node, shim, churn, pods, *clients):
    tasks = [asyncio.create_task(client) for client in clients]
    await _replace(churn, 2)
    node.kubelet.calls.clear()
    before = _cpu_of_both(shim)
    await _replace(churn, pods)
    each = (_cpu_of_both(shim) - before) / pods
    for task in tasks:
        assert task.cancel(), task.exception()
    print(
        f"with {label}, a pod every {5 * _STEP:.0f} s costs {each / (5 * _STEP):.2%} of a core,",
        f"and {len(node.kubelet.calls) / pods:.1f} calls to the kubelet",
    )


async def _follow_states(address):
    request = wire.WatchRequest(node=NAME).SerializeToString()
    async with grpc.aio.insecure_channel(address, CHANNEL_OPTIONS) as channel:
        async for data in channel.unary_stream(api.WATCH_STATE)(request, wait_for_ready=True):
            assert not wire.State.FromString(data).doubt


def _cpu_of_both(shim):
    return rig.cpu_seconds(shim) + rig.cpu_seconds(shim.reader)


async def _replace(churn, pods):
    for _ in range(pods):
        for _ in churn.steps():
            await asyncio.sleep(_STEP)


async def _list_when_woken(shim, file):
    seen = file.stat().st_mtime_ns
    while True:
        await asyncio.sleep(0.01)
        if (touched := file.stat().st_mtime_ns) != seen:
            seen = touched
            await shim.call()

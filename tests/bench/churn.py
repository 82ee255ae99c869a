"""What it costs when pods are replaced: the watch, the checkpoints and the List all change."""

import asyncio
from collections import Counter
from statistics import mean

from tests.bench import rig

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


async def with_a_woken_exporter(pods=30):
    async with rig.full_node(250) as node:
        churn, file = rig.Churn(node), node.directory / "notify"
        async with rig.shim_with_reader(node, notify_file=file) as shim:
            exporter = asyncio.create_task(_list_when_woken(shim, file))
            await _replace(churn, 2)
            node.kubelet.calls.clear()
            before = _cpu_of_both(shim)
            await _replace(churn, pods)
            each = (_cpu_of_both(shim) - before) / pods
            assert exporter.cancel(), exporter.exception()
    calls = Counter(method.rpartition("/")[2] for _, method in node.kubelet.calls)
    by_method = ", ".join(f"{count / pods:.1f} {method}" for method, count in calls.items())
    print(f"each pod: {1000 * each:.0f} ms of CPU, {calls.total() / pods:.1f} calls ({by_method})")
    print(f"one pod every {5 * _STEP:.0f} s: {each / (5 * _STEP):.2%} of a core")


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

"""How soon a change shows."""

import asyncio
import random
import shutil
import time

from tests.bench import rig
from tests.support import lab
from tests.support.harness import eventually, pod
from tests.support.simulation import simulate


async def phase_change():
    if not shutil.which("micromamba"):
        print("not measured: the lab's API server needs micromamba")
        return
    with lab.started("api"):
        async with rig.full_node(250) as node, lab.admin() as admin:
            pods = "/api/v1/namespaces/default/pods"
            await admin.delete(pods, params={"gracePeriodSeconds": 0})
            for each in node.managers.pods:
                await admin.post(pods, json=lab.pod(each.name))
            flags = {"node_name": lab.NODE, "kubeconfig": lab.KUBECONFIG}
            delays = []
            async with rig.shim(node, **flags) as shim:
                for each in node.managers.pods:
                    await asyncio.sleep(random.uniform(0.05, 0.1))
                    await admin.patch(
                        f"{pods}/{each.name}/status",
                        json={"status": {"phase": "Succeeded"}},
                        headers={"Content-Type": "application/merge-patch+json"},
                    )
                    written = time.perf_counter()
                    while each.name.encode() in await shim.holders.call():
                        assert time.perf_counter() < written + 10, "the pod is never dropped"
                    delays.append(time.perf_counter() - written)
    print(f"from the API server's write to a corrected reply: {rig.percentiles(delays)}")


async def restart_and_wake(times=20):
    async with simulate() as node:
        node.run(pod("web"))
        file = node.directory / "notify"
        async with rig.shim(node, notify_file=file) as shim:
            returns, wakes = [], []
            for number in range(times):
                job = node.run(pod(f"job-{number}"))
                await asyncio.sleep(1.1)
                touched = file.stat().st_mtime_ns
                node.finish(job)
                wakes.append(
                    await _until(lambda touched=touched: file.stat().st_mtime_ns > touched)
                )

                await node.kubelet.stop()
                await asyncio.gather(shim.call(), return_exceptions=True)
                await asyncio.sleep(12 if number == 0 else random.uniform(0.1, 0.5))
                await node.kubelet.start()
                returns.append(await _until(shim.call))
    for what, delays in (("a pod's end to the signal", wakes), ("the kubelet's return", returns)):
        print(f"{what}: {rig.percentiles(delays)}, longest {1000 * max(delays):.0f} ms")


async def _until(probe):
    started = time.perf_counter()
    await eventually(probe, interval=0.001)
    return time.perf_counter() - started

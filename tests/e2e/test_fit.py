"""`fit` against the kubelet itself, on LAB_PROBES seeded random pods for each setting."""

import asyncio
import json
import os
import random
from collections import Counter

import aiohttp
import pytest

from shim import api
from shim.plugin.fit.answer import ask
from shim.plugin.inspection import Inspection
from shim.plugin.manifests import workload_files
from shim.snapshots import snapshot_format
from tests.e2e.probes import PODS, checkpoint_files, random_pod, remove, verdict_of_kubelet
from tests.e2e.steps import CLOSEST, SOCKET, SPREAD, STRICT, WHOLE, configure, install, uninstall
from tests.support import lab

PROBES = int(os.environ.get("LAB_PROBES", "8"))
SETTINGS = [
    *(
        f"{policy} {scope}"
        for policy in ("single-numa-node", "restricted", "best-effort")
        for scope in ("container", "pod")
    ),
    "none container",
    f"restricted container {WHOLE}",
]
if lab.ZONES > 2 and lab.MINOR >= 32:
    SETTINGS += [
        f"best-effort container {SPREAD}",
        f"none container {SPREAD} {WHOLE}",
        f"restricted container {SOCKET}",
        f"best-effort pod {SOCKET} {CLOSEST}",
        f"restricted pod {CLOSEST} {STRICT}",
        f"best-effort container {CLOSEST} {SPREAD}",
    ]


@pytest.fixture(scope="module", autouse=True)
def _kubelet_alone():
    asyncio.run(uninstall())
    yield
    asyncio.run(configure("single-numa-node container"))
    asyncio.run(install())


async def read_hardware():
    async def lines(pattern):
        return (await lab.lab("exec", f"cat /sys/devices/system/{pattern}")).splitlines()

    distances = [[*map(int, row.split())] for row in await lines("node/node?/distance")]
    documents = {
        "topology.json": dict(enumerate(await lines("node/node?/cpulist"))),
        "distances.json": dict(enumerate(distances)),
        "cpus.json": {
            "cores": sorted(set(await lines("cpu/cpu*/topology/thread_siblings_list"))),
            "sockets": sorted(set(await lines("cpu/cpu*/topology/core_siblings_list"))),
        },
    }
    assert (len(distances), len(documents["cpus.json"]["sockets"])) == (lab.ZONES, 2)
    return {name: json.dumps(document).encode() for name, document in documents.items()}


async def read_configz():
    """From the kubelet itself: the API server will not proxy to a loopback address."""
    port = (await lab.get("node", lab.NODE))["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"]
    async with aiohttp.ClientSession() as session:
        reply = await session.get(f"https://127.0.0.1:{port}/configz", ssl=False)
        return await reply.read()


async def read_node(kubelet, admin):
    files = {"list.pb": await kubelet.call(), "allocatable.pb": await kubelet.call(api.ALLOCATABLE)}
    for name, path in (("pods.json", PODS), ("node.json", f"/api/v1/nodes/{lab.NODE}")):
        files[name] = await (await admin.get(path)).read()
    return files | await checkpoint_files()


def predict(files, manifest):
    """Each outcome, in the form of `verdict_of_kubelet`."""
    (pod,) = workload_files.parse(json.dumps(manifest).encode()).pods
    answer = ask(Inspection(snapshot_format.parse(files)), pod, with_changes=False)
    return answer, [
        (
            each.reason,
            {c.name: (c.zones, c.cpu_zones) for c in each.containers if pod.spec.guaranteed},
        )
        for each in answer.outcomes
    ]


def agrees(real, predicted, *, exactly):
    """Where branches come to the same outcome, it has the CPUs' zones of them all."""
    if exactly or real[0] != predicted[0] or real[1].keys() != predicted[1].keys():
        return real == predicted
    pairs = ((real[1][name], predicted[1][name]) for name in real[1])
    return all(one[0] == other[0] and {*one[1]} <= {*other[1]} for one, other in pairs)


@pytest.mark.parametrize("settings", SETTINGS)
async def test_fit_agrees_with_the_kubelet(settings, kubelet, tmp_path):
    await configure(settings)
    fixed = await read_hardware() | {"kubelet-config.json": await read_configz()}
    chance, residents, score, wrong = random.Random(settings), [], Counter(), []
    async with lab.admin() as admin:
        for number in range(PROBES):
            manifest = random_pod(name := f"probe-{number}", chance)
            files = fixed | await read_node(kubelet, admin)
            answer, possible = predict(files, manifest)
            real = await verdict_of_kubelet(admin, manifest)
            score[real[0] or "admitted"] += 1
            score["left open"] += not answer.certain
            if not any(agrees(real, each, exactly=answer.certain) for each in possible):
                wrong.append((name, real, possible))
                for file, data in (files | {"pod.json": json.dumps(manifest).encode()}).items():
                    (tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
                    (tmp_path / name / file).write_bytes(data)
            # Some stay a while, so that the node is in ever new states.
            stays = not real[0] and chance.random() < 0.4
            residents += [name] * stays
            if not stays:
                await remove(admin, kubelet, name)
            if len(residents) > 3 or (residents and chance.random() < 0.15):
                await remove(admin, kubelet, residents.pop(chance.randrange(len(residents))))
        for name in residents:
            await remove(admin, kubelet, name)
    print(f"\n{lab.VERSION}: {PROBES - len(wrong)} of {PROBES} agree; {dict(score)}")
    assert wrong == [], f"their snapshots are in {tmp_path}"

"""`fit` against the kubelet itself, on LAB_PROBES seeded random pods for each setting."""

import asyncio
import json
import os
import random
from collections import Counter

import pytest

from shim import api
from shim.core.analysis.admission.config import Config, Policy, Scope
from shim.core.analysis.admission.fit import fit
from shim.core.analysis.inspection import Inspection
from shim.formats import manifests, snapshot
from shim.kubelet_files import CHECKPOINTS
from tests import lab
from tests.e2e.steps import VF, install, restart_kubelet, uninstall, wait

PROBES = int(os.environ.get("LAB_PROBES", "8"))
PODS = "/api/v1/namespaces/default/pods"
CONFIGS = [
    *(Config(policy, scope) for policy in Policy if policy is not Policy.NONE for scope in Scope),
    Config(Policy.NONE),
    Config(Policy.RESTRICTED, full_pcpus_only=True),
]
HARDWARE = {
    "topology.json": {"0": "0-7", "1": "8-15"},
    "cpus.json": {"cores": [f"{n}-{n + 1}" for n in range(0, 16, 2)], "sockets": ["0-7", "8-15"]},
}


async def configure(config):
    """The checkpoints go too: random pods can lose CPUs, and then the kubelet would not start."""
    edits = (
        f"s/^topologyManagerPolicy.*/topologyManagerPolicy: {config.policy}/;"
        f"s/^topologyManagerScope.*/topologyManagerScope: {config.scope}/;"
        "/^cpuManagerPolicyOptions/d"
    )
    option = """; echo 'cpuManagerPolicyOptions: {full-pcpus-only: "true"}' >>kubelet.yaml"""
    await restart_kubelet(
        f"rm /var/lib/kubelet/*_manager_state; cd /etc/lab; sed -i '{edits}' kubelet.yaml"
        + option * config.full_pcpus_only
    )


@pytest.fixture(scope="module", autouse=True)
def _kubelet_alone():
    asyncio.run(uninstall())
    yield
    asyncio.run(configure(Config(Policy.SINGLE_NUMA_NODE)))
    asyncio.run(install())


def random_pod(name, chance):
    small = chance.random() < 0.6

    def container(name):
        limits = {
            "cpu": chance.choice(
                ["500m", "1", "2", "2", "3"] + ["4", "5", "6", "8", "10"] * (not small)
            ),
            "memory": chance.choice(
                ["64Mi", "256Mi", "512Mi"] + ["900Mi", "1500Mi", "2Gi"] * (not small)
            ),
        }
        if chance.random() < 0.35:
            limits[VF] = str(chance.randint(1, 2 if small else 5))
        if chance.random() < 0.2:
            limits["hugepages-2Mi"] = chance.choice(["32Mi", "112Mi"] + ["160Mi"] * (not small))
        return lab.container(name=name, **limits)

    inits = [container(f"i{n}") for n in range(chance.choice([0, 0, 1, 1, 2]))]
    for each in inits:
        if chance.random() < 0.3 and lab.MINOR >= 29:
            each["restartPolicy"] = "Always"
    apps = [container(f"a{n}") for n in range(chance.choice([1, 1, 2]))]
    if chance.random() < 0.1:
        apps[0]["resources"]["requests"] = {"cpu": "100m"}  # Not Guaranteed.
    # For want of this volume it never gets further than admission, which is quick.
    apps[0]["volumeMounts"] = [{"name": "absent", "mountPath": "/absent"}]
    volumes = [{"name": "absent", "hostPath": {"path": "/absent", "type": "Directory"}}]
    return lab.pod(name, containers=apps, initContainers=inits, volumes=volumes)


async def checkpoint_files():
    script = "; echo; ".join(f"cat /var/lib/kubelet/{file.path}" for file in CHECKPOINTS)
    lines = (await lab.lab("exec", script)).encode().splitlines()
    return {f"kubelet/{file.path}": line for file, line in zip(CHECKPOINTS, lines, strict=True)}


async def read_node(kubelet, admin):
    files = {name: json.dumps(content).encode() for name, content in HARDWARE.items()}
    files["list.pb"], files["allocatable.pb"] = (
        await kubelet.call(),
        await kubelet.call(api.ALLOCATABLE),
    )
    for name, path in (("pods.json", PODS), ("node.json", f"/api/v1/nodes/{lab.NODE}")):
        files[name] = await (await admin.get(path)).read()
    return files | await checkpoint_files()


async def verdict_of_kubelet(admin, pod):
    created = await (await admin.post(PODS, json=pod)).json()

    async def decided():
        status = (await (await admin.get(f"{PODS}/{pod['metadata']['name']}")).json())["status"]
        return (status["phase"] == "Failed" or "containerStatuses" in status) and status

    if (status := await wait(decided, interval=0.05))["phase"] == "Failed":
        return status["reason"], {}
    state = json.loads((await checkpoint_files())["kubelet/memory_manager_state"])
    blocks = state.get("entries", {}).get(created["metadata"]["uid"], {})
    return "", {name: tuple(blocks[name][0]["numaAffinity"]) for name in blocks}


@pytest.mark.parametrize("config", CONFIGS, ids=lambda config: "-".join(map(str, config)))
async def test_fit_agrees_with_the_kubelet(config, kubelet, tmp_path):
    await configure(config)
    chance, residents, score, wrong = random.Random(repr(config)), [], Counter(), []
    async with lab.admin() as admin:

        async def remove(name):
            await admin.delete(f"{PODS}/{name}", params={"gracePeriodSeconds": 0})

            async def is_gone():
                return name not in await kubelet.names()

            await wait(is_gone, interval=0.05)

        for number in range(PROBES):
            manifest = random_pod(name := f"probe-{number}", chance)
            files = await read_node(kubelet, admin)
            (pod,) = manifests.parse(json.dumps(manifest).encode())
            possible = [
                (each.reason, {c.name: c.zones for c in each.containers if pod.spec.guaranteed})
                for each in fit(Inspection(snapshot.parse(files)), pod, config).verdicts.possible
            ]
            real = await verdict_of_kubelet(admin, manifest)
            score[real[0] or "admitted"] += 1
            score["left open"] += len(possible) > 1
            if real not in possible:
                wrong.append((name, real, possible))
                for file, data in (files | {"pod.json": json.dumps(manifest).encode()}).items():
                    (tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
                    (tmp_path / name / file).write_bytes(data)
            # Some stay a while, so that the node is in ever new states.
            stays = not real[0] and chance.random() < 0.4
            residents += [name] * stays
            if not stays:
                await remove(name)
            if len(residents) > 3 or (residents and chance.random() < 0.15):
                await remove(residents.pop(chance.randrange(len(residents))))
        for name in residents:
            await remove(name)
    print(f"\n{lab.VERSION}: {PROBES - len(wrong)} of {PROBES} agree; {dict(score)}")
    assert wrong == [], f"their snapshots are in {tmp_path}"

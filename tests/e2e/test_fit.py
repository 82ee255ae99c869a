"""`fit` against the kubelet itself, on LAB_PROBES seeded random pods for each setting."""

import asyncio
import json
import os
import random
from collections import Counter

import pytest

from shim import api
from shim.core.admission.config import Config, Policy, Scope
from shim.core.analysis.fit.answer import fit
from shim.core.analysis.inspection import Inspection
from shim.formats import manifests, snapshot
from tests import lab
from tests.e2e.probes import PODS, checkpoint_files, random_pod, remove, verdict_of_kubelet
from tests.e2e.steps import install, restart_kubelet, uninstall

PROBES = int(os.environ.get("LAB_PROBES", "8"))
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


async def read_node(kubelet, admin):
    files = {name: json.dumps(content).encode() for name, content in HARDWARE.items()}
    files["list.pb"], files["allocatable.pb"] = (
        await kubelet.call(),
        await kubelet.call(api.ALLOCATABLE),
    )
    for name, path in (("pods.json", PODS), ("node.json", f"/api/v1/nodes/{lab.NODE}")):
        files[name] = await (await admin.get(path)).read()
    return files | await checkpoint_files()


@pytest.mark.parametrize("config", CONFIGS, ids=lambda config: "-".join(map(str, config)))
async def test_fit_agrees_with_the_kubelet(config, kubelet, tmp_path):
    await configure(config)
    chance, residents, score, wrong = random.Random(repr(config)), [], Counter(), []
    async with lab.admin() as admin:
        for number in range(PROBES):
            manifest = random_pod(name := f"probe-{number}", chance)
            files = await read_node(kubelet, admin)
            (pod,) = manifests.parse(json.dumps(manifest).encode()).pods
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
                await remove(admin, kubelet, name)
            if len(residents) > 3 or (residents and chance.random() < 0.15):
                await remove(admin, kubelet, residents.pop(chance.randrange(len(residents))))
        for name in residents:
            await remove(admin, kubelet, name)
    print(f"\n{lab.VERSION}: {PROBES - len(wrong)} of {PROBES} agree; {dict(score)}")
    assert wrong == [], f"their snapshots are in {tmp_path}"

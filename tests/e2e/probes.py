"""Random pods, and the kubelet's own verdict on them."""

import json

from shim.base.kubelet_files import CHECKPOINTS
from shim.model.units import parse_cpus
from tests.e2e.steps import VF, wait
from tests.support import lab

PODS = "/api/v1/namespaces/default/pods"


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
    return held_at_admission(name, inits, apps)


def held_at_admission(name, inits, apps):
    """For want of a volume it never gets further than admission, which is quick."""
    first = apps[0] | {"volumeMounts": [{"name": "absent", "mountPath": "/absent"}]}
    volumes = [{"name": "absent", "hostPath": {"path": "/absent", "type": "Directory"}}]
    return lab.pod(name, containers=[first, *apps[1:]], initContainers=inits, volumes=volumes)


async def checkpoint_files():
    script = "; echo; ".join(f"cat /var/lib/kubelet/{file.path}" for file in CHECKPOINTS)
    lines = (await lab.lab("exec", script)).encode().splitlines()
    return {f"kubelet/{file.path}": line for file, line in zip(CHECKPOINTS, lines, strict=True)}


async def verdict_of_kubelet(admin, pod):
    """Its reason, and the zones of each container's pinned memory and exclusive CPUs."""
    created = await (await admin.post(PODS, json=pod)).json()

    async def decided():
        status = (await (await admin.get(f"{PODS}/{pod['metadata']['name']}")).json())["status"]
        return (status["phase"] == "Failed" or "containerStatuses" in status) and status

    if (status := await wait(decided, interval=0.05))["phase"] == "Failed":
        return status["reason"], {}
    files, uid = await checkpoint_files(), created["metadata"]["uid"]
    blocks, cpus = (
        json.loads(files[f"kubelet/{manager}_manager_state"]).get("entries", {}).get(uid, {})
        for manager in ("memory", "cpu")
    )

    def cpu_zones(name):
        return tuple(sorted({cpu * lab.ZONES // 16 for cpu in parse_cpus(cpus.get(name, ""))}))

    return "", {name: (tuple(blocks[name][0]["numaAffinity"]), cpu_zones(name)) for name in blocks}


async def remove(admin, kubelet, name):
    await admin.delete(f"{PODS}/{name}", params={"gracePeriodSeconds": 0})

    async def is_gone():
        return name not in await kubelet.names()

    await wait(is_gone, interval=0.05)

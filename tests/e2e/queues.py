"""More pods than the node has room for, all created at once."""

import random
from collections import Counter

from tests.e2e.steps import VF, WHOLE, wait
from tests.support import lab
from tests.support.lab import container

SCHEDULED = {"nodeName": "", "schedulerName": "numa-scheduler", "terminationGracePeriodSeconds": 1}


async def pods():
    return (await lab.get("pods"))["items"]


def work(chance, name, script, *, step, is_wide=False):
    limits = {
        "cpu": str(step * chance.randint(1, 4 // step) if not is_wide else 10),
        "memory": chance.choice(["128Mi", "384Mi", "640Mi"]) if not is_wide else "2100Mi",
    }
    if not is_wide and chance.random() < 0.4:
        limits[VF] = str(chance.randint(1, 2))
    return container(script, name=name, **limits)


def queue(kind, settings, length, **more):
    """Pods that run for 8 s. Each fits on the empty node."""
    chance, step = random.Random(f"{kind} {settings}"), 2 if WHOLE in settings else 1
    for number in range(length):
        apps, inits = [work(chance, "app", "sleep 8", step=step)], []
        if kind == "plain" and WHOLE not in settings:
            apps = [container("sleep 8", cpu="100m", memory="700Mi")]
        elif kind == "mixed" and number % 5 == 4 and "restricted" in settings:
            apps = [work(chance, "app", "sleep 8", step=step, is_wide=True)]
        elif kind == "mixed" and number % 2:
            apps.append(container("sleep 8", name="log", cpu=str(step), memory="64Mi"))
        elif kind == "inits" and number % 2 and lab.MINOR >= 29:
            inits = [container(name="side", cpu="2", memory="64Mi") | {"restartPolicy": "Always"}]
        elif kind == "inits":
            inits = [work(chance, "init", "true", step=step)]
        name = f"{kind}-{number}"
        yield lab.pod(name, containers=apps, initContainers=inits, **SCHEDULED, **more)


async def ends():
    """Wait until each pod has ended, and count the ways in which they have."""

    async def ended():
        found = await pods()
        return all(pod["status"]["phase"] in ("Succeeded", "Failed") for pod in found) and found

    found = await wait(ended, timeout=1200, interval=3)
    return Counter(pod["status"].get("reason", pod["status"]["phase"]) for pod in found)


def as_job(pod, scheduler):
    template = {"spec": pod["spec"] | {"schedulerName": scheduler}}
    spec = {"template": template, "backoffLimit": 1000}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": pod["metadata"], "spec": spec}


def cause_of(pod):
    conditions = pod["status"].get("conditions", ())
    return next(
        (each.get("message", "") for each in conditions if each["type"] == "PodScheduled"), ""
    )

"""The chart's scheduler, in front of a real kubelet. Run with -s to see the figures."""

import asyncio
import json
import random
import time
from collections import Counter

import pytest

from tests import lab
from tests.e2e.probes import PODS, random_pod, remove, verdict_of_kubelet
from tests.e2e.states import BROKEN, set_broken
from tests.e2e.steps import (
    CONFIG,
    VF,
    WHOLE,
    clear,
    configure,
    install,
    start,
    wait,
)
from tests.lab import container

pytestmark = pytest.mark.skipif(lab.MINOR < 25, reason="the chart's scheduler needs 1.25")
# Each of these takes minutes, and restarts the kubelet, whose settings older ones do not tell.
in_full = pytest.mark.skipif(lab.MINOR < 34, reason="only the newest kubelets get every case")

DEPLOYMENT = ("-n", lab.NAMESPACE, "deploy/podresources-shim-scheduler")
SCHEDULED = {"nodeName": "", "schedulerName": "numa-scheduler", "terminationGracePeriodSeconds": 1}
USUAL = "single-numa-node container"
ASK = """
import sys, urllib.request
for line in sys.stdin:
    print(urllib.request.urlopen(sys.argv[1], line.strip().encode() or None).read().decode())
"""


@pytest.fixture(scope="module", autouse=True)
def _scheduler():
    async def enable():
        await lab.lab("load-scheduler")
        values = "scheduler.enabled=true,scheduler.replicas=1"
        values += ",scheduler.image.repository=lab.test/kube-scheduler"
        await install(f"--set={values}", *[f"--set=kubelet.configFile={CONFIG}"] * (lab.MINOR < 33))
        await lab.kubectl("rollout", "status", *DEPLOYMENT, "--timeout=10m")

    async def disable():
        await install()
        label = "-lapp.kubernetes.io/name=podresources-shim-scheduler"
        await wait(lambda: lab.kubectl("get", "pods", "-n", lab.NAMESPACE, label, "-oname"), "")

    asyncio.run(enable())
    yield
    asyncio.run(disable())


@pytest.fixture
async def settings(request):
    if request.param != USUAL:
        await configure(request.param)
    yield request.param
    await clear()
    if request.param != USUAL:
        await configure(USUAL)


async def in_extender(url, *lines):
    words = ("exec", "-i", *DEPLOYMENT, "-c", "extender", "--", "python3", "-c", ASK, url)
    return await lab.kubectl(*words, stdin="\n".join(lines) + "\n")


async def metric(name):
    text = await in_extender("http://127.0.0.1:9440/metrics", "")
    lines = (
        line for line in text.splitlines() if line.startswith(f"podresources_shim_extender_{name}")
    )
    return sum(float(line.split()[-1]) for line in lines)


async def pods():
    return (await lab.get("pods"))["items"]


def cause_of(pod):
    conditions = pod["status"].get("conditions", ())
    return next(
        (each.get("message", "") for each in conditions if each["type"] == "PodScheduled"), ""
    )


def work(chance, name, script, *, step, is_wide=False):
    limits = {
        "cpu": str(step * chance.randint(1, 4 // step) if not is_wide else 10),
        "memory": chance.choice(["128Mi", "384Mi", "640Mi"]) if not is_wide else "2100Mi",
    }
    if not is_wide and chance.random() < 0.4:
        limits[VF] = str(chance.randint(1, 2))
    return container(script, name=name, **limits)


def queue(kind, settings):
    """Twenty pods that run for 8 s. Each fits on the empty node."""
    chance, step = random.Random(f"{kind} {settings}"), 2 if WHOLE in settings else 1
    for number in range(20):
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
        yield lab.pod(f"{kind}-{number}", containers=apps, initContainers=inits, **SCHEDULED)


async def run_to_the_end(manifests):
    async def ended():
        found = await pods()
        return all(pod["status"]["phase"] in ("Succeeded", "Failed") for pod in found) and found

    await lab.apply(*manifests)
    found = await wait(ended, timeout=1200, interval=3)
    return Counter(pod["status"].get("reason", pod["status"]["phase"]) for pod in found)


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        (USUAL, "inits"),
        *(
            pytest.param(*each, marks=in_full)
            for each in (
                *((USUAL, kind) for kind in ("plain", "mixed")),
                ("restricted container", "inits"),
                ("restricted pod", "mixed"),
                (f"restricted container {WHOLE}", "plain"),
            )
        ),
    ],
    indirect=["settings"],
)
async def test_a_queue_of_20_meets_no_rejection_and_finishes(settings, kind):
    began = time.monotonic()
    ends = await run_to_the_end(queue(kind, settings))
    print(f"\n{lab.VERSION} {settings}, {kind}: {dict(ends)} in {time.monotonic() - began:.0f} s")
    assert ends == {"Succeeded": 20}


@in_full
async def test_the_extenders_verdict_is_the_kubelets(state, kubelet):
    """The kubelet checks the Node's totals last, and kube-scheduler checks those itself."""
    chance = random.Random(state)
    offers = [random_pod(f"offer-{n}", chance) for n in range(20)]
    await set_broken(BROKEN if state == "unhealthy" else [])
    await wait(lambda: metric("nodes_without_state"), 0)
    await asyncio.sleep(3)  # For the last change to reach the extender.
    async with lab.admin() as admin:
        made = [
            await (await admin.post(PODS, json=p, params={"dryRun": "All"})).json() for p in offers
        ]
        requests = (json.dumps({"Pod": pod, "NodeNames": [lab.NODE]}) for pod in made)
        replies = (await in_extender("http://127.0.0.1:9443/filter", *requests)).splitlines()
        admitted = []
        for pod in offers:
            reason, _ = await verdict_of_kubelet(admin, pod)
            admitted.append(not reason or reason.startswith("OutOf"))
            await remove(admin, kubelet, pod["metadata"]["name"])
    print(f"\n{lab.VERSION} {state}: the kubelet's managers admit {sum(admitted)} of 20")
    assert 0 < sum(admitted) < 20
    assert [bool(json.loads(each)["NodeNames"]) for each in replies] == admitted, replies


async def test_a_replica_set_that_does_not_fit_leaves_pending_pods_with_their_cause():
    """The node's totals have room for three such pods, and its zones' huge pages for two."""
    app = container(cpu="1", memory="64Mi", **{"hugepages-2Mi": "80Mi"})
    spec = lab.pod_spec(app, restartPolicy="Always", **SCHEDULED)
    labels = {"app": "w"}
    template = {"metadata": {"labels": labels}, "spec": spec}
    wanted = {"replicas": 4, "selector": {"matchLabels": labels}, "template": template}
    await lab.apply(
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "w"}, "spec": wanted}
    )

    async def states():
        return sorted(
            (p["status"]["phase"], "no NUMA zone has" in cause_of(p)) for p in await pods()
        )

    try:
        await wait(states, [("Pending", True)] * 2 + [("Running", False)] * 2)
        assert await metric("rejections_total") == 0
    finally:
        await lab.kubectl("delete", "rs", "w", "--cascade=foreground")


async def test_a_pod_of_high_priority_evicts_only_where_it_is_then_admitted():
    """Without the two pods of low priority the node has 8 CPUs free, and each zone 4."""
    high = {"priorityClassName": "high"}
    await lab.apply(
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": "high"},
            "value": 9,
        }
    )
    for name, cpus, more in (
        ("a", "3", high),
        ("low-a", "3", {}),
        ("b", "4", high),
        ("low-b", "3", {}),
    ):
        await start(name, container(cpu=cpus, memory="64Mi"), **more)

    async def staying():
        return [
            p["metadata"]["name"] for p in await pods() if "deletionTimestamp" not in p["metadata"]
        ]

    await lab.apply(lab.pod("wide", container(cpu="6", memory="64Mi"), **high, **SCHEDULED))
    await wait(lambda: metric('verdicts_total{cause="no-room",verb="preempt"}'))
    await asyncio.sleep(3)
    assert await staying() == ["a", "b", "low-a", "low-b", "wide"]
    await lab.kubectl("delete", "pod", "wide")

    await start("narrow", container(cpu="4", memory="64Mi"), **high, **SCHEDULED)
    assert len({"low-a", "low-b"}.intersection(await staying())) == 1

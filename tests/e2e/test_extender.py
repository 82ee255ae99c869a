"""The chart's scheduler, in front of a real kubelet. Run with -s to see the figures."""

import asyncio
import json
import os
import random
import re
import time
from functools import partial
from itertools import chain, islice

import pytest

from tests.e2e import programs
from tests.e2e.probes import PODS, random_pod, remove, verdict_of_kubelet
from tests.e2e.queues import SCHEDULED, as_job, cause_of, ends, pods, queue
from tests.e2e.states import break_an_idle_device_in_each_zone
from tests.e2e.steps import (
    DAEMONSET,
    SCHEDULER,
    VF,
    WHOLE,
    WITH_SCHEDULER,
    clear,
    configure,
    install,
    load_kube_scheduler,
    restart_kubelet,
    rolled_out,
    scheduler_pods,
    start,
    uninstall,
    wait,
)
from tests.support import lab
from tests.support.harness import ROOT
from tests.support.lab import container

pytestmark = pytest.mark.skipif(lab.MINOR < 25, reason="the chart's scheduler needs 1.25")
# Each of these takes minutes, and restarts the kubelet, whose settings older ones do not tell.
in_full = pytest.mark.skipif(lab.MINOR < 34, reason="only the newest kubelets get every case")

QUEUE = int(os.environ.get("LAB_QUEUE", "8"))  # More than the node has room for.
USUAL = "single-numa-node container"
KILL_THE_EXTENDER = (
    "kill -KILL $(grep -l 'extender-por[t]' /proc/[0-9]*/cmdline 2>/dev/null | cut -d/ -f3)"
)
ASK = """
import sys, urllib.request
for line in sys.stdin:
    print(urllib.request.urlopen(sys.argv[1], line.strip().encode() or None).read().decode())
"""


@pytest.fixture(scope="module", autouse=True)
def _scheduler():
    async def enable():
        await load_kube_scheduler()
        await install(*WITH_SCHEDULER)
        await lab.kubectl("rollout", "status", *SCHEDULER, "--timeout=10m")

    async def disable():
        await install()
        await wait(scheduler_pods, "")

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
    words = ("exec", "-i", *SCHEDULER, "-c", "extender", "--", "python3", "-c", ASK, url)
    return await lab.kubectl(*words, stdin="\n".join(lines) + "\n")


async def metric(name):
    text = await in_extender("http://127.0.0.1:9440/metrics", "")
    lines = (
        line for line in text.splitlines() if line.startswith(f"podresources_shim_extender_{name}")
    )
    return sum(float(line.split()[-1]) for line in lines)


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        (USUAL, "inits"),
        *(
            pytest.param(*each, marks=in_full)
            for each in (
                (USUAL, "mixed"),
                ("restricted container", "inits"),
                ("restricted pod", "mixed"),
                (f"restricted container {WHOLE}", "plain"),
            )
        ),
    ],
    indirect=["settings"],
)
async def test_a_queue_meets_no_rejection_and_finishes(settings, kind):
    began = time.monotonic()
    await lab.apply(*queue(kind, settings, QUEUE))
    found = await ends()
    print(f"\n{lab.VERSION} {settings}, {kind}: {dict(found)} in {time.monotonic() - began:.0f} s")
    assert found == {"Succeeded": QUEUE}


async def bound():
    return {pod["metadata"]["name"] for pod in await pods() if pod["spec"].get("nodeName")}


@in_full
async def test_a_queue_outlasts_a_killed_extender_a_rollout_and_a_restart_of_the_kubelet():
    """Each fault comes just after a binding, while other pods wait. The first is in the burst."""

    async def roll_out():
        await lab.kubectl("rollout", "restart", *DAEMONSET)
        await rolled_out()

    async def has_bound_more_than(before):
        return await bound() - before

    kill = partial(lab.lab, "exec", KILL_THE_EXTENDER)
    # The zones have room for three pods, and the totals for four. A kubelet's end fails each
    # container that it was starting, so those restart. A rejected pod fails under any policy.
    manifests = queue("plain", USUAL, 15, restartPolicy="OnFailure")
    for fault in (kill, roll_out, partial(restart_kubelet, "true")):
        before = await bound()
        await lab.apply(*islice(manifests, 5))
        await wait(partial(has_bound_more_than, before), interval=0.05)
        assert len(await bound()) < len(await pods())
        await fault()
    assert await ends() == {"Succeeded": 15}


@programs.needs("EXPORTER", "SCHEDULER")
async def test_both_ways_meet_fewer_rejections_than_the_stock_scheduler(tmp_path):
    """The same 21 Jobs go to each scheduler in turn. A Job makes a rejected pod again."""
    kinds = (queue(kind, USUAL, 7) for kind in ("plain", "mixed", "inits"))
    manifests = [*chain.from_iterable(zip(*kinds, strict=True))]

    async def finished():
        return sum(job["status"].get("succeeded", 0) for job in (await lab.get("jobs"))["items"])

    async def rejections_by(scheduler):
        began = time.monotonic()
        await lab.apply(*(as_job(pod, scheduler) for pod in manifests))
        await wait(finished, len(manifests), timeout=1200, interval=2)
        seconds, rejected = time.monotonic() - began, len(await pods()) - len(manifests)
        print(f"\n{lab.VERSION} {scheduler}: done in {seconds:.0f} s, with {rejected} rejected")
        await clear()
        return rejected

    stock, ours = await rejections_by("default-scheduler"), await rejections_by("numa-scheduler")
    async with programs.rte(), programs.scheduler(tmp_path):
        plugins = await rejections_by(programs.SCHEDULED["schedulerName"])
    assert 0 == ours <= plugins < stock


@in_full
async def test_the_extenders_verdict_is_the_kubelets(state, kubelet):
    """The kubelet checks the Node's totals last, and kube-scheduler checks those itself."""
    chance = random.Random(state)
    offers = [random_pod(f"offer-{n}", chance) for n in range(20)]
    if state == "unhealthy":
        await break_an_idle_device_in_each_zone()
    await wait(lambda: metric("nodes_without_state"), 0)
    await asyncio.sleep(3)  # For the last change to reach the extender.
    async with lab.admin() as admin:
        # A pod that passes reserves room, so the offers share a UID. The last asks for nothing.
        requests = []
        for pod in (*offers, lab.pod("offer")):
            made = await (await admin.post(PODS, json=pod, params={"dryRun": "All"})).json()
            made["metadata"]["uid"] = "offer"
            requests.append(json.dumps({"Pod": made, "NodeNames": [lab.NODE]}))
        *replies, _ = (await in_extender("http://127.0.0.1:9443/filter", *requests)).splitlines()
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


async def priority(value):
    name = f"priority-{value}"
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    await lab.apply(kind | {"metadata": {"name": name}, "value": value})
    return {"priorityClassName": name}


async def staying():
    return [p["metadata"]["name"] for p in await pods() if "deletionTimestamp" not in p["metadata"]]


async def test_a_pod_of_high_priority_evicts_only_where_it_is_then_admitted():
    """Without the two pods of low priority the node has 8 CPUs free, and each zone 4."""
    high = await priority(9)
    for name, cpus, more in (
        ("a", "3", high),
        ("low-a", "3", {}),
        ("b", "4", high),
        ("low-b", "3", {}),
    ):
        await start(name, container(cpu=cpus, memory="64Mi"), **more)

    await lab.apply(lab.pod("wide", container(cpu="6", memory="64Mi"), **high, **SCHEDULED))
    await wait(lambda: metric('preemption_attempts_total{result="no-help"}'))
    await asyncio.sleep(3)
    assert await staying() == ["a", "b", "low-a", "low-b", "wide"]
    await lab.kubectl("delete", "pod", "wide")

    await start("narrow", container(cpu="4", memory="64Mi"), **high, **SCHEDULED)
    assert len({"low-a", "low-b"}.intersection(await staying())) == 1


async def run_with_devices(number, *names, **more):
    """The kubelet gives each the devices of the first zone that has enough."""
    quick = {"terminationGracePeriodSeconds": 1, **more}
    await asyncio.gather(*(start(name, container(**{VF: str(number)}), **quick) for name in names))


@in_full
@pytest.mark.parametrize("has_init", [False, True], ids=["plain", "with an init container"])
async def test_a_pod_that_wants_a_zones_devices_evicts_the_lower_of_two_pods(has_init):
    """The node's totals have room, so only the extender sees that an eviction is due."""
    await run_with_devices(2, "middle", "filler", **await priority(5))
    await run_with_devices(2, "low", **await priority(1))
    await lab.kubectl("delete", "pod", "filler")
    wanted = {"cpu": "2", "memory": "64Mi", VF: "4"}
    inits = [container("true", name="init", **wanted)] * has_init
    await start("high", container(**wanted), initContainers=inits, **await priority(9), **SCHEDULED)
    assert await staying() == ["high", "middle"]


@in_full
async def test_of_eight_pods_it_evicts_the_four_of_one_zone():
    """The four youngest, which kube-scheduler would take, are in both zones."""
    first, second = ["a0", "a1", "a2", "a3"], ["b0", "b1", "b2", "b3"]
    await run_with_devices(1, *first)
    await run_with_devices(1, *second)
    await lab.kubectl("delete", "pod", *first[2:])
    await run_with_devices(1, *first[2:])
    await start("high", container(**{VF: "4"}), **await priority(9), **SCHEDULED)
    assert await staying() in ([*first, "high"], [*second, "high"])


@in_full
async def test_a_queue_with_three_priorities_meets_no_rejection():
    """The pods come in the order of rising priority, and those that are evicted stay away."""
    priorities = [await priority(value) for value in (1, 5, 9)]
    for number, pod in enumerate(queue("inits", USUAL, 12)):
        await lab.apply(pod | {"spec": pod["spec"] | priorities[number // 4]})
    found = await ends()
    print(f"\n{lab.VERSION}, three priorities: {dict(found)} of 12")
    assert {f"inits-{n}" for n in range(8, 12)} <= set(await staying())
    assert await metric("rejections_total") == 0
    assert found.keys() <= {
        "Succeeded",
        "Failed",
    }  # A rejected pod has a reason, and a victim none.


@in_full
async def test_adoption_covers_pods_that_name_no_scheduler_and_leaves_a_way_back():
    async def scheduler_of(pod):
        made = await lab.kubectl(
            "create", "--dry-run=server", "-f-", "-ojson", stdin=json.dumps(pod)
        )
        return json.loads(made)["spec"]["schedulerName"]

    def unnamed(pod):
        return pod | {"spec": pod["spec"] | {"schedulerName": "default-scheduler"}}

    await install("--reset-then-reuse-values", "--set=scheduler.adopt.enabled=true")
    manifests = [*map(unnamed, queue("mixed", USUAL, 20))]
    await wait(lambda: scheduler_of(manifests[0]), "numa-scheduler")
    await lab.apply(*manifests)
    assert await ends() == {"Succeeded": 20}
    await clear()

    await lab.kubectl("scale", *SCHEDULER, "--replicas=0")
    await wait(scheduler_pods, "")
    await start("ordinary", nodeName="")

    app, labels = container(cpu="1", memory="64Mi"), {"app": "d"}
    spec = lab.pod_spec(app, restartPolicy="Always", nodeName="", terminationGracePeriodSeconds=1)
    template = {"metadata": {"labels": labels}, "spec": spec}
    wanted = {"selector": {"matchLabels": labels}, "template": template}
    kind = {"apiVersion": "apps/v1", "kind": "Deployment"}
    await lab.apply(kind | {"metadata": {"name": "d"}, "spec": wanted})
    await wait(lambda: lab.kubectl("get", "pods", "-lapp=d", "-oname"))
    try:
        await uninstall()
        await wait(lambda: scheduler_of(manifests[0]), "default-scheduler")
        (command,) = re.findall("kubectl (delete pods .*)", (ROOT / "docs/install.md").read_text())
        await lab.kubectl(*command.split())
        await lab.kubectl("rollout", "status", "deploy/d", "--timeout=5m")
    finally:
        await lab.kubectl("delete", "deploy/d", "--cascade=foreground")

"""A real exporter and a real scheduler place pods over time. Run with -s to see the times."""

import asyncio
import json
import random
import time
from collections import Counter
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial

import pytest

from tests.e2e import programs
from tests.e2e.programs import SCHEDULED
from tests.e2e.steps import clear, complete, free, install, settled, start, wait
from tests.support import lab
from tests.support.harness import command
from tests.support.lab import container

pytestmark = programs.needs("EXPORTER", "SCHEDULER")

STALL = 45  # Four of the exporter's intervals, and nine of the scheduler's resyncs.
PUBLICATION = 5  # From a binding to the next publication, on the emulated node.
MISMATCH = "podset fingerprint mismatch"


@pytest.fixture(scope="module", params=["dedicated", "shared"])
def mode(request):
    if request.param == "shared":
        asyncio.run(install("--set=matchScheduler=shared"))
    yield request.param
    if request.param == "shared":
        asyncio.run(install("--reset-values"))


@asynccontextmanager
async def placing(tmp_path, mode, **options):
    """Yields what reads the scheduler's log."""
    await settled(lab.pod("sweep", container("true")), "Succeeded")  # Releases dead pods' memory.
    await clear()
    async with programs.rte(**options), programs.scheduler(tmp_path, mode) as log:
        yield log


async def node_of(name):
    return (await lab.get("pod", name))["spec"].get("nodeName")


def filling_a_zone(name):
    """It runs until `end` is called."""
    script = f"until rm /signal/{name}; do sleep 1; done"
    work = container(script, cpu="100m", memory="1100Mi")
    work["volumeMounts"] = [{"name": "signal", "mountPath": "/signal"}]
    volumes = [{"name": "signal", "hostPath": {"path": "/signal", "type": "DirectoryOrCreate"}}]
    return lab.pod(name, work, volumes=volumes, **SCHEDULED)


async def end(*names):
    await lab.lab("exec", f"cd /signal && touch {' '.join(names)}")
    done = "--for=jsonpath={.status.phase}=Succeeded"
    await lab.kubectl("wait", "pods", *names, done, "--timeout=3m")


async def fill_both_zones():
    for name in ("first", "second"):
        await settled(filling_a_zone(name), "Running")


async def two_finish_and_a_third_arrives():
    """By the kubelet's List up to 1.33, they never give their zones back."""
    await fill_both_zones()
    await end("first", "second")
    await lab.apply(lab.pod("third", container(cpu="100m", memory="1000Mi"), **SCHEDULED))


async def leave_no_zone_four_cpus(shim):
    for name, cpus in (("first", "4"), ("second", "5")):
        init = container("true", name="init", cpu=cpus, memory="64Mi")
        await start(name, container(cpu="1", memory="64Mi"), initContainers=[init])
    # Zone 0 is left with two if the app is given the free half of the reserved CPU's core.
    assert [zone["cpu"] for zone in (await free(shim)).values()] in ([3, 3], [2, 3])
    await asyncio.sleep(12)  # The exporter's next turn.
    await lab.apply(lab.pod("next", container(cpu="4", memory="64Mi"), **SCHEDULED))


async def outcome(name):
    async def status():
        found = (await lab.get("pod", name))["status"]
        return found["phase"] != "Pending" and found.get("reason", found["phase"])

    return await wait(status, timeout=180)


async def test_directly_a_pod_waits_for_room_that_is_there(tmp_path):
    async with placing(tmp_path, "dedicated", direct=True):
        await two_finish_and_a_third_arrives()
        await asyncio.sleep(STALL)
        assert not await node_of("third")


async def test_directly_a_pod_is_sent_to_room_that_is_not_there(tmp_path, shim):
    async with placing(tmp_path, "dedicated", direct=True):
        await leave_no_zone_four_cpus(shim)
        assert await outcome("next") == "TopologyAffinityError"


async def test_a_pod_gets_the_room_of_those_that_finished(tmp_path, mode):
    async with placing(tmp_path, mode) as log:
        await two_finish_and_a_third_arrives()
        arrived = time.monotonic()
        await wait(lambda: node_of("third"), timeout=STALL)
        print(f"\n{lab.VERSION} {mode}: bound in {time.monotonic() - arrived:.1f} s")
        assert await outcome("third") == "Running"

        # A pod that fits nowhere has the scheduler compare fingerprints at every resync.
        await lab.apply(lab.pod("too-wide", container(cpu="9", memory="64Mi"), **SCHEDULED))
        await asyncio.sleep(4)
        before = len(log())
        _, out, _ = await command(
            "doctor", "-ojson", "--timeout=5m", "--node", lab.NODE, "--kubeconfig", lab.KUBECONFIG
        )
        await asyncio.sleep(6)
        assert MISMATCH not in log()[before:]
        assert "overriding cached info" in log()
    report = json.loads(out)
    assert "published-topology" in report["passed"]
    assert mode.title() in report["notes"][-1]["text"]


async def test_a_pod_waits_for_room_that_init_containers_hold(tmp_path, mode, shim):
    async with placing(tmp_path, mode):
        await leave_no_zone_four_cpus(shim)
        await asyncio.sleep(20)
        assert not await node_of("next")
        await lab.kubectl("delete", "pod", "first")
        assert await outcome("next") == "Running"


def transitions(pod):
    return {
        each["type"]: datetime.fromisoformat(each["lastTransitionTime"]).timestamp()
        for each in pod["status"]["conditions"]
    }


def bound_at(pod):
    return transitions(pod)["PodScheduled"]


def ended_at(pod):
    return max(transitions(pod).values())


async def test_a_job_of_40_that_fill_a_zone_each_meets_no_rejection_and_no_stall(tmp_path, mode):
    """A stall leaves the node empty. A gap between bindings may only be a slow runtime."""
    work = container("sleep 1", cpu="100m", memory="1100Mi")
    job = lab.job("job", work, completions=40, parallelism=12)
    job["spec"]["template"]["spec"] |= SCHEDULED
    async with placing(tmp_path, mode):
        await complete(job)
    pods = (await lab.get("pods"))["items"]
    assert [pod["status"]["phase"] for pod in pods] == ["Succeeded"] * 40
    pods.sort(key=bound_at)
    took = bound_at(pods[-1]) - bound_at(pods[0])
    empty = max(bound_at(pods[n]) - max(map(ended_at, pods[:n])) for n in range(1, len(pods)))
    print(f"\n{lab.VERSION} {mode}: {took:.0f} s, and empty for at most {empty:.0f} s at a time")
    assert empty < STALL


@pytest.mark.parametrize("mode", ["dedicated"], indirect=True)
@pytest.mark.parametrize("wakeups", [True, False], ids=["woken", "polling"])
async def test_a_waiting_pod_follows_one_that_ends(tmp_path, mode, wakeups):
    names, waits = ["first", "second", *(f"next-{number}" for number in range(8))], []
    chance = random.Random(0)
    async with placing(tmp_path, mode, wakeups=wakeups):
        await fill_both_zones()
        for ending, waiting in zip(names, names[2:], strict=False):
            await lab.apply(filling_a_zone(waiting))
            await asyncio.sleep(chance.uniform(0, 5))  # Out of step with the resyncs.
            await end(ending)
            ended = time.monotonic()
            await wait(partial(node_of, waiting), timeout=STALL, interval=0.2)
            waits.append(round(time.monotonic() - ended, 1))
            assert await outcome(waiting) == "Running"
    print(f"\n{lab.VERSION}, wake-ups {wakeups}: from an end to the next binding, {waits} s")


async def test_a_burst_of_20_is_rejected_only_in_the_schedulers_own_race(tmp_path, mode):
    """The node's totals have room for four of these pods at a time, and its zones for three.

    A resync forgets a pod that was bound so lately that the exporter has not published since.
    """
    work = container("sleep 8", cpu="100m", memory="700Mi")

    async def ended():
        pods = (await lab.get("pods"))["items"]
        return all(pod["status"]["phase"] in ("Succeeded", "Failed") for pod in pods) and pods

    async with placing(tmp_path, mode):
        began = time.monotonic()
        await lab.apply(*(lab.pod(f"burst-{n}", work, **SCHEDULED) for n in range(20)))
        pods = await wait(ended, timeout=1200, interval=3)
    ends = Counter(pod["status"].get("reason", "Succeeded") for pod in pods)
    print(f"\n{lab.VERSION} {mode}: {ends} in {time.monotonic() - began:.0f} s")
    bindings = [bound_at(pod) for pod in pods if pod["status"]["phase"] == "Succeeded"]
    for pod in pods:
        if pod["status"]["phase"] == "Failed":  # A rejection replaces its conditions.
            rejected = datetime.fromisoformat(pod["status"]["startTime"]).timestamp()
            assert any(0 <= rejected - bound <= PUBLICATION for bound in bindings), pod["status"]

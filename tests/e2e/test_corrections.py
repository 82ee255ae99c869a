"""The chart's pod, under its own service account, before a real kubelet."""

import time
from datetime import datetime

import pytest

from tests.e2e.queues import cause_of
from tests.e2e.states import held_devices, set_broken
from tests.e2e.steps import VF, complete, free, names, settled, shim_pods, start, wait, workloads
from tests.support import lab
from tests.support.harness import failure, polling
from tests.support.lab import container

LISTS_TERMINATED_PODS = lab.MINOR < 34


async def test_a_finished_job_is_gone_from_the_shims_list(kubelet, shim):
    await start("web", container(cpu="2", memory="128Mi"))
    work = container("sleep 1", cpu="100m", memory="256Mi")
    await complete(lab.job("job", work, completions=2, parallelism=2))

    await wait(lambda: names(shim), ["web"])
    listed = await workloads(kubelet)
    del listed["web"]
    memory = [block.size for pod in listed.values() for block in pod.containers[0].memory]
    assert memory == ([256 * 2**20] * 2 if LISTS_TERMINATED_PODS else [])

    assert len((await shim.get("web")).containers[0].cpu_ids) == 2
    for pod in (await lab.get("pods", "-ljob-name=job"))["items"]:
        name = pod["metadata"]["name"]
        refusal = ("UNKNOWN", f"pod {name} in namespace default not found")
        assert await failure(shim.get(name)) == refusal


async def test_the_kubelet_admits_exactly_what_the_shim_says_is_free(kubelet, shim):
    for name, cpus in (("first", "5"), ("second", "4")):
        init = container("true", name="init", cpu=cpus, memory="256Mi")
        await start(name, container(cpu="1", memory="64Mi"), initContainers=[init])

    async def roomiest_zone(dead):
        """Each admission clears what dead pods held, so each needs a new one."""
        await settled(lab.pod(dead, container("true", cpu="3", memory="512Mi")), "Succeeded")
        await wait(lambda: names(shim), ["first", "second"])
        return max((await free(shim)).values(), key=lambda zone: zone["cpu"])

    zone = await roomiest_zone("dead-1")
    assert max(each["cpu"] for each in (await free(kubelet)).values()) > zone["cpu"]
    greedy = lab.pod("one-more", container(cpu=str(zone["cpu"] + 1), memory="64Mi"))
    assert (await settled(greedy, "Running", "Failed")).get("reason") == "TopologyAffinityError"

    assert await roomiest_zone("dead-2") == zone
    await start("exact", container(cpu=str(zone["cpu"]), memory=str(zone["memory"])))


async def test_devices_that_only_an_init_container_holds_are_not_free(kubelet, shim):
    for name in ("first", "second"):
        init = container("true", name="init", cpu="100m", memory="64Mi", **{VF: "3"})
        await start(name, container(cpu="100m", memory="64Mi", **{VF: "1"}), initContainers=[init])
    assert [zone[VF] for zone in (await free(kubelet)).values()] == [3, 3]
    assert [zone[VF] for zone in (await free(shim)).values()] == [1, 1]
    greedy = lab.pod("one-more", container(**{VF: "2"}))
    assert (await settled(greedy, "Running", "Failed")).get("reason") == "TopologyAffinityError"
    await start("exact", container(**{VF: "1"}))


async def test_a_held_device_that_fails_costs_no_other_device_except_in_kube_scheduler(shim):
    """kube-scheduler takes that device off the Node's total, and again as its pod's request."""

    async def free_devices():
        return [zone[VF] for zone in (await free(shim.exporters)).values()]

    async def why_the_last_waits():
        return cause_of(await lab.get("pod", "last"))

    await start("holder", container(**{VF: "2"}))
    assert await free_devices() == [2, 4]
    try:
        await set_broken([min(await held_devices())])
        assert await free_devices() == [2, 4]
        await start("wide", container(**{VF: "4"}))

        await lab.apply(lab.pod("last", container(**{VF: "2"}), nodeName=""))
        assert f"Insufficient {VF}" in await wait(why_the_last_waits)
        await lab.kubectl("delete", "pod", "last")
        await start("last", container(**{VF: "2"}))
        assert await free_devices() == [0, 0]
    finally:
        await set_broken([])


async def test_no_running_pod_is_missing_while_a_job_churns(shim):
    before = time.monotonic()
    node_time = int(await lab.lab("exec", "date +%s"))
    least_offset, most_offset = before - node_time - 1, time.monotonic() - node_time

    work = container("sleep 30", cpu="1", memory="40Mi")
    async with polling(lambda: names(shim), 0.5) as calls:
        await complete(lab.job("churn", work, completions=30, parallelism=10))
    await wait(lambda: names(shim), [])

    checked = set()
    for pod in (await lab.get("pods", "--field-selector=status.phase=Succeeded"))["items"]:
        name, run = pod["metadata"]["name"], pod["status"]["containerStatuses"][0]["state"]
        began, ended = (  # By the node's clock, rounded down to seconds.
            datetime.fromisoformat(run["terminated"][key]).timestamp()
            for key in ("startedAt", "finishedAt")
        )
        for asked, answered, reply in calls:
            throughout = began + 1 + most_offset <= asked and answered <= ended + least_offset
            if throughout and isinstance(reply, list):
                assert name in reply
                checked.add(name)
    assert len(checked) > 20  # The guest can stall for a pod's whole life, its kubelet included.


@pytest.mark.parametrize("limits", [{"cpu": "1", "memory": "64Mi"}, {}], ids=["limit", "no-limit"])
async def test_a_pod_that_eats_memory_is_dropped_and_the_shim_lives(shim, limits):
    # Before 1.28 only one process is killed, so the container passes its status on.
    statuses = "for n in 1 2 3 4; do (tail /dev/zero; echo $?) & done"
    hog = container(f"exit $({statuses} | grep -m1 .)", **limits)
    status = await settled(lab.pod("hog", hog), "Failed", "Succeeded")
    state = status["containerStatuses"][0]["state"]
    assert status.get("reason") == "Evicted" or state["terminated"]["exitCode"] == 137, status
    await wait(lambda: names(shim), [])
    (pod,) = await shim_pods()
    assert [each["restartCount"] for each in pod["status"]["containerStatuses"]] == [0, 0]

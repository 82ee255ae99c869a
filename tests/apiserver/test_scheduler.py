"""The chart's scheduler places pods, and goes on through faults."""

import asyncio
import json
import random
import re
from collections import Counter
from contextlib import AsyncExitStack, suppress
from functools import partial

import aiohttp
import pytest

from shim.api import state_pb2 as wire
from shim.base import limits
from shim.sim.apiserver import refusal
from tests.apiserver.scheduling import (
    add_nodes,
    extending,
    is_told,
    placed,
    relay,
    run_in_turn,
    scheduling,
)
from tests.support import lab
from tests.support.first_fit import Ask
from tests.support.fleet import PODS, SHIMS, extender, kube_scheduler
from tests.support.harness import eventually, free_port

ON_UNPINNED = {"kubernetes.io/hostname": "unpinned"}


async def queue(fleet, *, pods=60, meanwhile=None):
    """Far more pods than fit, which the totals misjudge. Each goes soon after it is placed."""
    chance, left = random.Random(0), {f"q{number}" for number in range(pods)}
    for name in sorted(left):
        init = [Ask(chance.randint(1, 3), is_init=True)] * chance.randint(0, 1)
        await fleet.submit(name, *init, Ask(5, chance.randint(0, 3)))
    async with asyncio.timeout(120):
        while left:
            await asyncio.sleep(0.05)
            if meanwhile and len(left) < 0.8 * pods and fleet.placed:
                meanwhile, fault = None, meanwhile
                await fault()
            for name in left & {*fleet.placed, *fleet.rejected}:
                await fleet.delete(name)
                left.remove(name)
    assert not meanwhile
    assert set(Counter(name for name, _ in fleet.bindings).values()) == {1}


async def test_a_burst_fills_each_zone_and_the_rest_wait_with_their_cause(fleet):
    await add_nodes(fleet)
    async with scheduling(fleet) as probes:
        await asyncio.gather(*(fleet.submit(f"p{n}", Ask(5)) for n in range(12)))  # The totals' 12.
        await eventually(lambda: len(fleet.placed), 8)
        for name in {f"p{n}" for n in range(12)} - fleet.placed.keys():
            # A node that was still reserved when the pod was filtered can keep that cause.
            await is_told(fleet, name, "no NUMA zone has 5 cpu")
        await eventually(lambda: probes.metric("extender_waiting_pods"), 4)
        assert await probes.metric("extender_verdicts_total", verb="bind", cause="passed") == 8


async def test_a_waiting_pod_is_woken_for_room_that_no_event_tells_of(fleet):
    node = await fleet.add("n")
    node.kubelet.held[""] = {1, 8}, set()  # A static pod with no mirror.
    async with scheduling(fleet):
        await fleet.submit("wide", Ask(8))
        await is_told(fleet, "wide", "no NUMA zone has 8 cpu")
        await asyncio.sleep(2.5)  # For the retries that its own status brings.
        del node.kubelet.held[""]
        node.publish()
        await placed(fleet, "wide")


@pytest.mark.parametrize(("patience", "due"), [(3600, ["refused"]), (0.1, ["queued", "refused"])])
async def test_a_new_extender_wakes_refused_pods_at_once_and_others_later(fleet, patience, due):
    async def woken():
        pods = [each["metadata"] for each in (await fleet.call("GET", PODS))["items"]]
        return [each["name"] for each in pods if "room-seen-at" in str(each.get("annotations"))]

    await fleet.add("n", with_shim=False)
    async with scheduling(fleet, without_state=1):
        await fleet.submit("refused", Ask(1))
        await is_told(fleet, "refused", "no shim")
    await fleet.submit("queued", Ask(1))
    await fleet.add_shim("n")
    async with extending(fleet, free_port(), unanswered_pod=patience):
        await eventually(woken, due)
        await asyncio.sleep(0.5)
        assert await woken() == due


async def test_a_pod_of_another_scheduler_counts_before_its_node_has_reported_it(fleet):
    node = await fleet.add("n")
    async with scheduling(fleet):
        await fleet.submit("first", Ask(4))
        await placed(fleet, "first")
        node.publish("hang")
        await fleet.submit("foreign", Ask(5), nodeName="n")
        await fleet.submit("ours", Ask(4))
        await is_told(fleet, "ours", "no NUMA zone has 4 cpu")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("away", "the node's shim does not answer"),
        ("hang", "the node's state is old"),
        (b"\xff\xff", "the node's state cannot be read"),
        (wire.State(format=2).SerializeToString(), "its format is 2, and this extender reads 1"),
        (wire.State(doubt="x").SerializeToString(), "its format is 0"),
        (wire.State(format=1, doubt="it is so").SerializeToString(), "in doubt: it is so"),
        (bytes(limits.STATE_BYTES + 1), "past the limit of 4 MiB"),
    ],
    ids=["away", "hang", "garbage", "next", "previous", "doubt", "large"],
)
async def test_a_bad_state_closes_its_own_node_until_it_is_good_again(fleet, fault, cause, logged):
    (await fleet.add("bad")).publish(fault)
    await fleet.add("good")
    async with scheduling(fleet, without_state=1, state_age=3):
        await eventually(lambda: logged(cause))
        await fleet.submit("anywhere", Ask(1))
        await fleet.submit("there", Ask(1), nodeSelector={"kubernetes.io/hostname": "bad"})
        await is_told(fleet, "there", cause)
        await eventually(lambda: fleet.placed, {"anywhere": "good"})
        fleet.nodes["bad"].publish()
        await placed(fleet, "there")


async def test_without_a_shim_a_node_takes_pinned_pods_only_if_none_is_meant_for_it(fleet):
    await fleet.add("linux", with_shim=False)
    async with scheduling(fleet, without_state=1):
        await fleet.submit("pinned", Ask(1))
        await fleet.submit("shared", containers=[{"name": "c0", "image": "i"}])
        await is_told(fleet, "pinned", "no shim that offers its state runs on the node")
        await placed(fleet, "shared")
        await fleet.add("windows", with_shim=False, labels={"kubernetes.io/os": "windows"})
        await eventually(lambda: fleet.placed.get("pinned"), "windows")


async def test_small_pods_share_a_zone_unless_they_prefer_another_node(fleet):
    await add_nodes(fleet)
    async with scheduling(fleet):
        for number in range(3):
            await fleet.submit(f"p{number}", Ask(1, 1))
            await placed(fleet, f"p{number}")
        (used,) = set(fleet.placed.values())
        other = next(name for name in fleet.nodes if name != used)
        term = {
            "matchExpressions": [
                {"key": "kubernetes.io/hostname", "operator": "In", "values": [other]}
            ]
        }
        wish = {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]
        }
        await fleet.submit("choosy", Ask(1, 1), affinity={"nodeAffinity": wish})
        await eventually(lambda: fleet.placed.get("choosy"), other)


async def test_a_rejection_of_a_pod_that_the_extender_bound_is_counted_and_logged(fleet, logged):
    node = await fleet.add("n")
    async with scheduling(fleet) as probes:
        await fleet.submit("first", Ask(7))
        await placed(fleet, "first")
        await asyncio.sleep(0.5)
        node.kubelet.held[""] = {8}, set()  # Its shim does not tell.
        await fleet.submit("ours", Ask(8))
        await eventually(lambda: probes.metric("extender_rejections_total"), 1)
        assert logged("the kubelet of n rejected default/ours with TopologyAffinityError") == 1
        assert fleet.rejected.pop() == "ours"


@pytest.mark.parametrize("fault", ["committed", "lost", "failed", "refused", "deleted"])
async def test_scheduling_goes_on_after_a_fault_in_every_fifth_binding(fleet, fault):
    bindings = []

    async def intercept(request, forward):
        if not request.path.endswith("/binding"):
            return await forward()
        bindings.append(name := request.path.split("/")[-2])
        if len(bindings) % 5:
            return await forward()
        if fault == "deleted":  # And made again, with another UID.
            await fleet.delete(name)
            await fleet.submit(name, Ask(5))
            return await forward()
        if fault == "committed":
            await forward(answer=False)
        if fault in ("committed", "lost"):
            await asyncio.sleep(60)
        return refusal(500 if fault == "failed" else 429, "Fault")

    await add_nodes(fleet)
    async with (
        relay(fleet, intercept) as kubeconfig,
        scheduling(fleet, kubeconfig, write=1) as probes,
    ):
        await queue(fleet, pods=30)
        await eventually(lambda: probes.metric("extender_failed_bindings_total"))


async def test_scheduling_goes_on_after_the_extenders_watch_has_stalled(fleet):
    flowing = asyncio.Event()
    flowing.set()

    async def intercept(request, forward):
        return await forward(flowing.wait) if "watch" in request.query else await forward()

    async def stall():
        flowing.clear()
        asyncio.get_running_loop().call_later(5, flowing.set)

    await add_nodes(fleet)
    timing = {"watch_length": (2, 2), "watch_overdue": 1}
    async with relay(fleet, intercept) as kubeconfig, scheduling(fleet, kubeconfig, **timing):
        await queue(fleet, meanwhile=stall)


async def test_scheduling_goes_on_after_the_api_server_was_away_and_the_watches_have_expired(fleet):
    await add_nodes(fleet)
    async with scheduling(fleet):
        await queue(fleet, meanwhile=lab.restart_api_server)


async def test_scheduling_goes_on_through_restarts_and_a_rollout_of_the_shims(fleet):
    async def replace_shims():
        for name, node in fleet.nodes.items():
            node.publish("away")
            await fleet.add_shim(name, "-new")
            await fleet.call("DELETE", f"{SHIMS}/shim-{name}?gracePeriodSeconds=0")
            node.publish()

    await add_nodes(fleet)
    async with scheduling(fleet):
        await queue(fleet, meanwhile=replace_shims)


async def test_new_nodes_take_the_pods_that_waited_for_those_that_went(fleet):
    async def replace_nodes():
        for name in list(fleet.nodes):
            await fleet.call("DELETE", f"/api/v1/nodes/{name}")
            await fleet.add(f"new-{name}")

    await add_nodes(fleet, 2)
    async with scheduling(fleet) as probes:
        await queue(fleet, pods=30, meanwhile=replace_nodes)
        assert await probes.metric("extender_nodes_without_state") == 0


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_an_extender_that_is_killed_beside_a_binding_is_followed_by_the_next(fleet, moment):
    port, bindings, killed = free_port(), [], asyncio.Event()

    async def intercept(request, forward):
        if not request.path.endswith("/binding"):
            return await forward()
        bindings.append(request.path)
        if len(bindings) != 9:
            return await forward()
        if moment == "after":
            await forward(answer=False)
        first.kill()
        killed.set()
        return refusal(500, "Nobody reads this")

    async def start_again():
        await killed.wait()
        await first.wait()
        await stack.enter_async_context(extender(fleet.kubeconfig, port))

    await add_nodes(fleet)
    async with AsyncExitStack() as stack:
        kubeconfig = await stack.enter_async_context(relay(fleet, intercept))
        first = await stack.enter_async_context(extender(kubeconfig, port))
        await stack.enter_async_context(kube_scheduler(fleet.kubeconfig, port))
        await asyncio.gather(queue(fleet, pods=30), start_again())


async def test_a_new_extender_wakes_the_pods_that_the_last_one_has_refused(fleet):
    node, port = await fleet.add("n"), free_port()
    node.kubelet.held[""] = {1, 8}, set()
    async with kube_scheduler(fleet.kubeconfig, port):
        async with extender(fleet.kubeconfig, port):
            await fleet.submit("wide", Ask(8))
            await is_told(fleet, "wide", "no NUMA zone has 8 cpu")
            await asyncio.sleep(2.5)  # For the retries that its own status brings.
        del node.kubelet.held[""]
        async with extender(fleet.kubeconfig, port):
            await placed(fleet, "wide")


async def test_only_the_leader_binds_and_the_other_replica_takes_over(fleet):
    def elect(config):
        config["leaderElection"] |= {"leaderElect": True, "leaseDuration": "6s"}
        config["leaderElection"] |= {"renewDeadline": "5s", "retryPeriod": "500ms"}

    def bound_by(replica):
        return replica[0].probes.metric("extender_verdicts_total", verb="bind", cause="passed")

    async def kill_the_leader():
        counts = [await bound_by(each) for each in replicas]
        assert min(counts) == 0
        for child in replicas.pop(counts.index(max(counts))):
            child.kill()

    await add_nodes(fleet)
    async with AsyncExitStack() as stack:
        replicas = [
            (
                await stack.enter_async_context(extender(fleet.kubeconfig, port)),
                await stack.enter_async_context(
                    kube_scheduler(fleet.kubeconfig, port, change=elect)
                ),
            )
            for port in (free_port(), free_port())
        ]
        await queue(fleet, meanwhile=kill_the_leader)
        assert await bound_by(replicas[0]) > 0


async def test_a_pinned_pod_goes_to_a_node_that_pins_and_can_insist_on_that(fleet):
    insisting = {"annotations": {"podresources-shim/require-aligned": "true"}}
    await fleet.add("unpinned", pins_cpus=False, cpus=64)
    await add_nodes(fleet, 2)
    async with scheduling(fleet):
        for number in range(4):
            await fleet.submit(f"p{number}", Ask(6))
            await placed(fleet, f"p{number}")
        assert set(fleet.placed.values()) == {"n0", "n1"}
        await fleet.submit("strict", Ask(2), Ask(1), metadata=insisting, nodeSelector=ON_UNPINNED)
        await is_told(fleet, "strict", "it requires alignment, and the node would not pin its CPUs")


async def test_a_kubelet_that_rejects_for_a_hidden_cause_gets_no_more_such_pods(fleet):
    node = await fleet.add("n")
    node.kubelet.grant = lambda asks: None
    async with scheduling(fleet) as probes:
        for number in range(20):
            name = f"p{number}"
            await fleet.submit(name, Ask(1 + number % 5, 1))
            if number < 3:
                await eventually(lambda: probes.metric("extender_rejections_total"), number + 1)
            else:
                await is_told(fleet, name, "has rejected such a pod with TopologyAffinityError")
        assert await probes.metric("extender_rejecting_nodes", reason="TopologyAffinityError") == 1
    assert fleet.rejected == ["p0", "p1", "p2"]
    fleet.rejected.clear()


async def test_a_shim_that_goes_away_changes_the_message_of_only_some_waiting_pods(fleet):
    async def messages():
        pods = (await fleet.call("GET", PODS))["items"]
        return [
            each["message"]
            for p in pods
            for each in p["status"].get("conditions", ())
            if "message" in each
        ]

    async def told():
        return sum("2 no NUMA zone has 8 cpu" in each for each in await messages())

    await add_nodes(fleet, 2)
    for node in fleet.nodes.values():
        node.kubelet.held[""] = {1, 8}, set()
    async with scheduling(fleet, new_message=60) as probes:
        await asyncio.gather(*(fleet.submit(f"p{n}", Ask(8)) for n in range(60)))
        await eventually(told, 60)
        fleet.nodes["n0"].publish("away")
        await eventually(lambda: probes.metric("extender_nodes_without_state"), 1)
        await fleet.submit("event", containers=[{"name": "c0", "image": "i"}])
        await eventually(lambda: fleet.bindings)
        await fleet.delete("event")  # Before 1.32, a binding alone has no pod tried again.
        verdicts = partial(probes.metric, "extender_verdicts_total", cause="no-state")

        async def have_all_come():
            return await verdicts() >= 60

        await eventually(have_all_come)
        assert 39 <= await told() < 60


async def test_a_pod_that_is_deleted_during_a_gap_in_the_watch_waits_no_longer(fleet):
    flowing = asyncio.Event()
    flowing.set()

    async def intercept(request, forward):
        return await forward(flowing.wait) if "watch" in request.query else await forward()

    (await fleet.add("n")).kubelet.held[""] = {1, 8}, set()
    timing = {"watch_length": (2, 2), "watch_overdue": 1}
    async with relay(fleet, intercept) as config, scheduling(fleet, config, **timing) as probes:
        await fleet.submit("wide", Ask(8))
        await eventually(lambda: probes.metric("extender_waiting_pods"), 1)
        flowing.clear()
        await fleet.delete("wide")
        await eventually(lambda: probes.metric("extender_waiting_pods"), 0)


@pytest.mark.parametrize(
    "label", [{"type": "virtual-kubelet"}, {"eks.amazonaws.com/compute-type": "fargate"}]
)
async def test_a_virtual_node_needs_no_shim(fleet, label):
    await fleet.add("virtual", with_shim=False, labels=label)
    async with scheduling(fleet, without_state=0):
        await fleet.submit("guaranteed", Ask(1))
        await placed(fleet, "guaranteed")


async def test_kube_scheduler_takes_a_profile_and_flags_and_tells_who_leads_to_anyone(fleet):
    """With no scores of the extender, the default profile would choose the emptier node."""
    strategy = {"scoringStrategy": {"type": "MostAllocated"}}
    profile = {"pluginConfig": [{"name": "NodeResourcesFit", "args": strategy}]}
    profile["plugins"] = {"score": {"disabled": [{"name": "NodeResourcesBalancedAllocation"}]}}
    values = {"profile": profile, "extraArgs": ["-v=1"], "config": {"parallelism": 2}, "weight": 0}
    port, secure_port = free_port(), free_port()

    async def get(path):
        with suppress(aiohttp.ClientError):
            async with (
                aiohttp.ClientSession() as session,
                session.get(f"https://127.0.0.1:{secure_port}{path}", ssl=False) as reply,
            ):
                return await reply.text() if reply.status == 200 else reply.status

    def elect(config):
        config["leaderElection"]["leaderElect"] = True

    await add_nodes(fleet, 2)
    await run_in_turn(fleet, ("first", Ask(4), {}), node="n1")
    await lab.kubectl("delete", "leases", "--all", "-n", lab.NAMESPACE)
    options = f"--set-json=scheduler={json.dumps(values)}"
    async with (
        extending(fleet, port),
        kube_scheduler(fleet.kubeconfig, port, options, change=elect, secure_port=secure_port),
    ):
        await fleet.submit("packed", Ask(2))
        await eventually(lambda: fleet.placed.get("packed"), "n1")
        assert (await get("/healthz"), await get("/metrics/resources")) == ("ok", 403)
        assert re.search(r"^leader_election_master_status\{.*\} 1$", await get("/metrics"), re.M)

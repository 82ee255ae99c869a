"""A pod of high priority gets a zone. Each node has two zones of 4 GPUs, and the pod wants 4."""

import asyncio
from contextlib import asynccontextmanager

import aiohttp
import pytest

from shim.sim.apiserver import refusal
from tests.apiserver.scheduling import extending, is_told, placed, relay, run_in_turn, scheduling
from tests.support.first_fit import Ask, manifest
from tests.support.fleet import BUDGETS, EVENTS, PODS, kube_scheduler
from tests.support.harness import eventually, free_port

WHOLE_ZONE = Ask(1, 4)


async def events(fleet, name):
    found = (await fleet.call("GET", f"{EVENTS}?fieldSelector=involvedObject.name={name}"))["items"]
    return [each["message"] for each in found]


async def half_of_each_zone(fleet, node="n", first=("low", 0), second=("middle", 5)):
    """The second pod asks for more CPUs than zone 0 has left."""
    await fleet.add(node)
    pods = [
        (name, Ask(4, 2), await fleet.priority(priority) | {"metadata": {"labels": {"app": name}}})
        for name, priority in (first, second)
    ]
    await run_in_turn(fleet, *pods, node=node)


async def eight_in_turns(fleet, **first):
    """The even pods are in zone 0, and the odd ones in zone 1."""
    kubelet = (await fleet.add("n")).kubelet
    for number in range(8):
        kubelet.zones = [number % 2, 1 - number % 2]
        await run_in_turn(fleet, (f"p{number}", Ask(1, 1), first if number == 6 else {}))
    kubelet.zones = range(2)


async def guard(fleet, app):
    spec = {"maxUnavailable": 0, "selector": {"matchLabels": {"app": app}}}
    await fleet.call("POST", BUDGETS, {"metadata": {"name": app}, "spec": spec})


async def preempt(fleet, **more):
    """The pods that are evicted until the preemptor has been admitted."""
    await fleet.submit("high", WHOLE_ZONE, **await fleet.priority(9), **more)
    await placed(fleet, "high")
    return sorted(fleet.evicted)


@asynccontextmanager
async def nothing_is_evicted(fleet, **options):
    async with scheduling(fleet, **options) as probes:
        yield probes
        await asyncio.sleep(1)
    assert not fleet.evicted


async def test_the_extender_evicts_the_pod_of_the_lowest_priority_as_kube_scheduler_would(fleet):
    fleet.grace, fleet.lag = 1, 1
    await half_of_each_zone(fleet)
    async with scheduling(fleet) as probes:
        await fleet.submit("high", WHOLE_ZONE, **await fleet.priority(9))
        await eventually(lambda: list(fleet.evicted), ["low"])
        assert (await fleet.call("GET", f"{PODS}/high"))["status"]["nominatedNodeName"] == "n"
        await placed(fleet, "high")
        assert await probes.metric("extender_preemption_victims_total", evicted_by="extender") == 1
    (condition,) = fleet.evicted.pop("low")["status"]["conditions"]
    assert (condition["type"], condition["reason"]) == ("DisruptionTarget", "PreemptionByScheduler")
    assert [each.split(" (")[0] for each in await events(fleet, "low")] == [
        "Preempted by pod default/high"
    ]
    assert not fleet.evicted


async def test_a_budget_spares_the_pod_that_it_guards(fleet):
    await half_of_each_zone(fleet)
    await guard(fleet, "low")
    async with scheduling(fleet):
        assert await preempt(fleet) == ["middle"]


async def test_the_cheapest_node_is_taken(fleet):
    await half_of_each_zone(fleet, "n0", ("a", 3), ("b", 5))
    await half_of_each_zone(fleet, "n1", ("guarded", 1), ("c", 4))
    await half_of_each_zone(fleet, "n2", ("d", 6), ("cheapest", 2))
    await guard(fleet, "guarded")
    async with scheduling(fleet):
        assert await preempt(fleet) == ["cheapest"]


@pytest.mark.parametrize("by_itself", [True, False])
async def test_on_a_full_node_the_victims_are_those_of_one_zone(fleet, by_itself):
    fleet.lag = 1  # Meanwhile kube-scheduler may preempt again.
    await eight_in_turns(fleet)
    async with scheduling(fleet, flags={"preemption": by_itself}):
        assert await preempt(fleet) == ["p1", "p3", "p5", "p7"]


async def test_a_victim_that_holds_the_preemptors_host_port_stays_a_victim(fleet):
    def with_port(ask):
        (container,) = manifest("", [ask])["spec"]["containers"]
        return {"containers": [container | {"ports": [{"containerPort": 80, "hostPort": 80}]}]}

    await eight_in_turns(fleet, **with_port(Ask(1, 1)))
    async with scheduling(fleet):
        evicted = await preempt(fleet, **with_port(WHOLE_ZONE))
    assert evicted == ["p0", "p2", "p4", "p6"]


async def test_nothing_is_evicted_among_equals_and_the_message_names_the_zones(fleet):
    await half_of_each_zone(fleet, "n", ("equal", 9), ("higher", 10))
    await run_in_turn(fleet, ("low", Ask(1), {}))
    async with nothing_is_evicted(fleet):
        await fleet.submit("high", WHOLE_ZONE, **await fleet.priority(9))
        await is_told(fleet, "high", "1 no NUMA zone has 4 a.io/gpu")
        await is_told(fleet, "high", "1 Preemption is not helpful")


async def test_a_pod_that_only_the_verb_refuses_waits_and_is_told_why_once(fleet):
    await half_of_each_zone(fleet, "n", ("equal", 9), ("higher", 10))
    await run_in_turn(fleet, ("low-0", Ask(1, 2), {}), ("low-1", Ask(1, 2), {}))
    text = "no NUMA zone has 4 a.io/gpu, and no eviction of pods of lower priority would help"

    async def told():
        return (await events(fleet, "high")).count(text)

    async with nothing_is_evicted(fleet) as probes:
        await fleet.submit("high", WHOLE_ZONE, **await fleet.priority(9))
        await eventually(told, 1)
        assert await probes.metric("extender_waiting_pods") == 1
    assert await told() == 1


async def test_a_pod_that_only_the_verb_refuses_preempts_once_its_node_has_settled(fleet):
    await eight_in_turns(fleet)
    node = fleet.nodes["n"]
    node.publish(node.kubelet.state(node.kubelet.held, node.version, admitting=True))
    async with scheduling(fleet):
        await fleet.submit("high", WHOLE_ZONE, **await fleet.priority(9))
        await is_told(fleet, "high", "no candidate node for preemption")
        await asyncio.sleep(3)  # For the retries that its own status brings.
        assert not fleet.evicted
        node.publish()
        await placed(fleet, "high")
    assert sorted(fleet.evicted) == ["p1", "p3", "p5", "p7"]


async def test_nothing_is_written_while_a_changing_node_and_a_full_one_stay_as_they_are(fleet):
    await half_of_each_zone(fleet, "full", ("equal", 9), ("higher", 10))
    await eight_in_turns(fleet)
    node = fleet.nodes["n"]
    node.publish(node.kubelet.state(node.kubelet.held, node.version, admitting=True))
    async with nothing_is_evicted(fleet):
        await fleet.submit("high", WHOLE_ZONE, **await fleet.priority(9))
        await is_told(fleet, "high", "no NUMA zone has")
        await asyncio.sleep(3)
        before = await fleet.call("GET", f"{PODS}/high"), await events(fleet, "high")
        await asyncio.sleep(3)
        assert (await fleet.call("GET", f"{PODS}/high"), await events(fleet, "high")) == before


@pytest.mark.parametrize("case", ["never", "off"])
async def test_a_pod_that_may_not_preempt_evicts_nothing(fleet, case):
    await half_of_each_zone(fleet)
    high = await fleet.priority(9, "Never") if case == "never" else await fleet.priority(9)
    async with nothing_is_evicted(fleet, flags={"preemption": case != "off"}):
        await fleet.submit("high", WHOLE_ZONE, **high)
        await is_told(fleet, "high", "no NUMA zone has 4 a.io/gpu")


async def test_a_call_cannot_give_a_pod_a_priority_that_it_does_not_have(fleet):
    await half_of_each_zone(fleet)
    pod = await fleet.submit("plain", WHOLE_ZONE, schedulerName="none")
    pod["spec"]["priority"] = 9
    async with nothing_is_evicted(fleet) as probes:
        url, body = f"http://127.0.0.1:{probes.verbs_port}/filter", {"Pod": pod, "NodeNames": ["n"]}
        async with aiohttp.request("POST", url, json=body) as reply:
            assert (await reply.json())["NodeNames"] == []


async def test_a_node_that_is_offered_with_no_victims_gets_them_filled_in(fleet):
    """kube-scheduler offers such nodes from 1.38 on."""
    await half_of_each_zone(fleet)
    pod = await fleet.submit("high", WHOLE_ZONE, schedulerName="none", **await fleet.priority(9))
    low = (await fleet.call("GET", f"{PODS}/low"))["metadata"]["uid"]
    async with extending(fleet, port := free_port(), preempt_verb=10):
        body = {"Pod": pod, "NodeNameToMetaVictims": {"n": {"Pods": None, "NumPDBViolations": 0}}}
        async with aiohttp.request("POST", f"http://127.0.0.1:{port}/preempt", json=body) as reply:
            (found,) = (await reply.json()).values()
    assert found == {"n": {"Pods": [{"UID": low}], "NumPDBViolations": 0}}


async def test_a_pod_whose_deletion_the_cluster_refuses_is_passed_over(fleet):
    async def intercept(request, forward):
        is_guarded = request.method == "DELETE" and request.path.endswith("/low")
        return refusal(403, "Forbidden") if is_guarded else await forward()

    await half_of_each_zone(fleet)
    async with relay(fleet, intercept) as kubeconfig, scheduling(fleet, kubeconfig):
        assert await preempt(fleet) == ["middle"]


async def test_a_pod_whose_attempt_has_run_out_in_a_fault_preempts_once_that_is_over(fleet):
    is_over = asyncio.Event()

    async def intercept(request, forward):
        fails = request.path.endswith("/poddisruptionbudgets") and not is_over.is_set()
        return refusal(500, "Fault") if fails else await forward()

    await half_of_each_zone(fleet)
    async with relay(fleet, intercept) as kubeconfig, scheduling(fleet, kubeconfig, offer=0.5):
        await fleet.submit("high", WHOLE_ZONE, **await fleet.priority(9))
        await is_told(fleet, "high", "no NUMA zone has")
        await asyncio.sleep(4)  # For the retries that its own status brings.
        is_over.set()
        await placed(fleet, "high")
    assert list(fleet.evicted) == ["low"]


async def test_victims_that_cannot_be_evicted_keep_no_room_reserved(fleet):
    """While `low` stays, zone 0 never has four GPUs, so its free ones are no use to `high`."""
    has_failed = asyncio.Event()

    async def intercept(request, forward):
        if request.method != "DELETE":
            return await forward()
        has_failed.set()
        return refusal(500, "Fault")

    await fleet.add("n")
    equal = await fleet.priority(9)
    await run_in_turn(
        fleet, ("low", Ask(1, 1), {}), ("leaving", Ask(1, 1), {}), ("equal", Ask(6, 2), equal)
    )
    fleet.evicted["leaving"] = None  # The fleet then never finishes its deletion.
    await fleet.call("DELETE", f"{PODS}/leaving")
    async with relay(fleet, intercept) as kubeconfig, scheduling(fleet, kubeconfig) as probes:
        await fleet.submit("high", WHOLE_ZONE, **equal)
        await eventually(has_failed.is_set)
        small = await fleet.submit("small", Ask(1, 1), schedulerName="none")

        async def passed():
            url = f"http://127.0.0.1:{probes.verbs_port}/filter"
            async with aiohttp.request("POST", url, json={"Pod": small, "NodeNames": ["n"]}) as r:
                return (await r.json())["NodeNames"]

        await eventually(passed, ["n"])


@pytest.mark.parametrize("fault", ["failure", "leader"])
async def test_an_eviction_that_has_stopped_half_way_goes_on_where_it_began(fleet, fault):
    """A budget guards the pod of another node until the fault. Then that would be cheaper."""
    deletes, has_failed, port = [], asyncio.Event(), free_port()

    async def intercept(request, forward):
        if request.method == "DELETE" and b"All" not in await request.read():
            deletes.append(request.path)
            if len(deletes) == 2 or (len(deletes) > 2 and fault == "leader"):
                await fleet.call("DELETE", BUDGETS)
                has_failed.set()
                return refusal(500, "Fault")
        return await forward()

    await half_of_each_zone(fleet, "other", ("cheap", -5), ("higher", 10))
    await guard(fleet, "cheap")
    await fleet.add("n")
    equal = await fleet.priority(9)
    await run_in_turn(fleet, ("a", Ask(2, 1), {}), ("b", Ask(2, 1), {}), ("c", Ask(4, 2), equal))
    async with relay(fleet, intercept) as kubeconfig, kube_scheduler(fleet.kubeconfig, port):
        async with extending(fleet, port, kubeconfig):
            await fleet.submit("high", WHOLE_ZONE, **equal)
            await (has_failed.wait() if fault == "leader" else placed(fleet, "high"))
        async with extending(fleet, port):
            await placed(fleet, "high")
    assert sorted(fleet.evicted) == ["a", "b"]

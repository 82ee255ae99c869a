"""Under which pod, when, and in what form the exporters' List has what other pods hold."""

from dataclasses import replace
from decimal import Decimal

import pytest

from shim.api import v1_pb2 as v1
from shim.base.modes import InformerMode
from shim.corrections import fingerprint
from shim.corrections.decision import Options, decide
from shim.kubelet.replies import parse_reply
from shim.model.holdings import Block, Device, Holdings
from shim.model.pods import Container, ContainerStatus, Pod, PodKey, PodSpec
from shim.model.state import Lookup, NodeState
from tests.support.nodes import listing

WHOLE = {"cpu": Decimal(1), "memory": Decimal(1)}
PINNED = PodSpec((Container("app", "app", WHOLE, WHOLE),))
WAITING = (ContainerStatus("app", "", running=False),)
TOPOLOGY = {cpu: cpu // 4 for cpu in range(8)}


def pod(name, phase="Running", **more):
    return Pod(PodKey("x", name), name, phase, **{"spec": PINNED, "statuses": WAITING, **more})


def entry(name, *cpus, **held):
    containers = [{"name": "app", "cpu_ids": cpus, **held}]
    return {"namespace": "x", "name": name, "containers": containers}


WEB, PULLING = (pod("web"), entry("web", 1)), (pod("pulling", "Pending"), entry("pulling", 2))
AGENT = pod("agent", spec=PodSpec((Container("app"),))), entry("agent")
DONE = pod("done", "Succeeded"), entry("done")


def decision(*pairs, mode=InformerMode.DEDICATED, **state):
    reply = parse_reply(listing(*(listed for _, listed in pairs if listed)))
    pods = {known.key: known for known, _ in pairs if known}
    node = NodeState(reply, pods, **{"topology": TOPOLOGY, **state})
    return decide(node, Options(match_scheduler=mode))


def cpus(*pairs, **more):
    """By each name in the exporters' List, the CPUs under it, in either form."""
    found = {}
    for each in parse_reply(decision(*pairs, **more).for_exporters.encode()).entries:
        held = each.container_total
        as_devices = [int(id_) for resource, id_, _ in held.devices if resource == "cpu"]
        found[each.key.name] = sorted([*held.cpus, *as_devices])
    return found


@pytest.mark.parametrize(
    ("others", "more", "expected"),
    [
        ([AGENT, DONE, WEB], {}, {"agent": [], "done": [], "web": [1, 2]}),
        ([AGENT, DONE], {}, {"agent": [], "done": [2]}),
        ([AGENT, DONE], {"mode": InformerMode.SHARED}, {"agent": [2]}),
        ([AGENT], {"fingerprint_method": "all"}, {"agent": [2]}),
        (
            [AGENT],
            {"fingerprint_method": "with-exclusive-resources"},
            {"agent": [], "pulling": [2]},
        ),
        ([(pod("a", deleting=True), entry("a", 3)), WEB], {}, {"a": [3], "web": [1, 2]}),
        ([], {}, {"pulling": [2]}),
    ],
)
def test_the_best_carrier_is_chosen(others, more, expected):
    assert cpus(PULLING, *others, **more) == cpus(*others[::-1], PULLING, **more) == expected


def test_the_holders_list_and_the_outcomes_go_on_naming_the_true_holder():
    made = decision(WEB, PULLING)
    assert made.for_holders.encode() == listing(WEB[1], PULLING[1])
    web, pulling = made.for_exporters.outcomes
    assert (web.action, web.reason) == ("carry", "it also lists the holdings of x/pulling")
    assert (pulling.action, pulling.carrier) == ("carried", PodKey("x", "web"))
    assert (web.listed.holdings.cpus, pulling.listed.holdings.cpus) == ((1,), (2,))


@pytest.mark.parametrize("listed", [None, entry("new"), entry("new", 5)])
def test_no_pod_is_carried_while_another_is_not_known_to_be_admitted(listed):
    new = pod("new", "Pending", statuses=())
    found = cpus(WEB, PULLING, (new, listed))
    assert (found["web"], found["pulling"]) == ([1], [2])


def test_a_new_pod_that_takes_nothing_from_a_zone_holds_up_no_other():
    new = replace(AGENT[0], phase="Pending", statuses=())
    assert cpus(WEB, PULLING, (new, AGENT[1]), just_bound=False) == {"web": [1, 2]}
    assert cpus(WEB, (new, None), just_bound=True) == {"web": [1]}


@pytest.mark.parametrize("listed", [None, entry("pulling"), entry("pulling", 2)])
@pytest.mark.parametrize("method", ["all", "with-exclusive-resources"])
def test_a_pod_that_was_just_bound_keeps_the_fingerprints_apart(listed, method):
    made = decision(WEB, (PULLING[0], listed), just_bound=True, fingerprint_method=method)
    assert fingerprint.unmatched(made) == [PodKey("x", "pulling")]
    assert fingerprint.unmatched(decision(WEB, (PULLING[0], listed))) == []


def test_a_pod_that_the_watch_lacks_is_carried_once_a_get_has_not_found_it_either():
    static = None, entry("static", 3)
    assert cpus(WEB, static) == {"web": [1], "static": [3]}
    absent = {PodKey("x", "static"): Lookup("", Holdings(cpus=(3,)), None)}
    assert cpus(WEB, static, lookups=absent) == {"web": [1, 3]}


def test_what_cannot_be_carried_or_judged_stays():
    unknown_field = v1.PodResources(**entry("pulling")).SerializeToString() + b"\x78\1"
    assert "pulling" in cpus(WEB, (PULLING[0], v1.PodResources.FromString(unknown_field)))
    assert cpus(WEB, (pod("odd", "Unknown"), entry("odd", 2))) == {"web": [1], "odd": [2]}
    twice = decision(WEB, PULLING, (None, entry("pulling", 3)))
    assert twice.for_exporters.entries == twice.state.reply.entries


def test_all_kinds_are_carried_by_zone_before_a_pinned_container_and_under_its_name():
    in_zone_1 = {"nodes": [{"ID": 1}]}
    claim = v1.DynamicResource(claim_name="gpu")
    held = entry(
        "pulling",
        *(2, 5),
        memory=[{"memory_type": "memory", "size": 7, "topology": in_zone_1}],
        devices=[{"resource_name": "a.io/fuse", "device_ids": ["f"]}],
        dynamic_resources=[claim],
    )
    web = entry("web") | {"containers": [{"name": "log"}, {"name": "app", "cpu_ids": [1]}]}
    (served,) = decision((WEB[0], web), (PULLING[0], held)).for_exporters.entries
    zoneless = Holdings(
        devices=(Device("a.io/fuse", "f", ()),), claims=(claim.SerializeToString(),)
    )
    assert served.containers == (
        ("app", zoneless),
        ("app", Holdings(devices=(Device("cpu", "2", (0,)),))),
        ("app", Holdings(devices=(Device("cpu", "5", (1,)),), memory=(Block("memory", 7, (1,)),))),
        ("log", Holdings()),
        ("app", Holdings(cpus=(1,))),
    )


def test_a_cpu_whose_zone_is_not_known_is_carried_by_its_number():
    (served,) = decision(WEB, PULLING, topology={}).for_exporters.entries
    assert served.container_total == Holdings(cpus=(1, 2))

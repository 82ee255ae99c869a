"""What `fit` says beside the verdict: what a pod gets, what is in doubt, and what would help."""

from dataclasses import replace
from decimal import Decimal

import pytest

from shim.model.holdings import Block
from shim.model.kubelet_config import KubeletConfig, Policy
from shim.model.pods import CRITICAL_PRIORITY, Pod, PodKey
from shim.plugin.fit.answer import add_changes, fit
from shim.plugin.fit.question import Question
from tests.support.machines import GI, GPU, app, gpu, holder, init, machine, pod_of

TOTALS = {"cpu": Decimal(99), "memory": Decimal(99 * GI)}


def answer(state, *containers, pod=None, policy=Policy.SINGLE_NUMA_NODE, **settings):
    config = KubeletConfig.given_by(
        "a test", policy=policy, **{"cpu_options": frozenset()} | settings
    )
    new = Pod(PodKey("x", "new"), "", spec=pod_of(*containers, **pod or {}))
    question = Question(replace(state, totals=state.totals or TOTALS), new, config)
    return add_changes(fit(question), question)


def without(state, **emptied):
    return replace(state, allocatable=state.allocatable._replace(**emptied))


NOT_GUARANTEED = "the pod is not Guaranteed, since container c1 has no cpu limit"
BURSTS = app(2)._replace(requests={"cpu": 2, "memory": 1})


@pytest.mark.parametrize(
    ("state", "containers", "expected"),
    [
        (machine(), [app(2)], (2, "", True, "")),
        (machine(), [app("15.5")], (0, "15.5 is not a whole number of CPUs", True, "")),
        (machine(), [app(2), app()], (0, NOT_GUARANTEED, False, NOT_GUARANTEED)),
        (without(machine(), cpus=()), [app(2)], (0, "the CPU manager is off", True, "")),
        (without(machine(), memory=()), [app(2)], (2, "", False, "the memory manager is off")),
    ],
)
def test_each_container_is_told_what_it_gets(state, containers, expected):
    found = answer(state, *containers)
    assert (found.grants["c0"], found.certain, found.caveats) == (expected, True, [])


def test_a_request_below_its_limit_is_named():
    why = answer(machine(), BURSTS).grants["c0"].why_cpus_are_shared
    assert why.endswith("container c0 requests less than its memory limit")


UNCORE, CLOSEST = (
    frozenset(["distribute-cpus-across-cores"]),
    frozenset(["prefer-closest-numa-nodes"]),
)
POD_LEVEL = {"pod": {"pod_requests": {"cpu": Decimal(2)}}}


@pytest.mark.parametrize(
    ("state", "container", "settings", "doubt"),
    [
        (machine(), app(2), {"cpu_options": UNCORE}, "distribute-cpus-across-cores"),
        (machine(), app("2.5"), {"cpu_options": UNCORE}, None),
        (machine(), app(2), {"cpu_options": frozenset(["strict-cpu-reservation"])}, None),
        (machine(), app(gpus=1), {"topology_options": frozenset(["new"])}, "option new"),
        (machine(), app(), {"topology_options": frozenset(["new"])}, None),
        (machine(), app(2), {"gates": {"MemoryManagerNew": True}}, "gate MemoryManagerNew"),
        (machine(), app(2), {"gates": {"MemoryManagerNew": False, "CPUManager": True}}, None),
        (machine(), app(2), {"gates": {"CPUManagerPolicyAlphaOptions": True}}, None),
        (machine(), app(2), POD_LEVEL, "PodLevelResourceManagers"),
        (machine(), app(2), POD_LEVEL | {"gates": {"PodLevelResourceManagers": False}}, None),
        (machine(), app(2), {"topology_options": CLOSEST}, None),
        (
            machine(),
            app(2),
            {"topology_options": CLOSEST, "policy": Policy.RESTRICTED},
            "distances.json",
        ),
        (
            machine(cpu_layout=None),
            app(8),
            {"cpu_options": frozenset(["align-by-socket"])},
            "cpus.json",
        ),
        (machine(zones=8), app(2), {}, None),
        (machine(zones=10), app(2), {}, "would not start on these 10 zones"),
        (machine(zones=10), app(2), {"max_zones": 10}, None),
        (machine(zones=10), app(2), {"policy": Policy.NONE}, None),
        (machine(gpus=(), totals={GPU: Decimal(0)}), app(gpus=1), {}, "a DeviceClass backs"),
        (machine(), app(**{"deviceclass.resource.kubernetes.io/gpu": 1}), {}, None),
    ],
)
def test_only_what_is_on_and_not_modelled_makes_an_answer_uncertain(
    state, container, settings, doubt
):
    found = answer(state, container, **settings)
    assert found.certain is (doubt is None)
    assert [doubt in each for each in found.depends_on] == [True] * bool(doubt)


def test_an_outcome_that_is_left_to_chance_does_not_count_as_admitted():
    found = answer(machine(), app(gpus=6), app(gpus=2), policy=Policy.RESTRICTED)
    assert (found.certain, found.verdict.admitted) == (False, False)
    assert [change.limits for change in found.changes] == [{GPU: 5}]


def test_branches_that_were_not_tried_are_owned_up_to():
    found = answer(machine(zones=8, gpus=[4] * 8), app(gpus=16), app(gpus=1), policy=Policy.NONE)
    assert "more of the kubelet's choices than were tried" in found.depends_on


def test_a_request_that_no_empty_zone_could_meet_is_said_to_be_one():
    assert answer(machine(), app(9)).caveats == [
        "It would not be admitted even with no other pod here, so waiting cannot help.",
        "Under the topology policy best-effort, the empty node would admit it.",
        "No zone has 9 cpu even with no pods: the largest has 8.",
    ]
    assert answer(machine(holder([8])), app(8)).caveats == []


def test_taking_the_last_shared_cpu_is_warned_of():
    strict = {"cpu_options": frozenset(["strict-cpu-reservation"])}
    assert "last shared CPU" in answer(machine(), app(7), app(8), **strict).caveats[0]
    assert answer(machine(), app(7), app(7), **strict).caveats == []
    assert answer(machine(), app(7), app(8)).caveats == []


@pytest.mark.parametrize(
    ("state", "containers", "settings", "expected"),
    [
        (machine(), [app(1, 3), app(1, "0.1")], {}, ["102Mi memory in container c1"]),
        (machine(), [app(1, "1.1")], {}, ["1126Mi memory in container c0"]),
        (
            machine(),
            [init(2), app(8)],
            {},
            ["1900m cpu in container c0", "at most 7 cpu in each container"],
        ),
        (machine(), [app(9, 5)], {}, ["at most 8 cpu and 4Gi memory"]),
        (
            machine(),
            [app(7)],
            {"full_pcpus_only": True},
            ["8 cpu in container c0", "at most 6 cpu"],
        ),
        (machine(gpus=(), totals={GPU: Decimal(0)}), [app(gpus=2)], {}, []),
    ],
)
def test_the_smaller_change_comes_first(state, containers, settings, expected):
    found = answer(state, *containers, **settings)
    assert [change.text.removeprefix("asked for ") for change in found.changes] == expected


def test_a_cut_is_not_rounded_up():
    odd = machine().allocatable._replace(memory=(Block("memory", 200 * GI - 2**20, (0,)),))
    state = machine(allocatable=odd, totals={"cpu": Decimal(9), "memory": Decimal(999 * GI)})
    assert answer(state, app(1, 200)).changes[0].text == "asked for at most 204799Mi memory"


@pytest.mark.parametrize(
    ("containers", "settings", "cause"),
    [
        ([app(8)], {"full_pcpus_only": True}, "unreserved cores have 6 free"),
        ([app(6)], {"full_pcpus_only": True}, None),
        ([init(1, 3), app(1, 3)], {}, "container c0: no zones"),
        ([init(1, 2), app(1, 2)], {}, None),
        ([init(gpus=1), app(gpus=1)], {}, "has not registered again"),
        ([app(gpus=1)], {}, None),
    ],
)
def test_a_pod_that_would_not_survive_a_restart_is_warned_of(containers, settings, cause):
    warnings = answer(machine(), *containers, **settings).caveats
    assert [cause in each for each in warnings] == [True] * bool(cause)


def with_gpus(name, zone, *numbers, priority=0, **more):
    spec = pod_of(app(), priority=priority)
    return holder(gpus=[gpu(zone, n) for n in numbers], name=name, spec=spec, **more)


PAIR = [with_gpus("a", 1, 0, 1), with_gpus("b", 1, 2, 3)]


@pytest.mark.parametrize(
    ("first", "others", "expected"),
    [
        ({}, PAIR, ["first"]),
        ({"config_hash": "static"}, PAIR, ["a", "b"]),
        ({"of_daemon_set": True}, PAIR, ["a", "b"]),
        ({"priority": 1}, PAIR, ["a", "b"]),
        ({"priority": 1}, [with_gpus("a", 1, 0, priority=2)], ["first"]),
        ({"priority": CRITICAL_PRIORITY}, [with_gpus("a", 1, 0, of_daemon_set=True)], None),
        (
            {"of_daemon_set": True},
            [with_gpus(str(n), 1, n) for n in range(4)] + [holder()],
            list("0123"),
        ),
    ],
)
def test_only_evictable_pods_are_offered_and_the_lowest_priority_first(first, others, expected):
    found = answer(machine(with_gpus("first", 0, 0, 1, 2, 3, **first), *others), app(gpus=4))
    removals = [[key.name for key in change.remove] for change in found.changes if change.remove]
    assert removals == ([expected] if expected else [])

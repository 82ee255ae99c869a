"""The kubelet's admission, rule by rule. Each expected value is worked out from its source."""

from dataclasses import replace
from decimal import Decimal

import pytest

from shim.admission.admit import admit
from shim.admission.hints import Budget, SearchLimitError
from shim.model.holdings import Block, Device, Holdings
from shim.model.pods import CRITICAL_PRIORITY, ContainerStatus
from tests.support.machines import (
    BEST_EFFORT,
    GI,
    GPU,
    NONE,
    POD_SCOPE,
    RESTRICTED,
    SINGLE,
    app,
    gpu,
    holder,
    init,
    machine,
    outcomes,
    pod_of,
    sidecar,
)

AFFINITY, UNEXPECTED, SMT = "TopologyAffinityError", "UnexpectedAdmissionError", "SMTAlignmentError"
EMPTY = machine()
THREE_FREE_IN_EACH = machine(holder([*range(1, 5), *range(8, 13)]))
WHOLE_CORES = replace(RESTRICTED, full_pcpus_only=True)


def table(names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows)


def with_cpu_option(config, option):
    return replace(config, cpu_options=frozenset([option]))


@table(
    "state, config, containers, expected",
    {
        "the lowest zone that has enough": (EMPTY, SINGLE, [app(7)], ["0"]),
        "the reserved CPU is not given": (EMPTY, SINGLE, [app(8)], ["1"]),
        "more than a zone": (EMPTY, SINGLE, [app(9)], [AFFINITY]),
        "a fraction needs no CPU of a zone": (THREE_FREE_IN_EACH, SINGLE, [app("9.5")], ["0"]),
        "not Guaranteed": (THREE_FREE_IN_EACH, SINGLE, [app(9), app()], ["- -"]),
        "restricted spans zones if it must": (EMPTY, RESTRICTED, [app(9, 5)], ["01"]),
        "but not for want of room": (THREE_FREE_IN_EACH, RESTRICTED, [app(4)], [AFFINITY]),
        "nor if the widths differ": (EMPTY, RESTRICTED, [app(9, 1)], [AFFINITY]),
        "best-effort does": (THREE_FREE_IN_EACH, BEST_EFFORT, [app(4)], ["01"]),
        "more than the node has": (THREE_FREE_IN_EACH, BEST_EFFORT, [app(7)], [UNEXPECTED]),
        "exactly what the node has": (THREE_FREE_IN_EACH, NONE, [app(6)], ["0"]),
        "each container has its own zone": (EMPTY, SINGLE, [app(6), app(6)], ["0 1"]),
        "but not under the pod scope": (EMPTY, POD_SCOPE, [app(6), app(6)], [AFFINITY]),
        "which adds apps up": (EMPTY, POD_SCOPE, [app(4), app(4)], ["1 1"]),
        "and sidecars": (EMPTY, POD_SCOPE, [sidecar(4), app(4)], ["1 1"]),
        "and takes the largest init": (EMPTY, POD_SCOPE, [init(7), init(6), app(4)], ["0 0 0"]),
        "an init's CPUs are reused": (EMPTY, SINGLE, [init(7), app(7)], ["0 0"]),
        "once": (EMPTY, SINGLE, [init(7), app(7), app(7)], ["0 0 1"]),
        "and tie the app down": (EMPTY, SINGLE, [init(1), app(8)], [AFFINITY]),
        "a sidecar's are not": (EMPTY, SINGLE, [sidecar(1), app(7)], ["0 1"]),
        "lost CPUs are not free": (machine(unowned=Holdings(cpus=(1,))), SINGLE, [app(7)], ["1"]),
        "half a core": (EMPTY, WHOLE_CORES, [app(3)], [SMT]),
        "whole cores": (EMPTY, WHOLE_CORES, [app(6)], ["0"]),
        "a reserved CPU spoils its core": (
            machine(holder(range(3, 16))),
            WHOLE_CORES,
            [app(2)],
            [SMT],
        ),
        "the last free core": (machine(holder(range(4, 16))), WHOLE_CORES, [app(2)], ["0"]),
    },
)
def test_cpus(state, config, containers, expected):
    assert outcomes(state, config, *containers) == expected


SMALL_BLOCK, WIDE_BLOCK = machine(holder(memory={0: 1})), machine(holder(memory={0: 4, 1: 1}))
OVERLAPPING = replace(WIDE_BLOCK, saved_cells={0: (0,), 1: (0, 1)})
LOST = Holdings(memory=(Block("memory", 1, (0,)),))


@table(
    "state, config, containers, expected",
    {
        "the zone with enough": (SMALL_BLOCK, SINGLE, [app(1, 4)], ["1"]),
        "lost memory is not free": (machine(unowned=LOST), SINGLE, [app(1, 4)], ["1"]),
        "an init's is reused": (EMPTY, SINGLE, [init("0.5", 4), app("0.5", 4)], ["0 0"]),
        "in parts": (EMPTY, SINGLE, [init("0.5", 4), *[app("0.5", 2)] * 3], ["0 0 0 1"]),
        "a block is booked lowest first": (EMPTY, NONE, [app(1, 5), app(1, 3)], ["01 01"]),
        "and no more than there is": (EMPTY, NONE, [app(1, 5), app(1, 4)], [UNEXPECTED]),
        "a small block keeps a wide one out": (SMALL_BLOCK, NONE, [app(1, 5)], [UNEXPECTED]),
        "a wide one keeps a small one out": (WIDE_BLOCK, SINGLE, [app(1, 1)], [AFFINITY]),
        "which joins it under best-effort": (WIDE_BLOCK, BEST_EFFORT, [app(1, 1)], ["01"]),
        "the saved cells are trusted": (OVERLAPPING, NONE, [app(1, 1)], [UNEXPECTED]),
        "an old kubelet breaks a group": (
            SMALL_BLOCK,
            BEST_EFFORT,
            [app(9, 5)],
            ["01", UNEXPECTED],
        ),
        "a fraction of a byte": (EMPTY, SINGLE, [app(1, "0.1")], [UNEXPECTED]),
        "in any container": (EMPTY, POD_SCOPE, [app(1), app(1, "1.1")], [UNEXPECTED]),
        "half a Gi is whole": (EMPTY, SINGLE, [app(1, "1.5")], ["0"]),
        "unless it is not pinned": (EMPTY, SINGLE, [app(1, "0.1"), app()], ["- -"]),
    },
)
def test_memory(state, config, containers, expected):
    assert outcomes(state, config, *containers) == expected


ONE_TAKEN = machine(holder(gpus=[gpu(0, 0)]))
ZONELESS = replace(EMPTY, allocatable=EMPTY.allocatable._replace(devices=(Device(GPU, "a", ()),)))
ALL_UNHEALTHY = machine(gpus=(), registered_resources=frozenset([GPU]), capacity={GPU: 8})
HELD_UNHEALTHY = machine(
    holder(gpus=[gpu(0, 9)], spec=pod_of(app(gpus=1))), gpus=(1, 0), totals={GPU: 1}
)


@table(
    "state, config, containers, expected",
    {
        "the zone with enough": (ONE_TAKEN, SINGLE, [app(gpus=4)], ["1"]),
        "with its CPUs": (ONE_TAKEN, SINGLE, [app(1, gpus=4)], ["1"]),
        "too many": (ONE_TAKEN, NONE, [app(gpus=8)], [UNEXPECTED]),
        "all there are": (ONE_TAKEN, NONE, [app(gpus=7)], ["01"]),
        "any zone under none": (EMPTY, NONE, [app(gpus=1)], ["01"]),
        "no zone, no preference": (ZONELESS, SINGLE, [app(8, gpus=1)], ["1"]),
        "an init's are reused": (
            EMPTY,
            SINGLE,
            [init(gpus=4), app(gpus=3), app(gpus=1)],
            ["0 0 0"],
        ),
        "and tie the app down": (ONE_TAKEN, SINGLE, [init(gpus=1), app(gpus=4)], [AFFINITY]),
        "a sidecar's are not": (EMPTY, SINGLE, [sidecar(gpus=1), app(gpus=4)], ["0 1"]),
        "six may be 3 + 3": (
            EMPTY,
            RESTRICTED,
            [app(gpus=6), app(gpus=2)],
            ["01 0", "01 1", AFFINITY],
        ),
        "five leave two somewhere": (
            EMPTY,
            RESTRICTED,
            [app(gpus=5), app(gpus=2)],
            ["01 0", "01 1"],
        ),
        "a zone without, by release": (
            machine(gpus=(0, 4)),
            RESTRICTED,
            [app(1, gpus=0)],
            ["0", "1"],
        ),
        "a held unhealthy one widens nothing": (
            machine(holder(gpus=[gpu(0, 9)]), gpus=(3, 3)),
            RESTRICTED,
            [app(gpus=4)],
            [AFFINITY],
        ),
        "nor does a free one": (
            machine(gpus=(3, 3), capacity={GPU: 7}),
            RESTRICTED,
            [app(gpus=4)],
            [AFFINITY],
        ),
        "wherever it is": (
            machine(gpus=(3, 2), capacity={GPU: 6}),
            RESTRICTED,
            [app(gpus=4)],
            ["01", AFFINITY],
        ),
        "a held one makes no OutOf": (HELD_UNHEALTHY, SINGLE, [app(gpus=1)], ["0"]),
        "with none healthy, not even 0": (ALL_UNHEALTHY, SINGLE, [app(gpus=0)], [UNEXPECTED]),
        "and their zones decide the reason": (
            ALL_UNHEALTHY,
            SINGLE,
            [app(gpus=1)],
            [AFFINITY, UNEXPECTED],
        ),
    },
)
def test_devices(state, config, containers, expected):
    assert outcomes(state, config, *containers) == expected


DISTRIBUTE, BY_SOCKET = "distribute-cpus-across-numa", "align-by-socket"
DISTANCES = {
    a: {b: 10 if a == b else 12 if a // 2 == b // 2 else 32 for b in range(4)} for a in range(4)
}
CLOSEST = replace(RESTRICTED, topology_options=frozenset(["prefer-closest-numa-nodes"]))


def four_zones(*taken):
    state = machine(holder(taken), zones=4, distances=DISTANCES)
    return replace(state, allocatable=state.allocatable._replace(memory=()))


@table(
    "state, config, cpus, expected",
    {
        "packed fills a zone": (four_zones(), RESTRICTED, [10, 5], ["01 0"]),
        "distributed leaves 2 and 3": (
            four_zones(),
            with_cpu_option(RESTRICTED, DISTRIBUTE),
            [10, 4],
            ["01 2"],
        ),
        "the odd one evens out": (
            four_zones(),
            with_cpu_option(RESTRICTED, DISTRIBUTE),
            [9, 3, 3],
            ["01 0 1"],
        ),
        "and so does the choice of zones": (
            four_zones(8),
            with_cpu_option(NONE, DISTRIBUTE),
            [10],
            ["23"],
        ),
        "wider if uneven": (
            four_zones(*range(8, 13), *range(16, 21), *range(24, 32)),
            with_cpu_option(NONE, DISTRIBUTE),
            [9],
            ["012"],
        ),
        "packed if it cannot": (
            four_zones(*range(8, 13), *range(16, 32)),
            with_cpu_option(NONE, DISTRIBUTE),
            [9],
            ["01"],
        ),
        "by cores": (
            four_zones(1, 2, 3),
            replace(with_cpu_option(RESTRICTED, DISTRIBUTE), full_pcpus_only=True),
            [10, 2],
            ["01 1"],
        ),
        "two zones are not preferred": (
            four_zones(*range(4, 13), *range(16, 32)),
            RESTRICTED,
            [4],
            [AFFINITY],
        ),
        "unless they share a socket": (
            four_zones(*range(4, 13), *range(16, 32)),
            with_cpu_option(RESTRICTED, BY_SOCKET),
            [4],
            ["01"],
        ),
        "and only then": (
            four_zones(*range(4, 21), *range(24, 32)),
            with_cpu_option(RESTRICTED, BY_SOCKET),
            [4],
            [AFFINITY],
        ),
        "the socket's fullest zone gives": (
            four_zones(*range(8, 12)),
            with_cpu_option(RESTRICTED, BY_SOCKET),
            [2],
            ["1"],
        ),
        "the lowest pair": (four_zones(*range(8, 16)), RESTRICTED, [10], ["02"]),
        "the closest pair": (four_zones(*range(8, 16)), CLOSEST, [10], ["23"]),
    },
)
def test_policy_options(state, config, cpus, expected):
    assert outcomes(state, config, *map(app, cpus)) == expected


def test_without_a_layout_each_usual_one_is_tried():
    state = replace(four_zones(2, *range(8, 32)), cpu_layout=None)
    assert outcomes(state, NONE, app(2)) == ["0"]
    spread = replace(machine(holder([1, 3, 5, *range(10, 16)])), cpu_layout=None)
    assert outcomes(spread, NONE, app(1), field="cpu_zones") == ["1"]


TOTALS = {
    "cpu": Decimal(15),
    "memory": Decimal(8 * GI),
    "pods": Decimal(3),
    "a.io/licence": Decimal(1),
}
BUSY = pod_of(init("10.5"), sidecar("0.5"), app("9.5"), overhead={"cpu": Decimal(1)})  # 11.5 CPUs.
CRITICAL = {"priority": CRITICAL_PRIORITY}
RESIZING = ContainerStatus("c0", "", running=True, allocated={"cpu": Decimal("2.5")})


@table(
    "others, container, more, expected",
    {
        "what is left": ([holder(spec=BUSY)], app("3.5"), {}, "0"),
        "a thousandth more": ([holder(spec=BUSY)], app("3.501"), {}, "OutOfcpu"),
        "its own overhead": ([holder(spec=BUSY)], app("3.5"), {"overhead": {"cpu": 1}}, "OutOfcpu"),
        "pod-level requests": (
            [holder(spec=BUSY)],
            app(),
            {"pod_requests": {"cpu": 4}},
            "OutOfcpu",
        ),
        "memory": ([holder(spec=pod_of(app(1, 7)))], app(1, 2), {}, "OutOfmemory"),
        "CPUs before memory": ([holder(spec=pod_of(app(15, 8)))], app(1), {}, "OutOfcpu"),
        "the managers come first": ([holder(spec=BUSY)], app(9), {}, AFFINITY),
        "the last pod": ([holder()] * 2, app(), {}, "-"),
        "one too many": ([holder()] * 3, app(), {}, "OutOfpods"),
        "the node's own resource": ([], app(**{"a.io/licence": 2}), {}, "OutOfa.io/licence"),
        "the cluster's": ([], app(**{"b.io/seat": 2}), {}, "-"),
        "a resize up": ([holder(spec=pod_of(app(14)), statuses=(RESIZING,))], app("12.5"), {}, "0"),
        "a resize down": (
            [holder(spec=pod_of(app(1)), statuses=(RESIZING,))],
            app("12.6"),
            {},
            "OutOfcpu",
        ),
        "a critical pod evicts": ([holder(spec=BUSY)], app(4), CRITICAL, "0"),
        "for a slot too": ([holder()] * 3, app(), CRITICAL, "-"),
        "a static pod too": ([holder(spec=BUSY, config_hash="h")], app(4), CRITICAL, "0"),
        "but not its like": (
            [holder(spec=BUSY._replace(**CRITICAL))],
            app(4),
            CRITICAL,
            UNEXPECTED,
        ),
        "and not for a zone": ([holder(range(1, 16))], app(1), CRITICAL, AFFINITY),
    },
)
def test_the_nodes_totals(others, container, more, expected):
    assert outcomes(machine(*others, totals=TOTALS), SINGLE, container, **more) == [expected]


def test_a_rejection_comes_first_among_several_outcomes_and_says_what_decides():
    verdicts = admit(EMPTY, pod_of(app(gpus=6), app(gpus=2)), RESTRICTED, Budget())
    assert (verdicts.possible[0].admitted, verdicts.worst.reason) == (True, AFFINITY)
    assert verdicts.depends_on == ["which devices it picks, which is left to chance"]


def test_one_run_is_of_one_release():
    state = machine(holder(memory={0: 1}), gpus=(0, 4))
    found = outcomes(state, BEST_EFFORT, app(1, gpus=0), app(9, 5))
    assert found == ["0 01", UNEXPECTED]


def test_a_search_that_is_cut_short_says_so():
    state, spec = machine(zones=8, gpus=[2] * 8), pod_of(app(gpus=8), app(gpus=1))
    assert not admit(state, spec, NONE, Budget(2000)).complete
    with pytest.raises(SearchLimitError):
        admit(state, spec, NONE, Budget(1))

"""A kubelet's state takes pods and releases them."""

from dataclasses import replace
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st

from shim.admission.admit import admit
from shim.admission.hints import Budget
from shim.model.holdings import Holdings
from shim.model.kubelet_config import KubeletConfig, Policy, Scope
from shim.model.pods import Pod, PodKey
from tests.support.machines import (
    BEST_EFFORT,
    GI,
    NONE,
    RESTRICTED,
    SINGLE,
    app,
    init,
    machine,
    pod_of,
)

configs = st.builds(KubeletConfig, st.sampled_from(Policy), st.sampled_from(Scope))
amounts = st.tuples(
    st.sampled_from([0, "0.5", 1, 2, 3, 9]), st.sampled_from([1, 1, 2, 5]), st.integers(0, 5)
)
specs = st.builds(
    lambda inits, apps: pod_of(*(init(*each) for each in inits), *(app(*each) for each in apps)),
    st.lists(amounts, max_size=1),
    st.lists(amounts, min_size=1, max_size=2),
)


def in_turn(state, config, wanted):
    """The state after each pod that is admitted."""
    for number, spec in enumerate(wanted):
        for allocation in admit(state, spec, config, Budget()).worst.allocations[-1:]:
            pod = Pod(PodKey("x", str(number)), str(number), spec=spec)
            state = state.with_pod(allocation.held_by(pod))
            yield state


def room(state):
    return state.free_cpus, state.free_memory, state.free_devices, state.memory_groups


@given(configs, st.lists(specs, max_size=6))
def test_without_undoes_with_pod(config, wanted):
    before = machine(saved_cells={0: (0,), 1: (1,)})
    for after in in_turn(before, config, wanted):
        undone = after.without([after.active_pods[-1].key])
        assert (undone, room(undone)) == (before, room(before))
        before = after


@given(configs, st.lists(specs, max_size=10))
def test_pods_that_are_admitted_in_turn_stay_within_the_totals_and_share_nothing(config, wanted):
    totals = {"cpu": Decimal(10), "memory": Decimal(6 * GI), "pods": Decimal(4)}
    for state in in_turn(machine(totals=totals), config, wanted):
        assert len(state.active_pods) <= 4
        for name in ("cpu", "memory"):
            peaks = (
                each.pod.spec.peak(lambda c, name=name: c.requests.get(name, 0))
                for each in state.active_pods
            )
            assert sum(peaks) <= totals[name]
        held = [id_ for each in state.active_pods for id_ in each.held.ids()]
        assert len(held) == len(set(held))


def test_the_totals_stop_pods_that_take_nothing_from_a_zone():
    shared = app(20)._replace(limits={})
    state = machine(totals={"cpu": Decimal(47), "memory": Decimal(99 * GI)})
    assert len(list(in_turn(state, SINGLE, [pod_of(shared)] * 30))) == 2


def test_a_rejected_pod_holds_nothing_though_its_first_container_had_room():
    verdict = admit(machine(), pod_of(app(2), app(9)), SINGLE, Budget()).worst
    assert (verdict.reason, verdict.allocations) == ("TopologyAffinityError", ())


def test_a_wide_block_replaces_the_cells_that_dead_pods_left():
    (state,) = in_turn(machine(saved_cells={0: (0,), 1: (1,)}), RESTRICTED, [pod_of(app(9, 5))])
    assert state.memory_groups == {0: 0b11, 1: 0b11}


def test_devices_from_two_zones_are_left_to_chance_only_where_zones_count():
    def by_chance(config, gpus):
        verdict = admit(machine(), pod_of(app(gpus=gpus)), config, Budget()).worst
        return [each.by_chance for each in verdict.allocations]

    assert [by_chance(BEST_EFFORT, gpus) for gpus in (4, 5, 8)] == [[False], [True], [False]]
    assert by_chance(NONE, 5) == [False]


def test_each_branch_keeps_its_own_allocation():
    unknown_cores = replace(machine(), cpu_layout=None)
    verdict = admit(unknown_cores, pod_of(app(2)), SINGLE, Budget()).worst
    assert {each.held.cpus for each in verdict.allocations} == {(1, 2), (2, 3), (1, 5)}


@settings(max_examples=150)
@given(configs, st.booleans(), st.lists(specs, max_size=4), st.randoms(use_true_random=False))
def test_states_with_the_same_room_give_the_same_verdicts(config, whole_cores, wanted, chance):
    config = replace(config, full_pcpus_only=whole_cores)
    verdicts = {}
    for _ in range(12):
        taken = chance.sample([4, 5, 6, 7, 12, 13, 14, 15], 3)
        state = machine(unowned=Holdings(tuple(taken)))
        found = [
            [each.result for each in admit(state, spec, config, Budget()).possible]
            for spec in wanted
        ]
        assert verdicts.setdefault(state.room, found) == found


def test_the_room_tells_how_much_is_free_and_not_which_ids():
    def room_without(*cpus):
        return machine(unowned=Holdings(cpus)).room

    assert room_without(2, 3) == room_without(6, 7)  # Each is one core of zone 0.
    assert len({room_without(2, 3), room_without(2, 4), room_without(10, 11)}) == 3

"""One node in the extender, beside a kubelet whose logic is the tests' own."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shim.feed import state_format
from shim.scheduler import causes
from shim.scheduler.node import Node, Stage
from shim.scheduler.shapes import Shape
from tests.support.first_fit import Ask, FirstFit, spec_of


def why_not(node, *asks, **more):
    cause = node.judge(Shape.of(spec_of(*asks, **more))).cause
    return cause.text if cause else ""


def report(node, kubelet, version=0, **more):
    node.receive(state_format.parse(kubelet.state(kubelet.held, version, **more)))


def begin_to_end(node, uid):
    node.observe(uid, node.pods[uid].spec, Stage.ENDING, 2)
    node.set_leaving(uid, is_leaving=True)


def running(policy="single-numa-node", **pods):
    """A node that has reported these pods, which were admitted in turn."""
    node, kubelet = Node(), FirstFit(policy=policy)
    for uid, ask in pods.items():
        assert kubelet.admit(uid, [ask])
        node.observe(uid, spec_of(ask), Stage.BOUND, 1)
    report(node, kubelet, 1)
    return node, kubelet


@pytest.mark.parametrize(
    ("asks", "cause"),
    [
        ([Ask(4)], ""),
        ([Ask(5)], "no NUMA zone has 5 cpu"),
        ([Ask(4, 3)], "no NUMA zone has 4 cpu and 3 a.io/gpu"),
        ([Ask(4), Ask(4)], "no NUMA zone has 4 cpu, for container c1"),
        (
            [Ask(1, is_init=True), Ask(4)],
            "the NUMA zone of its init containers lacks 4 cpu, for container c1",
        ),
    ],
)
def test_a_refusal_names_what_no_zone_has(asks, cause):
    node, _ = running(a=Ask(4), b=Ask(4, 2))  # They leave 3 CPUs and 4 GPUs, and 4 and 2.
    assert why_not(node, *asks) == cause


def test_a_pod_is_assumed_until_a_report_from_after_its_admission_has_it():
    node, kubelet = running()
    node.assume("a", spec_of(Ask(4), Ask(8)))
    assert why_not(node, Ask(4))
    kubelet.admit("a", [Ask(4)])  # So far only its first container has CPUs.
    report(node, kubelet, 1, admitting=True)
    assert why_not(node, Ask(4))
    assert not why_not(node, Ask(3))


def test_only_the_nodes_word_frees_room():
    node, kubelet = running(a=Ask(7), b=Ask(8))
    node.observe("a", spec_of(Ask(7)), Stage.ENDED, 5)
    assert why_not(node, Ask(7))
    del kubelet.held["a"]
    report(node, kubelet, 5)
    assert (why_not(node, Ask(7)), list(node.pods)) == ("", ["b"])


def test_a_report_from_before_a_short_pod_came_does_not_show_it_gone():
    node, kubelet = running(b=Ask(8))
    for stage, version in ((Stage.BOUND, 4), (Stage.ENDED, 6)):
        node.observe("short", spec_of(Ask(7)), stage, version)
    report(node, kubelet, 3)
    assert why_not(node, Ask(7))
    report(node, kubelet, 6)
    assert not why_not(node, Ask(7))


def test_a_pod_waits_if_one_that_is_ending_could_lead_its_init_container_astray():
    node, _ = running(a=Ask(5), b=Ask(2))  # Zone 0 is full, and will have 2 CPUs without b.
    asks = Ask(2, is_init=True), Ask(6)
    assert not why_not(node, *asks)
    begin_to_end(node, "b")
    assert why_not(node, *asks) == causes.CHANGING.text
    assert not why_not(node, Ask(6))


def test_many_pods_that_take_long_to_end_do_not_close_the_node():
    pods = {f"p{number}": Ask(1) for number in range(12)}
    node, _ = running(**pods)
    for uid in pods:
        begin_to_end(node, uid)
    assert not why_not(node, Ask(3))
    assert why_not(node, Ask(1, is_init=True), Ask(2)) == causes.CHANGING.text


def test_a_pod_waits_if_just_two_of_five_releases_would_lead_its_init_container_astray():
    node, kubelet = running(a=Ask(2), **{f"p{number}": Ask(1) for number in range(5)})
    asks = Ask(2, is_init=True), Ask(5)
    for number in range(5):
        begin_to_end(node, f"p{number}")
    assert why_not(node, *asks) == causes.CHANGING.text
    del kubelet.held["p0"], kubelet.held["p1"]
    assert not kubelet.grant(asks)


def test_a_pod_that_is_resized_before_its_admission_closes_the_node_until_it_is_reported():
    node, kubelet = running()
    node.assume("a", spec_of(Ask(2)))
    node.observe("a", spec_of(Ask(8)), Stage.BOUND, 2)
    assert why_not(node, Ask(8)) == causes.ADMITTING.text
    kubelet.admit("a", [Ask(8)])
    report(node, kubelet, 2)
    assert (why_not(node, Ask(7)), why_not(node, Ask(8))) == ("", "no NUMA zone has 8 cpu")


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (Ask(9, 8), "no NUMA zone has 9 cpu and 8 a.io/gpu (the topology policy restricted would"),
        (Ask(1, 8), "no NUMA zone has 8 a.io/gpu (the topology policy best-effort would"),
    ],
)
def test_a_pod_that_fits_no_empty_node_is_told_so_with_a_policy_that_would_admit_it(ask, cause):
    node, _ = running(a=Ask(1))
    assert why_not(node, ask) == f"even with no other pod on the node, {cause} admit it)"


@given(
    st.sampled_from(["single-numa-node", "restricted", "best-effort", "none"]),
    st.lists(st.builds(Ask, st.integers(1, 5), st.integers(0, 3)), max_size=4),
    st.lists(st.builds(Ask, st.integers(1, 9), st.integers(0, 5)), min_size=1, max_size=2),
)
def test_the_quick_refusal_is_never_of_a_pod_that_would_pass(policy, held, asks):
    node, kubelet = running(policy)
    for number, ask in enumerate(held):
        kubelet.admit(f"p{number}", [ask])
    report(node, kubelet, 1)
    assert why_not(node, *asks) or not node.lacks_room_for(Shape.of(spec_of(*asks)))


def test_a_refused_binding_is_forgotten_and_an_unanswered_one_closes_the_node():
    node, _ = running()
    node.assume("a", spec_of(Ask(8)))
    node.forget("a")
    assert not why_not(node, Ask(8))
    node.assume("a", spec_of(Ask(8)))
    node.doubt("a")
    assert why_not(node, Ask(1)) == causes.ADMITTING.text
    node.observe("a", spec_of(Ask(8)), Stage.BOUND, 2)
    assert (why_not(node, Ask(7)), why_not(node, Ask(8))) == ("", "no NUMA zone has 8 cpu")


def test_after_a_pod_whose_devices_are_left_to_chance_the_next_waits_for_the_report():
    node, kubelet = running("best-effort")
    node.assume("a", spec_of(Ask(1, 5)))
    assert why_not(node, Ask(1, 1)) == causes.ADMITTING.text
    kubelet.admit("a", [Ask(1, 5)])
    report(node, kubelet, 2)
    assert not why_not(node, Ask(1, 1))


def test_a_device_that_fails_while_a_pod_is_assumed_closes_the_node_until_that_is_reported():
    node, _ = running()
    node.assume("a", spec_of(Ask(1)))
    report(node, FirstFit(gpus=3), 1)
    assert why_not(node, Ask(1, 4)) == causes.ADMITTING.text


def test_a_pod_that_the_shim_has_heard_of_first_closes_the_node_until_the_watch_has_it():
    node, kubelet = running(a=Ask(7))
    kubelet.admit("foreign", [Ask(6)])
    report(node, kubelet, 2, admitting=True)
    assert why_not(node, Ask(2)) == causes.ADMITTING.text
    node.observe("foreign", spec_of(Ask(6)), Stage.BOUND, 2)
    assert (why_not(node, Ask(2)), why_not(node, Ask(4))) == ("", "no NUMA zone has 4 cpu")


def test_a_node_that_never_reports_keeps_no_pod_that_has_ended():
    node = Node()
    for stage in (Stage.BOUND, Stage.ENDED):
        node.observe("a", spec_of(Ask(1)), stage, 1)
    assert node.is_blank


def test_a_pod_scores_best_where_it_is_aligned_and_then_where_it_spares_whole_zones():
    best_first = [
        {"a": Ask(1, 2)},  # It fills zone 0.
        {"a": Ask(1, 1)},
        {"a": Ask(1, 4)},  # It takes half of the last whole zone.
        {},
        {"a": Ask(1, 3), "b": Ask(1, 3)},  # It gets one GPU of each zone.
    ]
    shape = Shape.of(spec_of(Ask(1, 2)))
    scores = [running("best-effort", **pods)[0].judge(shape).score for pods in best_first]
    assert scores == sorted(set(scores), reverse=True)

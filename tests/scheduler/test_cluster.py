"""The choice among many nodes, and the waking of pods that none has taken."""

from shim.model.constraints import ClusterNode
from shim.model.pods import Pod, PodKey
from shim.scheduler import causes
from shim.scheduler.cluster import Cluster
from shim.snapshots import state_format
from tests.first_fit import Ask, FirstFit, spec_of

NAMES = [f"n{number}" for number in range(1000)]


def always():
    return True


def report(cluster, name, *, is_full):
    kubelet = FirstFit()
    pods = {"": (range(1, 16), ())} if is_full else {}
    cluster.node(name).receive(state_format.parse(kubelet.state(pods, 1)))


def with_room_on(*roomy):
    cluster = Cluster()
    for name in NAMES:
        report(cluster, name, is_full=name not in roomy)
    cluster.waiting.changed.clear()
    return cluster


def pod(name):
    return Pod(PodKey("x", name), name, spec=spec_of(Ask(4)))


def test_the_only_node_with_room_is_found_wherever_the_search_starts():
    cluster = with_room_on("n7")
    assert [[*cluster.filter(pod("p"), NAMES[n:] + NAMES[:n], always).passed] for n in (0, 8)] == [
        ["n7"]
    ] * 2


def test_as_many_nodes_pass_as_the_scheduler_would_score_and_the_next_pod_gets_the_next():
    cluster = with_room_on(*NAMES)
    first, second = ([*cluster.filter(pod(name), NAMES, always).passed] for name in "ab")
    assert (first, second) == (NAMES[:420], NAMES[420:840])  # 50% less one for each 125 nodes.


def test_a_search_that_runs_out_of_time_goes_on_between_calls_and_then_wakes_the_pod():
    cluster = with_room_on("n999")
    found = cluster.filter(pod("p"), NAMES, iter([True] * 10 + [False] * 990).__next__)
    assert (found.passed, found.refused["n999"]) == ({}, causes.NOT_YET)
    assert [each.uid for each in cluster.take_pods_to_wake(always)] == ["p"]
    assert [*cluster.filter(pod("p"), NAMES, lambda: False).passed] == ["n999"]


def test_a_pod_is_woken_once_and_only_for_a_node_that_it_may_go_to():
    cluster = with_room_on()
    cluster.filter(pod("p"), ["n1"], always)
    for name, woken in (("n2", []), ("n1", ["p"]), ("n1", [])):
        report(cluster, name, is_full=False)
        assert [each.uid for each in cluster.take_pods_to_wake(always)] == woken


def test_a_pod_that_was_refused_only_for_the_moment_is_woken_to_hear_the_lasting_cause():
    cluster = with_room_on()
    cluster.node("n1").lose(causes.CONNECTING)
    for woken in (["p"], []):
        cluster.filter(pod("p"), ["n1"], always)
        report(cluster, "n1", is_full=True)
        assert [each.uid for each in cluster.take_pods_to_wake(always)] == woken


def test_a_pod_whose_preemption_was_refused_only_for_the_moment_is_woken():
    cluster = with_room_on()
    cluster.node("n1").lose(causes.CONNECTING)
    assert cluster.preempt(pod("p"), {"n1": {"victim"}}) == {"n1": causes.CONNECTING}
    assert not list(cluster.take_pods_to_wake(always))
    report(cluster, "n1", is_full=True)
    assert [each.uid for each in cluster.take_pods_to_wake(always)] == ["p"]


def test_pods_that_were_refused_while_the_watch_was_down_are_woken_when_it_is_back():
    cluster = with_room_on("n1")
    cluster.put_node(ClusterNode("n1", {}, ()))
    cluster.knows_pods = lambda: False
    assert cluster.filter(pod("p"), ["n1"], always).refused == {"n1": causes.NO_WATCH}
    assert not list(cluster.take_pods_to_wake(always))
    cluster.knows_pods = always
    assert [each.uid for each in cluster.take_pods_to_wake(always)] == ["p"]

"""The choice among many nodes, and the waking of pods that none has taken."""

import pytest

from shim.scheduler import causes, scores
from shim.scheduler.messages import Messages
from tests.scheduler.rig import Rig
from tests.support.first_fit import Ask, FirstFit

NAMES = [f"n{number}" for number in range(1000)]
FULL = {"": (range(1, 16), ())}


def with_room_on(*roomy, names=NAMES):
    rig = Rig()
    for name in names:
        rig.add(name).held |= {} if name in roomy else FULL
        rig.report(name)
    rig.submit("p", Ask(4))
    return rig


def make_room(rig, name):
    rig.kubelets[name].held.clear()
    rig.report(name)


def test_the_only_node_with_room_is_found_wherever_the_search_starts():
    rig = with_room_on("n7")
    assert [[*rig.filter("p", *NAMES[n:], *NAMES[:n]).passed] for n in (0, 8)] == [["n7"]] * 2


def test_as_many_nodes_pass_as_the_scheduler_would_score_and_the_next_pod_gets_the_next():
    rig = Rig()
    for name in NAMES:
        rig.add(name, FirstFit(pins_memory=True))
    rig.submit("p", Ask(4))
    first, second = ([*rig.filter("p").passed] for _ in range(2))
    assert (first, second) == (NAMES[:420], NAMES[420:840])  # 50% less one for each 125 nodes.


def test_a_search_that_runs_out_of_time_goes_on_between_calls_and_then_wakes_the_pod():
    rig = with_room_on("n999")
    found = rig.filter("p", has_time=iter([True] * 10 + [False] * 990).__next__)
    assert (found.passed, found.refused["n999"]) == ({}, causes.NOT_YET)
    assert rig.wait() == ["p"]
    assert "n999" in rig.filter("p").passed


def test_a_pod_is_woken_once_and_only_for_a_node_that_it_may_go_to():
    rig = with_room_on(names=NAMES[:3])
    rig.filter("p", "n1")
    for name, woken in (("n2", []), ("n1", ["p"]), ("n1", [])):
        make_room(rig, name)
        assert rig.wait() == woken


def test_a_pod_that_was_refused_only_for_the_moment_is_woken_to_hear_the_lasting_cause():
    rig = with_room_on(names=["n"])
    rig.cluster.node("n").lose(causes.CONNECTING)
    for woken in (["p"], []):
        rig.filter("p")
        rig.report("n")
        assert rig.wait() == woken


def test_a_pod_that_was_told_only_of_a_reservation_is_woken_once_that_room_is_taken():
    rig = Rig()
    rig.add().held[""] = range(1, 8), ()
    rig.report()
    for uid in ("first", "second"):
        rig.submit(uid, Ask(5))
    rig.filter("first")
    assert rig.why_not("second") == causes.RESERVED.text
    assert rig.wait() == []
    rig.assume("first")
    assert rig.wait() == ["second"]
    assert rig.why_not("second") == "no NUMA zone has 5 cpu"
    assert rig.wait() == []


def test_a_preemptor_with_a_changing_node_and_a_full_one_is_woken_only_by_a_change():
    rig = with_room_on(names=["full", "changing"])
    rig.cluster.lowest_priority = -1
    rig.cluster.node("changing").lose(causes.CONNECTING)
    rig.filter("p")
    rig.report("full")
    assert rig.wait(20) == []
    rig.report("changing")
    assert rig.wait() == ["p"]


def test_pods_that_were_refused_while_the_watch_was_down_are_woken_when_it_is_back():
    rig = with_room_on("n", names=["n"])
    rig.cluster.knows_pods = lambda: False
    assert rig.why_not("p") == causes.NO_WATCH.text
    assert rig.wait() == []
    rig.cluster.knows_pods = lambda: True
    assert rig.wait() == ["p"]


def test_the_one_pod_that_fits_is_woken_behind_thousands_of_shapes_that_do_not():
    rig = with_room_on(names=["n"])
    for number in range(3000):
        rig.submit(f"wide-{number}", Ask(9 + number), priority=1)
        rig.filter(f"wide-{number}")
    rig.filter("p")
    make_room(rig, "n")
    assert rig.wait() == ["p"]


def points(rig, uid):
    return scores.for_scheduler(rig.filter(uid).passed)


@pytest.mark.parametrize(
    "worse",
    [
        {"pins_cpus": False},
        {"pins_memory": False},
        {"policy": "best-effort", "zones": 4, "cpus": 4},
    ],
    ids=["unpinned", "shared-memory", "two-zones"],
)
def test_a_node_that_gives_less_ranks_below_an_empty_one_however_well_it_packs(worse):
    rig = Rig()
    rig.add("better", pins_memory=True)
    rig.add("worse", **{"pins_memory": True} | worse).held[""] = {1, 2}, set()
    rig.report("worse")
    rig.submit("p", Ask(5))
    found = points(rig, "p")
    assert found["better"] >= found["worse"] + 5


@pytest.mark.parametrize("pins", ["pins_cpus", "pins_memory"])
def test_the_one_node_that_pins_is_found_beyond_a_sample_of_those_that_do_not(pins):
    rig = Rig()
    for name in NAMES:
        rig.add(name, **{pins: name == "n900"})
    rig.submit("p", Ask(4))
    found = points(rig, "p")
    assert max(found, key=found.get) == "n900"


def test_a_pod_that_requires_alignment_waits_for_it_under_any_policy():
    rig = Rig()
    rig.add("unpinned", pins_cpus=False)
    rig.add("left-out")
    rig.cluster.left_out.add("left-out")
    rig.add("n", policy="best-effort")
    rig.run("a", Ask(4))
    rig.run("b", Ask(5))
    rig.submit("lenient", Ask(5))
    rig.submit("strict", Ask(5), must_be_aligned=True)
    assert rig.filter("strict").refused == {
        "unpinned": causes.NOT_PINNED,
        "left-out": causes.NOT_PINNED,
        "n": causes.NOT_ALIGNED,
    }
    assert len(rig.filter("lenient").passed) == 3
    rig.end("b")
    assert rig.wait() == ["strict"]


def test_a_container_that_is_wider_than_any_zone_is_aligned_on_as_few_as_can_hold_it():
    rig = Rig()
    rig.add(policy="best-effort")
    rig.submit("wide", Ask(12), must_be_aligned=True)
    assert rig.why_not("wide") == ""


def test_only_some_messages_change_in_a_second():
    rig = Rig()
    messages, pods = (
        Messages(0.05, lambda: rig.now),
        [rig.submit(f"{n}", Ask(1)) for n in range(99)],
    )

    def changed():
        return sum(
            messages.texts(p, {"n": causes.NO_SHIM}) == {"n": causes.NO_SHIM.text} for p in pods
        )

    for pod in pods:
        assert messages.texts(pod, {"n": causes.RESERVED}) == {"n": causes.RESERVED.text}
    assert 19 <= changed() <= 22
    rig.now += 1
    assert 38 <= changed() <= 43

"""Who gets a zone's room before any pod is bound. The zones have 7 and 8 CPUs."""

import pytest

from shim.model.pods import PodKey
from shim.scheduler import causes
from shim.scheduler.node import Stage
from tests.scheduler.rig import TIMING, Rig
from tests.support.first_fit import Ask

CLAIM = PodKey("x", "data")
RESERVED, NOMINATED = causes.RESERVED.text, causes.NOMINATED.text
REFUSED = "Unschedulable: 0/1 nodes are available"


@pytest.fixture
def rig():
    rig = Rig()
    rig.add()
    return rig


@pytest.fixture
def chosen(rig):
    """kube-scheduler waits for the volume of `slow`, which has the node's last zone."""
    rig.add("other")
    rig.run("a", Ask(7))
    rig.submit("slow", Ask(5), claims=(CLAIM,))
    rig.filter("slow")
    assert rig.queue.undecided
    rig.queue.select(CLAIM, "n")
    assert not rig.queue.undecided
    rig.submit("high", Ask(5), priority=9)
    return rig


def test_nothing_takes_the_room_of_a_chosen_pod(chosen):
    assert chosen.why_not("high") == RESERVED
    assert chosen.assume("slow") is None


@pytest.mark.parametrize(
    "end",
    [
        lambda rig: rig.update("slow", stage=Stage.ENDED),
        lambda rig: rig.update("slow", answer="SchedulerError: its volume has failed"),
        lambda rig: rig.filter("slow", "other"),
        lambda rig: setattr(rig, "now", TIMING.chosen),
    ],
    ids=["deleted", "failed", "not-offered", "limit"],
)
def test_the_room_of_a_chosen_pod_that_will_not_come_goes_to_the_next(chosen, end):
    chosen.why_not("high")
    assert chosen.wait() == []
    end(chosen)
    assert (chosen.wait(), chosen.reservations()) == (["high"], {"high": "waiting"})


def test_a_refusal_that_reaches_the_watch_late_does_not_end_the_choice(chosen):
    chosen.update("slow", answer=REFUSED)
    assert chosen.reservations() == {"slow": "chosen"}


def test_a_nomination_after_a_filter_that_passed_is_a_choice(rig):
    rig.add("other")
    rig.submit("p", Ask(5))
    rig.filter("p")
    rig.update("p", nominated_node="n")
    assert (rig.reservations(), rig.queue.undecided) == ({"p": "chosen"}, None)


@pytest.mark.parametrize("claim_first", [True, False])
def test_a_new_leader_finds_the_reservations_in_the_api_servers_objects(rig, claim_first):
    steps = [lambda: rig.queue.select(CLAIM, "n"), lambda: rig.submit("a", Ask(1), claims=(CLAIM,))]
    for step in steps if claim_first else steps[::-1]:
        step()
    rig.submit("b", Ask(1), nominated_node="n")
    rig.submit("c", Ask(1), nominated_node="n", answer=REFUSED)
    assert rig.reservations() == {"a": "chosen", "b": "chosen", "c": "preempted"}


def test_a_pod_passes_only_if_it_and_the_chosen_ones_fit_in_either_order(rig):
    rig.run("a", Ask(2))
    rig.run("b", Ask(6))  # That leaves 5 and 2.
    rig.submit("small", Ask(2))
    rig.filter("small")
    rig.submit("large", Ask(5))
    assert (
        rig.why_not("large") == RESERVED
    )  # The small pod would take from zone 0 if it came first.


@pytest.fixture
def backlog(rig):
    rig.run("a", Ask(7))
    rig.run("b", Ask(8))
    for uid, priority in (("old", 0), ("young", 0), ("high", 9)):
        rig.submit(uid, Ask(7), priority=priority)
    for uid in ("young", "high", "old"):
        rig.filter(uid)
    return rig


def test_room_goes_to_the_highest_priority_and_then_to_the_oldest(backlog):
    backlog.end("a")
    assert (backlog.why_not("old"), backlog.wait()) == (RESERVED, ["high"])
    backlog.end("b")
    assert (backlog.why_not("young"), backlog.wait()) == (RESERVED, ["old"])
    in_the_way = backlog.queue.reservations_in_the_way_of(backlog.queue.pods["young"])
    assert [each.pod.name for each in in_the_way] == ["high", "old"]


def test_a_newcomer_of_a_higher_priority_takes_the_room_of_a_pod_that_is_being_woken(backlog):
    backlog.end("a")
    backlog.wait()
    backlog.submit("higher", Ask(7), priority=10)
    assert (backlog.why_not("higher"), backlog.why_not("high")) == ("", RESERVED)


def test_pods_that_do_not_come_keep_a_zone_empty_for_two_limits_at_most(rig):
    rig.run("a", Ask(7))
    rig.run("b", Ask(8))
    for number in range(20):
        rig.submit(f"absent-{number}", Ask(7), priority=20 - number)
        rig.filter(f"absent-{number}")
    rig.end("a")
    rig.submit("present", Ask(7))
    assert rig.why_not("present") == RESERVED
    assert "present" in rig.wait(2 * TIMING.woken)
    assert rig.why_not("present") == ""


def test_a_pod_that_fits_only_after_the_one_ahead_keeps_its_room_and_is_woken_in_its_turn(rig):
    rig.run("a", Ask(7))
    rig.run("b", Ask(5))
    rig.run("c", Ask(3))
    for uid, cpus, priority in (("first", 7, 2), ("second", 3, 1), ("third", 3, 0)):
        rig.submit(uid, Ask(cpus), priority=priority)
        rig.filter(uid)
    rig.end("a")
    rig.end("c")
    assert (rig.wait(), rig.reservations()) == (
        ["first"],
        {"first": "waiting", "second": "waiting"},
    )
    assert (rig.why_not("first"), rig.assume("first"), rig.wait()) == ("", None, ["second"])


@pytest.fixture
def preempted(rig):
    """Zone 0 has 3 CPUs left. Zone 1 has 4, and will be empty."""
    rig.run("a", Ask(4))
    rig.run("victim", Ask(4))
    rig.update("victim", stage=Stage.ENDING, grace=300)
    rig.submit("high", Ask(8), priority=9, nominated_node="n", answer=REFUSED)
    return rig


def test_a_zone_is_kept_for_the_pod_that_has_preempted_for_it(preempted):
    for uid, cpus, priority in (("small", 3, 0), ("low", 4, 0), ("equal", 4, 9), ("above", 4, 10)):
        preempted.submit(uid, Ask(cpus), priority=priority)
    found = [
        preempted.queue.pods[uid].judge("n").cause for uid in ("small", "low", "equal", "above")
    ]
    assert found == [None, causes.NOMINATED, causes.NOMINATED, None]


def test_the_zone_is_kept_while_the_victim_ends_and_for_a_limit_after_that(preempted):
    preempted.submit("low", Ask(4))
    preempted.filter("low")
    assert preempted.wait(200) == []
    preempted.update("high", nominated_node="")  # kube-scheduler does so once the victim has gone.
    preempted.end("victim")
    assert preempted.wait(TIMING.woken / 2 - 1) == []
    assert preempted.wait(TIMING.woken) == ["low"]


def test_a_replica_with_the_same_spec_does_not_take_a_nominees_room(preempted):
    preempted.end("victim")
    preempted.submit("replica", Ask(8), priority=9)
    assert (preempted.why_not("replica"), preempted.why_not("high")) == (NOMINATED, "")


def test_two_nominees_never_block_each_other(rig):
    for uid, cpus in (("seven", 7), ("six", 6)):
        rig.submit(uid, Ask(cpus), nominated_node="n", answer=REFUSED)
    rig.run("small", Ask(2))
    assert (rig.why_not("six"), rig.why_not("seven")) == (NOMINATED, "")


def test_a_pod_that_waits_for_its_turn_on_one_node_takes_room_that_comes_on_another(rig):
    """Bound first, the small pod would go to the zone that the chosen one needs."""
    rig.add("other")
    rig.run("full-0", Ask(7), node="other")
    rig.run("full-1", Ask(8), node="other")
    rig.run("a", Ask(7))
    rig.run("b", Ask(3))
    rig.end("a")
    rig.submit("slow", Ask(7), claims=(CLAIM,))
    rig.filter("slow")
    rig.submit("high", Ask(2), priority=9)
    assert not rig.filter("high").passed
    assert (rig.wait(), rig.reservations()) == ([], {"slow": "chosen", "high": "waiting"})
    rig.end("full-1")
    assert (rig.wait(), rig.reservations("other")) == (["high"], {"high": "waiting"})
    assert rig.reservations() == {"slow": "chosen"}


def test_a_pod_that_found_no_victims_is_woken_once_when_an_eviction_would_help(rig):
    rig.run("full", Ask(7), priority=20)
    rig.run("above", Ask(2), priority=20)
    rig.run("below", Ask(2))
    high = rig.submit("high", Ask(8), priority=9)
    for expected in (["high"], []):
        assert not rig.filter("high").passed
        rig.queue.note_no_victims(high, set())
        assert rig.wait() == []
        rig.end("above") if expected else rig.report()
        assert rig.wait() == expected

"""No node stays closed in silence, and none gets pod after pod that it rejects."""

import pytest

from shim.scheduler import causes
from shim.scheduler.node import Stage
from tests.scheduler.rig import TIMING, Rig
from tests.support.first_fit import Ask

REJECTED = {"phase": "Failed", "rejection": "UnexpectedAdmissionError"}
REJECTING = causes.rejecting("UnexpectedAdmissionError").text


@pytest.fixture
def rig():
    rig = Rig()
    rig.add()
    return rig


@pytest.mark.parametrize("listed", [{}, {"late": ""}], ids=["gone", "unbound"])
def test_a_node_is_open_after_etcd_is_restored_to_before_its_pod_was_bound(rig, listed):
    rig.submit("late", Ask(8))
    rig.queue.observe(rig.seen["late"]._replace(node="n", version=10**6))
    rig.cluster.keep_only(listed, version=5)
    rig.report()
    rig.submit("p", Ask(8))
    assert (rig.why_not("p"), rig.cluster.node("n").pods) == ("", {})


def test_a_node_whose_shim_never_reaches_an_ended_pods_version_opens_after_a_limit(rig):
    rig.submit("late", Ask(8))
    for stage in (Stage.BOUND, Stage.ENDED):
        rig.queue.observe(rig.seen["late"]._replace(node="n", stage=stage, version=10**6))
    rig.submit("p", Ask(8))
    assert rig.why_not("p")
    assert rig.wait(TIMING.overdue) == ["p"]
    assert not rig.cluster.node("n").trouble


def test_a_pod_that_never_gets_a_status_puts_its_node_in_trouble_until_it_is_deleted(rig):
    node, stalled = rig.cluster.node("n"), []
    rig.cluster.on_stall = stalled.append
    rig.submit("stuck", Ask(1))
    rig.update("stuck", node="n")
    rig.report(admitting=True)
    rig.wait(TIMING.overdue)
    for number in range(50):
        rig.submit(f"{number}", Ask(1))
        rig.update(f"{number}", node="n")
        rig.update(f"{number}", stage=Stage.ENDED)
        rig.report(admitting=True)
    assert (node.trouble, stalled, list(node.pods)) == (causes.STALLED, ["n"], ["stuck"])
    rig.submit("p", Ask(1))
    rig.filter("p")
    rig.update("stuck", stage=Stage.ENDED)
    rig.report()
    assert (node.trouble, rig.wait()) == (None, ["p"])


def test_a_pod_that_never_ends_counts_as_staying_after_its_grace_and_a_limit(rig):
    rig.run("a", Ask(5))
    rig.run("stuck", Ask(2))
    rig.update("stuck", stage=Stage.ENDING, grace=30)
    rig.submit("p", Ask(2, is_init=True), Ask(6))
    assert rig.why_not("p") == causes.CHANGING.text
    assert rig.wait(30 + TIMING.overdue - 1) == []
    rig.update("stuck")
    assert rig.wait(1) == ["p"]


def reject(rig, uid, *asks):
    rig.submit(uid, *asks)
    if not (cause := rig.why_not(uid)):
        rig.assume(uid)
        rig.update(uid, node="n")
        rig.update(uid, stage=Stage.ENDED, status=REJECTED)
        rig.report()
    return cause


def test_a_kubelet_that_rejects_unforeseen_gets_three_pods_for_its_devices_and_no_more(rig):
    found = [reject(rig, f"{n}", Ask(1 + n % 5, 1)) for n in range(20)]
    assert found == [""] * 3 + [REJECTING] * 17
    assert rig.cluster.node("n").rejections.reasons == {"UnexpectedAdmissionError"}
    rig.submit("no-gpu", Ask(1))
    assert rig.why_not("no-gpu") == ""


def test_one_workload_that_is_always_rejected_closes_the_node_to_no_other(rig):
    for number in range(5):
        assert reject(rig, f"{number}", Ask(1, 2)) == ""
        rig.wait(TIMING.rejection_pause[1])
    assert reject(rig, "last", Ask(1, 2)) == ""
    rig.submit("other", Ask(1, 1))
    assert rig.why_not("other") == ""


def test_one_pod_is_tried_again_after_a_growing_pause(rig):
    tried = []
    for second in range(160):
        tried += [second for n in range(2) if not reject(rig, f"{second}-{n}", Ask(1, 1))]
        rig.queue.forget(list(rig.queue.pods))
        rig.wait(1)
    assert tried == [0, 10, 30, 70, 150]


def test_a_trial_that_is_admitted_opens_the_node(rig):
    reject(rig, "first", Ask(1, 1))
    for uid in ("trial", "next"):
        rig.submit(uid, Ask(1, 1))
    rig.wait(TIMING.rejection_pause[0])
    assert (rig.why_not("trial"), rig.assume("trial"), rig.why_not("next")) == ("", None, REJECTING)
    rig.update("trial", node="n", status={"phase": "Running"})
    assert rig.wait() == ["next"]


def test_a_restart_of_the_kubelet_opens_the_node(rig):
    reject(rig, "first", Ask(1, 1))
    assert reject(rig, "second", Ask(1, 1)) == REJECTING
    rig.report(kubelet_started=7)
    assert rig.wait() == ["second"]


def test_a_running_pod_that_a_restarting_kubelet_rejects_is_not_held_against_the_node(rig):
    rig.submit("p", Ask(1, 1))
    rig.assume("p")
    rig.update("p", node="n", status={"phase": "Running"})
    rig.update("p", stage=Stage.ENDED, status=REJECTED)
    assert (rig.cluster.rejections, rig.cluster.node("n").rejections.reasons) == ({}, set())

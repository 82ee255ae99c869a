"""The victims on one node, checked against the tests' own kubelet."""

import random
from collections import Counter
from copy import deepcopy

import pytest

from shim.model.constraints import Constraints, Expression, PodTerm
from shim.scheduler import preemption
from shim.scheduler.node import Stage
from shim.scheduler.preemption import DisruptionBudget, NodeReading, PodDetails
from tests.scheduler.rig import Rig
from tests.support.first_fit import Ask

IS_DB = (Expression("app", "In", ("db",)),)


def victims(rig, uid="high", *, suggested=(), budgets=(), nominees=None, **details):
    """`details` has more fields of PodDetails, by the pod's UID."""
    pods = {
        name: PodDetails(seen, {}, Constraints(), seen.pod.created_at)._replace(
            **details.get(name, {})
        )
        for name, seen in rig.seen.items()
    }
    bound = [each for each in pods.values() if each.seen.node]
    reading = NodeReading(bound, budgets, nominees or {}, {*suggested})
    found = preemption.choose(rig.queue.pods[uid], pods[uid], "n", reading)
    return found and [each.uid for each in found.victims]


@pytest.fixture
def rig():
    """`a` and `b` each have half the GPUs of one zone, and `a` is the more important."""
    rig = Rig()
    rig.add()
    rig.run("a", Ask(4, 2), priority=2)
    rig.run("b", Ask(4, 2), priority=1)
    rig.submit("high", Ask(1, 4), priority=9)
    return rig


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({}, ["b"]),
        ({"b": {"is_protected": True}}, ["a"]),
        ({"a": {"is_protected": True}, "b": {"is_protected": True}}, None),
        ({"budgets": [DisruptionBudget("x", IS_DB, 0, set())]}, ["a"]),
        ({"budgets": [DisruptionBudget("x", IS_DB, 1, set())]}, ["b"]),
        ({"budgets": [DisruptionBudget("x", IS_DB, 0, {"b"})]}, ["b"]),
        ({"budgets": [DisruptionBudget("y", IS_DB, 0, set())]}, ["b"]),
        ({"high": {"constraints": Constraints(affinity=(PodTerm("zone", IS_DB),))}}, ["a"]),
    ],
)
def test_the_least_important_pod_that_may_go_is_the_victim(rig, more, expected):
    more = more | {"b": {"labels": {"app": "db"}} | more.get("b", {})}
    assert victims(rig, **more) == expected


def test_a_victim_that_kube_scheduler_took_for_more_than_the_totals_stays_one(rig):
    assert victims(rig, suggested=["a"]) == ["a"]
    assert victims(rig, suggested=["a"], a={"is_protected": True}) is None


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ({}, {}, ["b", "d"]),
        ({"host_ports": {80}}, {"host_ports": {81}}, ["b", "d"]),
        ({"host_ports": {80}}, {"host_ports": {80}}, ["b", "c", "d"]),
        ({"anti_affinity": (PodTerm("", IS_DB),)}, {}, ["b", "c", "d"]),
        ({"spread": (PodTerm("", IS_DB),)}, {}, ["b", "c", "d"]),
        ({}, {"anti_affinity": (PodTerm("", ()),)}, ["b", "c", "d"]),
    ],
)
def test_a_victim_for_the_totals_stays_one_only_if_it_may_conflict_too(rig, ours, theirs, expected):
    rig.run("c", Ask(1, 2))
    rig.run("d", Ask(1, 2))
    c = {"labels": {"app": "db"}, "constraints": Constraints(**theirs)}
    assert victims(rig, suggested="cd", c=c, high={"constraints": Constraints(**ours)}) == expected


def test_among_equals_the_zone_with_fewer_victims_is_freed_whatever_their_ages():
    rig = Rig()
    rig.add()
    for uid, gpus in {"oldest": 4, "b": 1, "c": 1, "d": 2}.items():
        rig.run(uid, Ask(1, gpus))
    rig.submit("high", Ask(1, 4), priority=9)
    assert victims(rig) == ["oldest"]


def test_nothing_is_evicted_for_room_that_a_leaving_pod_will_free(rig):
    rig.update("a", stage=Stage.ENDING)
    assert victims(rig) == []


def test_a_second_preemptor_counts_neither_on_the_firsts_victims_nor_on_its_room(rig):
    rig.queue.preempt(rig.queue.pods["high"], "n", ["b"])
    for uid in ("second", "third"):
        rig.submit(uid, Ask(1, 4), priority=9)
    assert victims(rig, "second") == ["a"]
    rig.queue.preempt(rig.queue.pods["second"], "n", ["a"])
    assert victims(rig, "third") is None


def test_the_totals_of_a_nominee_that_needs_no_zone_are_left_to_it(rig):
    nominee = rig.submit("other", Ask(11)).shape.spec
    assert victims(rig, nominees={"other": nominee}) == ["a", "b"]


def test_nothing_is_evicted_on_a_node_that_is_changing(rig):
    rig.report(admitting=True)
    assert (preemption.is_changing(rig.queue.pods["high"], "n"), victims(rig)) == (True, None)


def test_each_eviction_is_of_a_lower_priority_and_needed_and_the_pod_is_bound_after_it():
    outcomes = Counter()
    for seed in range(400):
        chance, rig = random.Random(seed), Rig()
        kubelet = rig.add()

        def ask(chance=chance, **more):
            return Ask(chance.randint(1, 4), chance.choice([0, 0, 1, 2]), **more)

        for number in range(10):
            if kubelet.grant([asks := ask()]):
                rig.run(f"p{number}", asks, priority=chance.randint(0, 3))
        leaving = {uid for uid in kubelet.held if chance.random() < 0.1}
        for uid in leaving:
            rig.update(uid, stage=Stage.ENDING)
        inits = [Ask(chance.randint(1, 3), is_init=True)] * chance.randint(0, 1)
        rig.submit("high", *inits, ask(), *[ask()] * chance.randint(0, 1), priority=2)

        def fits_without(gone, kubelet=kubelet, leaving=leaving, rig=rig):
            after = deepcopy(kubelet)
            after.held = {u: held for u, held in after.held.items() if u not in {*gone, *leaving}}
            cpus = [
                sum(a.cpus for a in rig.asks[uid] if not a.is_init) for uid in (*after.held, "high")
            ]
            return bool(after.grant(rig.asks["high"])) and sum(cpus) <= 15

        lower = {uid for uid in kubelet.held if rig.seen[uid].pod.spec.priority < 2}
        found = victims(rig)
        outcomes[min(2, len(found)) if found is not None else None] += 1
        if found is None:
            assert not fits_without(lower), f"seed {seed}"
            continue
        assert {*found} <= lower - leaving, f"seed {seed}"
        assert not any(fits_without({*found} - {uid}) for uid in found), f"seed {seed}"
        rig.queue.preempt(rig.queue.pods["high"], "n", found)
        for uid in found:
            rig.update(uid, stage=Stage.ENDING)
        for number, uid in enumerate(
            chance.sample(sorted({*found, *leaving}), len({*found, *leaving}))
        ):
            rig.end(uid)
            rig.submit(rival := f"rival-{number}", ask(), priority=chance.randint(0, 2))
            if not rig.why_not(rival):
                rig.assume(rival)
                assert kubelet.admit(rival, rig.asks[rival])
                rig.update(rival, node="n")
                rig.report()
        assert rig.why_not("high") == "", f"seed {seed}"
        assert kubelet.admit("high", rig.asks["high"]), f"seed {seed}"
    assert min(outcomes[each] for each in (None, 0, 1, 2)) > 20

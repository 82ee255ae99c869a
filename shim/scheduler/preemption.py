"""Which pods of one node to evict for a preemptor, and which node is the cheapest.

The rules and the words are kube-scheduler's. What differs is the test after each reprieve: the pod
has to fit the node's totals, and the kubelet has to admit it beside the reservations ahead of it.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from math import inf
from typing import NamedTuple

from shim.admission import totals, victims
from shim.admission.hints import Budget
from shim.model.constraints import Constraints, Expression, Labels, PodTerm
from shim.model.pods import PodSpec
from shim.scheduler.causes import Cause
from shim.scheduler.cluster import Sighting
from shim.scheduler.node import Node, Stage
from shim.scheduler.pending import PendingPod
from shim.scheduler.replay import UnforeseenError
from shim.scheduler.reservations import Kind, Reservation


class PodDetails(NamedTuple):
    """A pod with the fields that only preemption needs. They are read for it, and not kept."""

    seen: Sighting
    labels: Labels
    constraints: Constraints
    started: float = inf
    is_protected: bool = False  # Static pods and shims are never evicted.

    @property
    def uid(self) -> str:
        return self.seen.pod.uid

    @property
    def priority(self) -> int:
        return self.seen.pod.spec.priority


class DisruptionBudget(NamedTuple):
    namespace: str
    selector: tuple[Expression, ...]
    allowed: int
    disrupted: Set[str]  # The names of the pods that `allowed` accounts for already.

    def guards(self, pod: PodDetails) -> bool:
        namespace, name = pod.seen.pod.key
        if namespace != self.namespace or name in self.disrupted or not pod.labels:
            return False
        return bool(self.selector) and all(each.matches(pod.labels) for each in self.selector)


class Cost(NamedTuple):
    """pickOneNodeForPreemption. An earlier field counts for more."""

    violations: int = 0
    top_priority: float = -inf
    sum_of_priorities: int = 0  # Each priority is made positive, so more victims cost more.

    @classmethod
    def of(cls, priorities: Sequence[int], violations: int = 0) -> "Cost":
        total = sum(each + 2**31 + 1 for each in priorities)
        return cls(violations, max(priorities, default=-inf), total)


class Candidate(NamedTuple):
    node: str
    victims: list[PodDetails]  # The victim of the highest priority comes first.
    cost: Cost = Cost()
    pods: Mapping[str, Stage] = {}  # The node's pods when the victims were chosen.

    @property
    def order(self) -> tuple[Cost, float]:
        """The sort key. At equal cost, the candidate whose top victim started later wins."""
        return self.cost, -self.victims[0].started if self.victims else -inf


class NodeReading(NamedTuple):
    """All that the API server is asked for, to choose the victims on one node."""

    pods: Sequence[PodDetails]
    budgets: Sequence[DisruptionBudget]
    nominees: Mapping[str, PodSpec]  # By UID, other pods that kube-scheduler keeps totals for.
    suggested: Set[str]  # The victims that kube-scheduler would take, if it has offered the node.


def is_changing(pod: PendingPod, name: str) -> bool:
    """Whether the node's state is about to change, so that no victim may be chosen now."""
    if name in pod.cluster.left_out:
        return False
    node = pod.cluster.node(name)
    if node.trouble or not pod.cluster.knows_pods():
        cause = pod.judge(name).cause
        return bool(cause and cause.is_transient)
    return not node.is_settled


def estimate(pod: PendingPod, name: str) -> Cost | None:
    """The cost of freeing a zone on the node, with no request made. None if no eviction helps."""
    node = pod.cluster.node(name)
    key = pod.shape.key, node.ahead_of(pod.uid, pod.rank)
    if key not in node.victims:
        priorities = {
            uid: each.spec.priority
            for uid, each in node.pods.items()
            if each.spec.priority < pod.shape.spec.priority and each.stage is Stage.BOUND
        }
        in_order = sorted(priorities, key=priorities.__getitem__, reverse=True)
        node.victims[key] = _select(in_order, fits_zones(pod, name))
    found = node.victims[key]
    return None if found is None else Cost.of([node.pods[uid].spec.priority for uid in found])


def pods_of(node: Node) -> dict[str, Stage]:
    return {uid: each.stage for uid, each in node.pods.items() if each.stage is not Stage.ENDED}


def is_current(node: Node, pods: Sequence[PodDetails]) -> bool:
    """Whether a list of the node's pods and the extender's watch tell of the same moment."""
    return pods_of(node) == {
        each.uid: each.seen.stage
        for each in pods
        if each.seen.pod.spec.may_take_from_zones and each.seen.stage is not Stage.ENDED
    }


def choose(pod: PendingPod, own: PodDetails, name: str, reading: NodeReading) -> Candidate | None:
    """Choose the victims on that node. None if no eviction would let the pod be bound there."""
    node = pod.cluster.node(name)
    ahead = node.ahead_of(pod.uid, pod.rank)
    present = {each.uid: each for each in reading.pods if each.seen.stage is not Stage.ENDED}
    leaving = node.leaving.union(*(each.victims for each in ahead))
    specs = {uid: each.seen.pod.allocated_spec for uid, each in present.items()}
    specs |= reading.nominees
    specs |= {uid: each.shape.spec for uid, each in node.reservations.items() if each in ahead}
    fits_totals = totals.checker(node.allocatable, pod.shape.spec, specs)

    def is_needed_by_a_filter(uid: str) -> bool:
        """kube-scheduler does not say whether it has taken a victim for the totals alone."""
        return fits_totals(reading.suggested - {uid}) or _may_conflict(own, present[uid])

    needed = {*filter(is_needed_by_a_filter, (reading.suggested & present.keys()) - leaving)}
    evictable = [p for p in present.values() if p.uid not in leaving and _may_evict(own, p)]
    if not needed <= {each.uid for each in evictable}:
        return None
    evictable.sort(key=lambda each: (-each.priority, each.started, each.uid))
    guarded = _violating(evictable, reading.budgets)
    optional = [each for each in evictable if each.uid not in needed]
    in_zones = fits_zones(pod, name)

    def candidate(spared_first: Sequence[PodDetails] = ()) -> Candidate | None:
        firsts = {each.uid for each in spared_first}
        optional.sort(key=lambda p: (p.uid not in guarded, -p.priority, p.uid not in firsts))
        found = _select(
            [each.uid for each in optional],
            lambda gone: fits_totals({*gone, *needed, *leaving}) and in_zones({*gone, *needed}),
        )
        if found is None:
            return None
        chosen = [each for each in evictable if each.uid in needed or each.uid in found]
        cost = Cost.of([p.priority for p in chosen], len(_violating(chosen, reading.budgets)))
        return Candidate(name, chosen, cost, pods_of(node))

    # The first reprieve settles which zone is freed, and among equals only the pods' ages decide
    # that. So the search is run again with those victims spared first, which frees another zone.
    first = candidate()
    second = candidate(first.victims) if first and len(first.victims) > 1 else None
    return second if first and second and second.cost < first.cost else first


def fits_zones(pod: PendingPod, name: str) -> Callable[[Collection[str]], bool]:
    """A test of victims: would the kubelet admit the pod once they and the leaving pods are gone?

    All its calls share one budget, and raise UnforeseenError when that is spent.
    """
    if name in pod.cluster.left_out:
        return lambda _: not pod.shape.must_be_aligned
    node, budget = pod.cluster.node(name), Budget()
    forecast, ahead = node.forecast_for(pod.shape), node.ahead_of(pod.uid, pod.rank)
    if isinstance(forecast, Cause) or not node.is_settled or not pod.cluster.knows_pods():
        return lambda _: False
    return lambda gone: forecast.will_have_place_for(
        Reservation(Kind.PREEMPTED, pod.shape, frozenset(gone)), ahead, budget
    )


def _select(uids: list[str], fits_without: Callable[[list[str]], bool]) -> list[str] | None:
    with suppress(UnforeseenError):
        return [] if fits_without([]) else victims.select(uids, fits_without)
    return None


def _may_evict(preemptor: PodDetails, other: PodDetails) -> bool:
    """A pod that is stuck in its deletion is no victim, since a second delete frees nothing."""
    if other.priority >= preemptor.priority or other.is_protected or other.seen.pod.deleting:
        return False
    return not _any_selects(preemptor.constraints.affinity, preemptor, other)


def _may_conflict(preemptor: PodDetails, other: PodDetails) -> bool:
    """Whether a filter of kube-scheduler other than the totals may keep the two pods apart."""
    ours, theirs = preemptor.constraints, other.constraints
    return (
        not ours.host_ports.isdisjoint(theirs.host_ports)
        or not set(preemptor.seen.claims).isdisjoint(other.seen.claims)
        or _any_selects((*ours.anti_affinity, *ours.spread), preemptor, other)
        or _any_selects(theirs.anti_affinity, other, preemptor)
    )


def _any_selects(terms: Iterable[PodTerm], owner: PodDetails, other: PodDetails) -> bool:
    is_neighbour = owner.seen.pod.key.namespace == other.seen.pod.key.namespace
    return any(term.may_select(other.labels, in_its_namespace=is_neighbour) for term in terms)


def _violating(pods: Sequence[PodDetails], budgets: Sequence[DisruptionBudget]) -> set[str]:
    """filterPodsWithPDBViolation: the pods that are left when each budget has been used up."""
    found: set[str] = set()
    for budget in budgets:
        found.update([each.uid for each in pods if budget.guards(each)][max(0, budget.allowed) :])
    return found

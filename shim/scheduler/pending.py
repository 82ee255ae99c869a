"""A pod that is not bound yet, and the making and ending of its reservations."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count

from shim.model.pods import PodKey
from shim.scheduler.cluster import Cluster, Sighting
from shim.scheduler.replay import Judgement
from shim.scheduler.reservations import Kind, Rank, Reservation, rank_of
from shim.scheduler.shapes import Shape

_turns = count()  # Among equals, an earlier choice or preemption is ahead of a later one.


@dataclass(eq=False, slots=True)
class PendingPod:
    cluster: Cluster
    uid: str
    key: PodKey
    shape: Shape
    rank: Rank  # The pod's place in the order of a node where it has no reservation.
    claims: tuple[PodKey, ...]
    may_preempt: bool
    reservations: dict[Kind, Reservation] = field(default_factory=dict)
    nominated_node: str = ""  # As the watch has last shown it.
    answer: int = 0  # A hash of Sighting.answer, which can be long.
    has_passed: bool | None = None  # Whether its last filter passed a node. None before the first.
    told: tuple[tuple[str, int], ...] = ()  # The causes in its message, with their counts.
    filtered_at: int = 0  # Its resourceVersion in the last call of filter.
    last_event: int = 0  # A hash of the latest event that the extender has written for the pod.
    # After a search that found no victims, this has the nodes that were tried.
    tried_in_vain: set[str] | None = None

    @classmethod
    def of(cls, cluster: Cluster, seen: Sighting) -> "PendingPod":
        pod = seen.pod
        shape = Shape.of(pod.spec, must_be_aligned=seen.must_be_aligned)
        rank = rank_of(Kind.WAITING, pod.spec.priority, pod.created_at, pod.uid)
        return cls(cluster, pod.uid, pod.key, shape, rank, seen.claims, seen.may_preempt)

    @property
    def can_have_victims(self) -> bool:
        return self.may_preempt and self.shape.spec.priority > self.cluster.lowest_priority

    def judge(self, name: str, kind: Kind = Kind.CHOSEN) -> Judgement:
        return self.cluster.judge(name, self.shape, self.uid, self.rank, kind)

    def reserved_node(self, kind: Kind) -> str:
        return self.reservations[kind].node if kind in self.reservations else ""

    def reserve(self, kind: Kind, name: str, victims: Collection[str] = ()) -> None:
        """A pod has at most one reservation of each kind, and at most one on each node."""
        if self.reserved_node(kind) == name:
            rank = self.reservations[kind].rank
        elif kind is Kind.WAITING:
            rank = self.rank
        else:
            rank = rank_of(kind, self.shape.spec.priority, next(_turns), self.uid)
        self.unreserve(kind, *(k for k, each in self.reservations.items() if each.node == name))
        reservation = Reservation(kind, self.shape, frozenset(victims), name, self.key, rank)
        self.reservations[kind] = reservation
        self.cluster.node(name).reserve(self.uid, reservation)

    def unreserve(self, *kinds: Kind) -> None:
        for kind in kinds:
            if reservation := self.reservations.pop(kind, None):
                self.cluster.deadlines.clear((kind, self.uid))
                self.cluster.node(reservation.node).unreserve(self.uid)

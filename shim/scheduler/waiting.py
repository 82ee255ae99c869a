"""The pods that every node has refused, in the order in which they get the room that comes.

A node that has changed is offered to them from the first on. A pod that fits gets a reservation
there, and is woken. An offer can stop after any pod and go on later, and no pod that is further
back is judged on that node before it has.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice

from shim.scheduler import causes, preemption
from shim.scheduler.cluster import Cluster
from shim.scheduler.pending import PendingPod
from shim.scheduler.reservations import FIRST, LAST, Kind, Rank

EVERY_NODE = -1  # A set of nodes is a bitmask, since each of thousands of pods has two.


@dataclass(eq=False, slots=True)
class _Entry:
    pod: PendingPod
    nodes: int  # The nodes that kube-scheduler's own filters have passed.
    undecided: int  # The nodes whose next lasting verdict wakes the pod, even if it is a refusal.
    knows_of_others: bool  # The pod was told of a reservation, so only another cause is news.
    is_woken: bool = False


class Waiting:
    def __init__(self, cluster: Cluster) -> None:
        self.due: dict[str, Rank] = {}  # By node, the rank at which its open offer goes on.
        self._cluster = cluster
        self._entries: dict[str, _Entry] = {}
        self._order: list[_Entry] = []
        self._to_wake: dict[str, PendingPod] = {}
        self._numbers: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, pod: PendingPod) -> bool:
        return pod.uid in self._entries

    def may_go_to(self, pod: PendingPod, name: str) -> bool:
        return pod in self and bool(self._entries[pod.uid].nodes & self._bit_of(name))

    def mask_of(self, names: Iterable[str]) -> int:
        numbers = [self._numbers.setdefault(name, len(self._numbers)) for name in names]
        digits = bytearray(b"0") * (len(self._numbers) + 1)
        for number in numbers:
            digits[~number] = ord("1")
        return int(digits, 2)

    def add(self, pod: PendingPod, nodes: int, undecided: int, *, knows_of_others: bool) -> None:
        self.remove(pod)
        self._entries[pod.uid] = entry = _Entry(pod, nodes, undecided, knows_of_others)
        insort(self._order, entry, key=_rank)

    def remove(self, pod: PendingPod) -> None:
        self._to_wake.pop(pod.uid, None)
        self._drop(pod)

    def reopen(self, name: str, start: Rank = FIRST) -> None:
        """Have the node offered again, to the waiting pods from that rank on."""
        if self._order:
            self.due[name] = min(start, self.due.get(name, LAST))

    def offer(self, name: str, has_time: Callable[[], bool], until: Rank = LAST) -> bool:
        """Go on with the node's offer. Return whether each pod ahead of that rank has had it."""
        if self.due.get(name, LAST) >= until:
            return True
        bit = self._bit_of(name)
        start = bisect_left(self._order, self.due.pop(name), key=_rank)
        for entry in islice(self._order, start, None):
            if entry.nodes & bit:
                if entry.pod.rank >= until or not has_time():
                    self.reopen(name, entry.pod.rank)
                    return entry.pod.rank >= until
                self._try(entry, name, is_undecided=bool(entry.undecided & bit))
        return True

    def wake(self, pod: PendingPod) -> None:
        entry = self._entries.get(pod.uid)
        if entry and not entry.is_woken:
            entry.is_woken = True
            self._to_wake[pod.uid] = pod
            limit = self._cluster.timing.woken
            self._cluster.deadlines.set(("woken", pod.uid), limit, partial(self._give_up_on, pod))

    def wake_again(self, pod: PendingPod) -> None:
        """Repeat a wake-up that has failed. The pod's deadline is not extended."""
        self._to_wake[pod.uid] = pod

    def take_pods_to_wake(self, most: int) -> list[PendingPod]:
        return [self._to_wake.pop(uid) for uid in list(islice(self._to_wake, most))]

    def _try(self, entry: _Entry, name: str, *, is_undecided: bool) -> None:
        pod, node = entry.pod, self._cluster.nodes.get(name)
        held = pod.reserved_node(Kind.WAITING) if pod.reservations else ""
        if held and entry.is_woken:
            return
        if self._eviction_has_come_to_help(pod, name):
            self.wake(pod)
        if held != name and not is_undecided and node and node.lacks_room_for(pod.shape):
            return
        cause = pod.judge(name).cause
        if cause and held not in ("", name):
            return  # A pod gives up its turn on one node only for room that is there.
        # A pod may fit only once the pods ahead of it are bound. It is woken when they are.
        is_reserved = cause in causes.FOR_OTHERS
        fits_in_turn = not cause or (is_reserved and not pod.judge(name, Kind.WAITING).cause)
        if fits_in_turn and node and pod.uid not in node.reservations:
            pod.reserve(Kind.WAITING, name)
        is_undecided &= not (is_reserved and entry.knows_of_others)
        if not cause or (held and not fits_in_turn) or (is_undecided and not cause.is_transient):
            self.wake(pod)

    def _eviction_has_come_to_help(self, pod: PendingPod, name: str) -> bool:
        """Whether a pod that found no victims would now find some there. Each node counts once."""
        if pod.tried_in_vain is None or name in pod.tried_in_vain or pod.reservations:
            return False
        if name not in self._cluster.nodes or preemption.estimate(pod, name) is None:
            return False
        pod.tried_in_vain.add(name)
        return True

    def _give_up_on(self, pod: PendingPod) -> None:
        """Drop a woken pod that was not filtered in time: kube-scheduler's filters refuse it.

        Those filters may refuse the pods behind it too. All are woken together, so that they cannot
        keep the room empty one after another.
        """
        name = pod.reserved_node(Kind.WAITING)
        self._drop(pod)
        pod.unreserve(Kind.WAITING)
        if name:
            node, bit = self._cluster.node(name), self._bit_of(name)
            for entry in self._order:
                if entry.nodes & bit and not node.lacks_room_for(entry.pod.shape):
                    self.wake(entry.pod)

    def _bit_of(self, name: str) -> int:
        return 1 << self._numbers.setdefault(name, len(self._numbers))

    def _drop(self, pod: PendingPod) -> None:
        if self._entries.pop(pod.uid, None):
            del self._order[bisect_left(self._order, pod.rank, key=_rank)]
            self._cluster.deadlines.clear(("woken", pod.uid))


def _rank(entry: _Entry) -> Rank:
    return entry.pod.rank

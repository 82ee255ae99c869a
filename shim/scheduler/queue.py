"""The pods that are not bound yet, and what each step of kube-scheduler does to their reservations.

                 ┌── no node passes ──▶ waits ── room comes ──▶ WAITING, and is woken ──┐
                 │                        └──── preempts ────▶ PREEMPTED ───────────────┤
    filter() ◀───┼──────────────────────────────────────────────────────────────────────┘
                 └── nodes pass ──▶ undecided ── choose() ──▶ CHOSEN ── bind ──▶ assumed on the node

kube-scheduler does not tell an extender which node it has chosen. That shows as the call of bind,
as the node that a volume's claim is given, or from 1.35 on as the pod's nominated node.
"""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Set
from functools import partial

from shim.model.pods import PodKey
from shim.scheduler import causes
from shim.scheduler.causes import Cause
from shim.scheduler.cluster import Cluster, Sighting
from shim.scheduler.filtering import Filter, Filtered
from shim.scheduler.node import Stage
from shim.scheduler.pending import PendingPod
from shim.scheduler.reservations import Kind, Reservation
from shim.scheduler.shapes import Shape
from shim.scheduler.waiting import EVERY_NODE, Waiting

_MAX_PODS = 100_000  # Beyond this the oldest pod is forgotten, until it is filtered again.
_HAS_FAILED = "SchedulerError"  # The reason for a pod whose volumes or Binding have failed.
_TO_OFFER_AGAIN = (causes.NOT_YET, *causes.FOR_OTHERS)


class Queue:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.pods = OrderedDict[str, PendingPod]()  # By UID.
        self.waiting = Waiting(cluster)
        self.undecided: PendingPod | None = None  # The pod whose node is being chosen right now.
        self.on_decision: Callable[[], None] = lambda: None
        self._filter = Filter(self.waiting)
        self._selected_nodes: dict[PodKey, str] = {}  # By the claim that waits for its volume.
        self._users: dict[PodKey, PendingPod] = {}  # By claim, the latest pending pod that uses it.
        self._knew_pods = True
        cluster.on_change = self.waiting.reopen

    def filter(self, seen: Sighting, names: list[str], has_time: Callable[[], bool]) -> Filtered:
        pod = self.take_up(seen)
        self.waiting.remove(pod)
        found = self._filter.run(pod, names, has_time)
        if not pod.shape.needs_zones:
            return found
        pod.has_passed, pod.filtered_at = bool(found.passed), seen.version
        self._set_undecided(pod if found.passed else None)
        if len(found.passed) == 1:
            self.choose(pod, next(iter(found.passed)))
        elif found.passed:
            pod.unreserve(Kind.CHOSEN)
            self._limit(pod, Kind.WAITING, self.cluster.timing.woken)
        else:
            self._wait(pod, found.refused)
        return found

    def choose(self, pod: PendingPod, name: str) -> None:
        if pod.reserved_node(Kind.CHOSEN) != name:
            pod.reserve(Kind.CHOSEN, name)
        pod.unreserve(Kind.WAITING, Kind.PREEMPTED)
        self._limit(pod, Kind.CHOSEN, self.cluster.timing.chosen)
        self._end_indecision(pod)

    def end_cycle(self, pod: PendingPod) -> None:
        """End the pod's scheduling cycle: it is assumed on a node, or that choice is dropped."""
        pod.has_passed = False
        pod.unreserve(Kind.CHOSEN)
        self._end_indecision(pod)

    def note_preemption(self, seen: Sighting) -> PendingPod:
        """Make a preemptor wait. It waits for no node unless filter has just refused some."""
        pod = self.take_up(seen)
        self.end_cycle(pod)
        if pod not in self.waiting or pod.filtered_at != seen.version:
            pod.unreserve(Kind.WAITING)
            self.waiting.add(pod, nodes=0, undecided=0, knows_of_others=False)
        return pod

    def preempt(self, pod: PendingPod, name: str, victims: Collection[str] = ()) -> None:
        pod.reserve(Kind.PREEMPTED, name, victims)
        self._await_victims(pod, name, None)

    def note_no_victims(self, pod: PendingPod, promising: Set[str]) -> None:
        """Note that no eviction helps the pod, and wake it when one on another node would."""
        pod.unreserve(Kind.PREEMPTED)
        pod.tried_in_vain = {*promising, *(pod.tried_in_vain or ())}

    def observe(self, seen: Sighting) -> None:
        """Apply one event of the pod watch, be the pod bound or not."""
        uid = seen.pod.uid
        if seen.node:
            self.cluster.observe(seen)
        if seen.node or seen.stage is not Stage.BOUND:
            self.forget([uid])
        elif uid in self.pods:
            self._note_status(self.pods[uid], seen)
        elif seen.needs_zones or seen.nominated_node:
            pod = self._add(seen)
            self._note_status(pod, seen)
            for claim in self._selected_nodes.keys() & seen.claims:
                self._note_selection(pod, self._selected_nodes[claim])

    def select(self, claim: PodKey, name: str) -> None:
        """Note the node on which the claim waits for its volume. An empty name ends the wait."""
        if name and self._selected_nodes.get(claim) != name:
            self._selected_nodes[claim] = name
            if pod := self._users.get(claim):
                self._note_selection(pod, name)
        elif not name:
            self._selected_nodes.pop(claim, None)

    def keep_only_claims(self, listed: Set[PodKey]) -> None:
        for claim in self._selected_nodes.keys() - listed:
            del self._selected_nodes[claim]

    def forget(self, uids: Iterable[str]) -> None:
        for pod in filter(None, [self.pods.pop(uid, None) for uid in uids]):
            self.waiting.remove(pod)
            pod.unreserve(*Kind)
            self._end_indecision(pod)
            for claim in pod.claims:
                if self._users.get(claim) is pod:
                    del self._users[claim]

    def retry(self, pods: Iterable[PendingPod]) -> None:
        """Wake each pod as soon as any node has a lasting verdict on it."""
        for pod in pods:
            self.waiting.add(pod, EVERY_NODE, EVERY_NODE, knows_of_others=False)
        self._reopen_all()

    def tick(self) -> None:
        """Enforce the deadlines, and offer every node again once the pod watch is back."""
        self.cluster.deadlines.enforce()
        knew_pods, self._knew_pods = self._knew_pods, self.cluster.knows_pods()
        if self._knew_pods and not knew_pods:
            self._reopen_all()

    def offer_room(self, has_time: Callable[[], bool]) -> bool:
        """Go on with the open offers, and return whether any is left.

        An offer that runs out of time goes to the back, so that a long one holds up no other.
        """
        while self._knew_pods and self.waiting.due and has_time():
            self.waiting.offer(next(iter(self.waiting.due)), has_time)
        return self._knew_pods and bool(self.waiting.due)

    def reservations_in_the_way_of(self, pod: PendingPod) -> list[Reservation]:
        """The reservations for whose sake some node refuses that waiting pod."""
        return [
            reservation
            for name, node in self.cluster.nodes.items()
            if node.reservations and self.waiting.may_go_to(pod, name)
            if pod.judge(name).cause in causes.FOR_OTHERS
            for reservation in node.ahead_of(pod.uid, pod.rank)
        ]

    def take_up(self, seen: Sighting) -> PendingPod:
        """Find or add a pod that kube-scheduler asks about. It may have been resized since."""
        pod = self.pods.get(seen.pod.uid) or self._add(seen)
        if (pod.shape.spec, pod.shape.must_be_aligned) != (seen.pod.spec, seen.must_be_aligned):
            pod.shape = Shape.of(seen.pod.spec, must_be_aligned=seen.must_be_aligned)
            pod.unreserve(*Kind)
        self._users |= dict.fromkeys(pod.claims, pod)
        self.pods.move_to_end(pod.uid)
        return pod

    def _add(self, seen: Sighting) -> PendingPod:
        self.pods[seen.pod.uid] = pod = PendingPod.of(self.cluster, seen)
        for claim in pod.claims:
            self._users.setdefault(claim, pod)
        if len(self.pods) > _MAX_PODS:
            self.forget([next(iter(self.pods))])
        return pod

    def _wait(self, pod: PendingPod, refused: dict[str, Cause]) -> None:
        self._keep_only_reservations_in(pod, refused)
        distinct = set(refused.values())
        transient = {cause for cause in distinct if cause.is_transient}
        fleeting = transient | distinct.intersection(causes.FOR_OTHERS)
        # A preemptor needs each node's verdict. Another pod needs a lasting cause for its message.
        undecided = (
            transient if pod.can_have_victims else fleeting if fleeting == distinct else set()
        )
        nodes, awaited = map(self.waiting.mask_of, (refused, _nodes_with(undecided, refused)))
        self.waiting.add(pod, nodes, awaited, knows_of_others=bool(undecided - transient))
        for name in _nodes_with(distinct.intersection(_TO_OFFER_AGAIN), refused):
            self.waiting.reopen(name, pod.rank)
        self._knew_pods &= causes.NO_WATCH not in distinct

    def _keep_only_reservations_in(self, pod: PendingPod, refused: dict[str, Cause]) -> None:
        """End the pod's reservations that this refusal has shown to be of no use."""
        pod.unreserve(Kind.WAITING)
        cause = refused.get(pod.reserved_node(Kind.CHOSEN))
        if not cause or not cause.is_transient:
            pod.unreserve(Kind.CHOSEN)
        if (held := pod.reservations.get(Kind.PREEMPTED)) and held.node not in refused:
            node = self.cluster.node(held.node)
            if not node.leaving and held.victims.isdisjoint(node.pods):
                pod.unreserve(Kind.PREEMPTED)

    def _note_status(self, pod: PendingPod, seen: Sighting) -> None:
        if pod.answer != hash(seen.answer):
            pod.answer = hash(seen.answer)
            # A refusal can reach the watch after the pod's next filter, but a failure cannot.
            if seen.answer.startswith(_HAS_FAILED):
                self.end_cycle(pod)
            elif pod.has_passed is None:
                pod.unreserve(Kind.CHOSEN)
        name, before = seen.nominated_node, pod.nominated_node
        pod.nominated_node = name
        if name in ("", before) or not pod.shape.needs_zones or Kind.CHOSEN in pod.reservations:
            return
        if pod.has_passed or (not seen.answer and pod.has_passed is None):
            self.choose(pod, name)
        elif pod.reserved_node(Kind.PREEMPTED) != name:
            self.preempt(pod, name)

    def _note_selection(self, pod: PendingPod, name: str) -> None:
        if pod.shape.needs_zones and pod.has_passed is not False:
            self.choose(pod, name)

    def _await_victims(self, pod: PendingPod, name: str, awaited: Set[str] | None) -> None:
        """Keep the reservation until the pods that were leaving at the first look have gone.

        The nomination cannot tell: kube-scheduler may clear it before the shim reports the room.
        """

        def look() -> None:
            leaving = self.cluster.node(name).leaving
            if awaited is None or awaited:
                self._await_victims(pod, name, leaving if awaited is None else leaving & awaited)
            else:
                pod.unreserve(Kind.PREEMPTED)
                self.waiting.wake(pod)

        self.cluster.deadlines.set((Kind.PREEMPTED, pod.uid), self.cluster.timing.woken / 2, look)

    def _limit(self, pod: PendingPod, kind: Kind, seconds: float) -> None:
        if kind in pod.reservations:
            self.cluster.deadlines.set((kind, pod.uid), seconds, partial(pod.unreserve, kind))

    def _reopen_all(self) -> None:
        for name in self.cluster.objects:
            self.waiting.reopen(name)

    def _end_indecision(self, pod: PendingPod) -> None:
        if self.undecided is pod:
            self._set_undecided(None)

    def _set_undecided(self, pod: PendingPod | None) -> None:
        self.undecided = pod
        if not pod:
            self.on_decision()


def _nodes_with(wanted: Set[Cause], refused: dict[str, Cause]) -> list[str]:
    return [name for name, cause in refused.items() if cause in wanted] if wanted else []

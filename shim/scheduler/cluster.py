"""All nodes as the extender knows them, and the pods that wait for room on one."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence, Set
from typing import NamedTuple

from shim.model.constraints import ClusterNode, Constraints
from shim.model.pods import Pod, PodKey
from shim.scheduler import causes
from shim.scheduler.causes import Cause
from shim.scheduler.node import Node, Shape, Stage

_MAX_CANDIDATES = 50_000  # The oldest is forgotten, and kube-scheduler then filters it again.


class Sighting(NamedTuple):
    """A pod as the API server has it."""

    pod: Pod
    node: str  # Empty while it is not bound.
    nominated_node: str
    stage: Stage
    version: int


class Candidate(NamedTuple):
    """A pod that kube-scheduler has asked about. Bind is told only its name and UID."""

    key: PodKey
    shape: Shape


class WakeUp(NamedTuple):
    uid: str
    key: PodKey
    nodes: frozenset[str]  # Those that had refused the pod.


class Cluster:
    def __init__(self) -> None:
        self.nodes = defaultdict[str, Node](Node)
        self.rejections = Counter[str]()  # Of pods that the extender bound, by reason.
        self.knows_pods: Callable[[], bool] = lambda: True
        self.on_rejection: Callable[[Sighting], None] = lambda seen: None
        self.candidates = OrderedDict[str, Candidate]()
        self.waiting: dict[str, frozenset[str]] = {}  # For a candidate, the nodes that refused it.
        self.objects: dict[str, ClusterNode] = {}
        self._shims_range: Constraints | None = None
        self._left_out: set[str] = set()
        self._nominations: dict[str, str] = {}
        self._changed: set[str] = set()  # Nodes that the waiting pods have not been tried on since.

    def node(self, name: str) -> Node:
        """The node, for a change that may let a waiting pod in."""
        self._changed.add(name)
        return self.nodes[name]

    def note_all_changed(self) -> None:
        self._changed.update(self.objects)

    def put_node(self, found: ClusterNode) -> None:
        self.objects[found.name] = found
        if self._shims_range and self._shims_range.leaves_out(found):
            self._left_out.add(found.name)
        else:
            self._left_out.discard(found.name)
        self._changed.add(found.name)

    def remove_node(self, name: str) -> None:
        self.objects.pop(name, None)
        self._left_out.discard(name)

    def set_shims_range(self, constraints: Constraints | None) -> None:
        """Where the shim's DaemonSet runs its pods. If that is not known, every node needs one."""
        if constraints != self._shims_range:
            self._shims_range = constraints
            for found in self.objects.values():
                self.put_node(found)

    def needs_a_state(self, name: str) -> bool:
        return name not in self._left_out

    def observe(self, seen: Sighting) -> None:
        uid, spec = seen.pod.uid, seen.pod.spec
        is_unbound = not seen.node and seen.stage is not Stage.ENDED
        if not is_unbound:
            self.candidates.pop(uid, None)
            self.waiting.pop(uid, None)
        if not spec.may_take_from_zones:
            return
        self._nominate(seen, seen.nominated_node if is_unbound else "")
        if seen.node:
            node = self.node(seen.node)
            known = node.pods.get(uid)
            if seen.pod.rejected and known and known.is_ours and known.stage is not Stage.ENDED:
                self.rejections[seen.pod.rejection_kind] += 1
                self.on_rejection(seen)
            node.observe(uid, spec, seen.stage, seen.version)

    def keep_only(self, listed: Set[str]) -> None:
        """After a list of all pods, those that it lacks have gone."""
        for name, node in self.nodes.items():
            for uid, pod in list(node.pods.items()):
                if uid not in listed and not node.is_unseen(uid):
                    self.node(name).observe(uid, pod.spec, Stage.ENDED, int(pod.version))
        for uid in self._nominations.keys() - listed:
            self.node(self._nominations.pop(uid)).nominate(uid, None)

    def refusals(
        self, shape: Shape, names: Iterable[str], victims: Collection[str] = ()
    ) -> dict[str, Cause]:
        """Why each of these nodes may reject the pod, once the victims have gone."""
        if not shape.spec.may_take_from_zones:
            return {}
        judged = [name for name in names if name not in self._left_out]
        if not self.knows_pods():
            return dict.fromkeys(judged, causes.NO_WATCH)

        def cause_on(node: Node | None) -> Cause | None:
            if not node:
                return causes.NO_SHIM
            return node.judge_without(victims, shape.spec) if victims else node.judge(shape)

        return {name: cause for name in judged if (cause := cause_on(self.nodes.get(name)))}

    def filter(self, pod: Pod, names: Sequence[str]) -> dict[str, Cause]:
        shape = Shape.of(pod.spec)
        self.candidates[pod.uid] = Candidate(pod.key, shape)
        self.candidates.move_to_end(pod.uid)
        if len(self.candidates) > _MAX_CANDIDATES:
            self.waiting.pop(self.candidates.popitem(last=False)[0], None)
        refused = self.refusals(shape, names)
        if len(refused) < len(names):
            self.waiting.pop(pod.uid, None)
        else:
            nodes, previous = frozenset(refused), next(reversed(self.waiting.values()), None)
            self.waiting[pod.uid] = previous if previous and previous == nodes else nodes
        return refused

    def take_pods_to_wake(self, most: int) -> list[WakeUp]:
        """Waiting pods that a node has room for by now, the highest priority first."""
        if not self._changed or not self.knows_pods():
            return []
        due: list[WakeUp] = []
        for uid in sorted(self.waiting, key=lambda uid: -self.candidates[uid].shape.spec.priority):
            key, shape = self.candidates[uid]
            changed = self._changed & self.waiting[uid]
            if len(self.refusals(shape, changed)) < len(changed):
                if len(due) == most:
                    return due  # The rest are tried next time, if these leave them any room.
                due.append(WakeUp(uid, key, self.waiting.pop(uid)))
        self._changed.clear()
        return due

    def wait_again(self, failed: WakeUp) -> None:
        if failed.uid in self.candidates:
            self.waiting.setdefault(failed.uid, failed.nodes)
            self._changed |= failed.nodes

    def _nominate(self, seen: Sighting, name: str) -> None:
        uid = seen.pod.uid
        if name != self._nominations.get(uid, ""):
            if uid in self._nominations:
                self.node(self._nominations.pop(uid)).nominate(uid, None)
            if name:
                self._nominations[uid] = name
                self.node(name).nominate(uid, seen.pod.spec)

"""All nodes as the extender knows them, and the pods that wait for room on one."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from typing import NamedTuple

from shim.model.constraints import ClusterNode, Constraints
from shim.model.pods import Pod, PodKey
from shim.scheduler import causes
from shim.scheduler.causes import Cause
from shim.scheduler.node import Judgement, Node, Shape, Stage
from shim.scheduler.waiting import Waiting, WaitingPod

_PASSED = Judgement(None)
_MAX_CANDIDATES = 50_000  # The oldest is forgotten, and kube-scheduler then filters it again.


class Sighting(NamedTuple):
    """A pod as the API server has it."""

    pod: Pod
    node: str  # Empty while it is not bound.
    nominated_node: str
    scheduler: str
    is_answered: bool  # kube-scheduler has set its condition PodScheduled.
    stage: Stage
    version: int


class Candidate(NamedTuple):
    """A pod that kube-scheduler has asked about. Bind is told only its name and UID."""

    key: PodKey
    shape: Shape


class Filtered(NamedTuple):
    passed: dict[str, int]  # With their scores.
    refused: dict[str, Cause]


class Cluster:
    def __init__(self) -> None:
        self.nodes = defaultdict[str, Node](Node)
        self.rejections = Counter[str]()  # Of pods that the extender bound, by reason.
        self.knows_pods: Callable[[], bool] = lambda: True
        self.on_rejection: Callable[[Sighting], None] = lambda seen: None
        self.candidates = OrderedDict[str, Candidate]()
        self.waiting = Waiting()
        self.objects: dict[str, ClusterNode] = {}
        self._shims_range: Constraints | None = None
        self._left_out: set[str] = set()
        self._nominations: dict[str, str] = {}
        self._next_start = 0
        self._has_lacked_pods = False  # Then every node has refused, whatever it had.

    def node(self, name: str) -> Node:
        """The node, for a change that may let a waiting pod in."""
        self.waiting.changed.add(name)
        return self.nodes[name]

    def put_node(self, found: ClusterNode) -> None:
        self.objects[found.name] = found
        self._left_out.discard(found.name)
        if self._shims_range and self._shims_range.leaves_out(found):
            self._left_out.add(found.name)
        self.waiting.changed.add(found.name)

    def remove_node(self, name: str) -> None:
        self.objects.pop(name, None)
        self._left_out.discard(name)
        for gone in self.nodes.keys() - self.objects.keys():  # Their pods go some time after them.
            if self.nodes[gone].is_blank:
                del self.nodes[gone]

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
            self.waiting.remove(uid)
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

    def judge(self, shape: Shape, name: str, victims: Collection[str] = ()) -> Judgement:
        """What the node's kubelet would do with the pod, once the victims have gone."""
        if not shape.needs_zones or name in self._left_out:
            return _PASSED
        if not self.knows_pods():
            self._has_lacked_pods = True
            return Judgement(causes.NO_WATCH)
        node = self.nodes.get(name)
        if not node:
            return Judgement(causes.NO_SHIM)
        return node.judge_without(victims, shape.spec) if victims else node.judge(shape)

    def filter(self, pod: Pod, names: list[str], has_time: Callable[[], bool]) -> Filtered:
        """Stops once enough nodes have passed. The next pod starts where this one has stopped."""
        shape = self._remember(pod)
        start, enough = self._next_start % max(1, len(names)), _enough_of(len(names))
        found, untried = Filtered({}, {}), set[str]()
        # Recalling is `judge` without its calls, since this loop runs over every node.
        can_recall = self.knows_pods() and shape.needs_zones
        for name in names[start:] + names[:start]:
            node = self.nodes.get(name) if can_recall and name not in self._left_out else None
            judgement = node and node.judged(shape)
            if not judgement and not has_time():
                untried.add(name)
                continue
            cause, score = judgement or self.judge(shape, name)
            if cause:
                found.refused[name] = cause
            else:
                found.passed[name] = score
                if len(found.passed) == enough:
                    break
        self._next_start = start + len(found.passed) + len(found.refused)
        if not found.passed:
            found.refused.update(dict.fromkeys(untried, causes.NOT_YET))
            lacks_a_cause = all(cause.is_transient for cause in found.refused.values())
            waiting = WaitingPod(pod.uid, pod.key, shape, frozenset(names), lacks_a_cause)
            self.waiting.add(waiting, untried)
        return found

    def preempt(self, pod: Pod, victims: Mapping[str, Collection[str]]) -> dict[str, Cause]:
        """The nodes that would refuse the pod even without their victims."""
        shape = Shape.of(pod.spec)
        judged = ((name, self.judge(shape, name, uids).cause) for name, uids in victims.items())
        refused = {name: cause for name, cause in judged if cause}
        if len(refused) == len(victims) and any(cause.is_transient for cause in refused.values()):
            self.retry_soon(pod, self.waiting.nodes_of(pod.uid) | refused.keys())
        return refused

    def retry_soon(self, pod: Pod, names: Set[str]) -> None:
        """Wakes the pod as soon as one of the nodes has a lasting verdict on it."""
        nodes = frozenset(names)
        self.waiting.add(WaitingPod(pod.uid, pod.key, self._remember(pod), nodes, True), nodes)

    def take_pods_to_wake(self, has_time: Callable[[], bool]) -> Iterator[WaitingPod]:
        """Those that fit by now, and those that have yet to be told why they do not."""

        def has_news(pod: WaitingPod, name: str) -> bool:
            cause = self.judge(pod.shape, name).cause
            return not cause or (pod.lacks_a_cause and not cause.is_transient)

        if self._has_lacked_pods and self.knows_pods():
            self._has_lacked_pods = False
            self.waiting.changed.update(self.objects)
        return self.waiting.take_those_with_news(has_news, has_time)

    def _remember(self, pod: Pod) -> Shape:
        shape = Shape.of(pod.spec)
        self.waiting.remove(pod.uid)
        self.candidates[pod.uid] = Candidate(pod.key, shape)
        self.candidates.move_to_end(pod.uid)
        if len(self.candidates) > _MAX_CANDIDATES:
            self.waiting.remove(self.candidates.popitem(last=False)[0])
        return shape

    def _nominate(self, seen: Sighting, name: str) -> None:
        uid = seen.pod.uid
        if name != self._nominations.get(uid, ""):
            if uid in self._nominations:
                self.node(self._nominations.pop(uid)).nominate(uid, None)
            if name:
                self._nominations[uid] = name
                self.node(name).nominate(uid, seen.pod.spec)


def _enough_of(nodes: int) -> int:
    """As many as kube-scheduler scores by default: numFeasibleNodesToFind."""
    return max(100, nodes * max(5, 50 - nodes // 125) // 100)

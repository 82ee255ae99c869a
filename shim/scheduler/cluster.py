"""All nodes and their bound pods, as the extender knows them."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from shim.admission.state import key_of
from shim.base.timing import Timing
from shim.model.constraints import ClusterNode, Constraints
from shim.model.pods import Pod, PodKey
from shim.scheduler import causes
from shim.scheduler.deadlines import Deadlines
from shim.scheduler.node import Node, NodeStatus, Stage
from shim.scheduler.replay import Judgement
from shim.scheduler.reservations import Kind, Rank
from shim.scheduler.shapes import Shape, needs_zones

PASSED = Judgement(None)


class Sighting(NamedTuple):
    """A pod as the API server has it."""

    pod: Pod
    node: str = ""  # Empty while the pod is not bound.
    stage: Stage = Stage.BOUND  # A pod that is not bound has this stage too, until it ends.
    version: int = 0
    grace: float = 0.0  # The pod's grace period, once it is being deleted.
    scheduler: str = ""
    nominated_node: str = ""
    answer: str = ""  # The reason and the message of its condition PodScheduled.
    claims: tuple[PodKey, ...] = ()  # The PersistentVolumeClaims of the pod's volumes.
    must_be_aligned: bool = False
    may_preempt: bool = True

    @property
    def needs_zones(self) -> bool:
        return needs_zones(self.pod.spec, must_be_aligned=self.must_be_aligned)


class _OurPod(NamedTuple):
    """A pod that the extender has bound, and whose kubelet has yet to admit or reject it."""

    shape: Shape
    is_trial: bool


class Cluster:
    def __init__(self, timing: Timing, clock: Callable[[], float], scheduler: str) -> None:
        self.scheduler = scheduler
        self.timing = timing
        self.deadlines = Deadlines(clock)
        self.nodes: dict[str, Node] = {}
        self.objects: dict[str, ClusterNode] = {}
        self.left_out: set[str] = set()  # The nodes that the shim's DaemonSet is not meant for.
        self.pinning_memory: set[str] = set()  # The nodes whose memory manager is on.
        self.lowest_priority = float("inf")  # The lowest that any tracked pod has had.
        self.rejections = Counter[str]()  # By reason, the rejections of pods that we bound.
        self.knows_pods: Callable[[], bool] = lambda: True
        self.on_change: Callable[[str], None] = lambda name: None
        self.on_rejection: Callable[[Sighting], None] = lambda seen: None
        self.on_stall: Callable[[str], None] = lambda name: None
        self._shims_range: Constraints | None = None
        self._ours: dict[str, _OurPod] = {}

    def node(self, name: str) -> Node:
        """The node, made if need be: a pod or a report can name it before the node watch does."""
        if name not in self.nodes:
            self.nodes[name] = Node(partial(self._note_change, name))
        return self.nodes[name]

    def put_node(self, found: ClusterNode, status: NodeStatus) -> None:
        self.node(found.name).set_status(status)
        if self.objects.get(found.name) != found:
            self.objects[found.name] = found
            self._place_in_range(found)

    def remove_node(self, name: str) -> None:
        self.objects.pop(name, None)
        self.left_out.discard(name)
        for gone in self.nodes.keys() - self.objects.keys():  # Their pods go some time after them.
            if self.nodes[gone].is_blank:
                del self.nodes[gone]

    def set_shims_range(self, constraints: Constraints | None) -> None:
        """Note on which nodes the shim's DaemonSet runs. With None, every node needs a shim."""
        if constraints != self._shims_range:
            self._shims_range = constraints
            for found in self.objects.values():
                self._place_in_range(found)

    def judge(
        self, name: str, shape: Shape, uid: str, rank: Rank, kind: Kind = Kind.CHOSEN
    ) -> Judgement:
        """Judge a pod on a named node, behind the reservations that are ahead of it there."""
        if name in self.left_out:
            return Judgement(causes.NOT_PINNED) if shape.must_be_aligned else PASSED
        if not self.knows_pods():
            return Judgement(causes.NO_WATCH)
        node = self.nodes.get(name)
        if not node:
            return Judgement(causes.NO_SHIM)
        return node.judge(shape, node.ahead_of(uid, rank) if node.reservations else (), kind)

    def assume(self, name: str, uid: str, shape: Shape) -> None:
        node = self.node(name)
        self._ours[uid] = ours = _OurPod(shape, node.rejections.note_binding(shape))
        if ours.is_trial:
            self._time_pause(name, shape)
        node.assume(uid, shape.spec)

    def forget(self, name: str, uid: str) -> None:
        self._ours.pop(uid, None)
        self.node(name).forget(uid)

    def observe(self, seen: Sighting) -> None:
        """Update the pod's node with what the API server says of a pod that is or was bound."""
        pod, node = seen.pod, self.node(seen.node)
        if pod.uid in self._ours and (pod.admitted or seen.stage is Stage.ENDED):
            self._note_verdict(seen, self._ours.pop(pod.uid))
        was_ending = pod.uid in node.pods and node.pods[pod.uid].stage is Stage.ENDING
        if pod.uid in node.pods or pod.spec.may_take_from_zones:
            self.lowest_priority = min(self.lowest_priority, pod.spec.priority)
            is_foreign = self._is_foreign(seen)
            node.observe(pod.uid, pod.spec, seen.stage, seen.version, is_foreign=is_foreign)
        key = "leaving", pod.uid
        if seen.stage is Stage.BOUND or (seen.stage is Stage.ENDED and pod.uid not in node.pods):
            self.deadlines.clear(key)
            node.set_leaving(pod.uid, is_leaving=False)
        elif key not in self.deadlines and (seen.stage is Stage.ENDED or not was_ending):
            give_up = partial(node.set_leaving, pod.uid, is_leaving=False)
            self.deadlines.set(key, seen.grace + self.timing.overdue, give_up)
            node.set_leaving(pod.uid, is_leaving=True)

    def keep_only(self, listed: Mapping[str, str], version: int) -> None:
        """End each tracked pod that a whole list lacks. `listed` maps UIDs to nodes.

        After etcd is restored a pod can be unbound again, and no shim would reach its version.
        """
        for name, node in list(self.nodes.items()):
            for uid, tracked in list(node.pods.items()):
                if listed.get(uid) != name and not node.is_unseen(uid):
                    known_at = int(tracked.version) if tracked.version <= version else 0
                    gone = Pod(key_of(uid), uid, spec=tracked.spec)
                    self.observe(Sighting(gone, name, Stage.ENDED, known_at))

    def _is_foreign(self, seen: Sighting) -> bool:
        """Whether another scheduler placed the pod. System pods must not depend on ours."""
        is_the_clusters = seen.pod.critical or seen.pod.key.namespace == "kube-system"
        return seen.scheduler != self.scheduler and not is_the_clusters

    def _note_verdict(self, seen: Sighting, ours: _OurPod) -> None:
        node = self.node(seen.node)
        if seen.pod.rejected:
            self.rejections[seen.pod.rejection_kind] += 1
            node.rejections.note_rejection(ours.shape, seen.pod.rejection_kind)
            self._time_pause(seen.node, ours.shape)
            self.on_rejection(seen)
            node.changed()
        elif ours.is_trial and (seen.pod.admitted or seen.pod.terminal_phase):
            node.rejections.note_admission_of_trial(ours.shape)
            node.changed()

    def _time_pause(self, name: str, shape: Shape) -> None:
        node, (first, longest) = self.node(name), self.timing.rejection_pause

        def end_pause() -> None:
            node.rejections.end_pause(shape)
            node.changed()

        doublings = min(max(0, node.rejections.count(shape) - 1), 16)
        seconds = min(first * 2**doublings, longest)
        self.deadlines.set(("pause", name, shape.key), seconds, end_pause)

    def _place_in_range(self, found: ClusterNode) -> None:
        self.left_out.discard(found.name)
        if self._shims_range and self._shims_range.leaves_out(found):
            self.left_out.add(found.name)
        self.on_change(found.name)

    def _note_change(self, name: str) -> None:
        node, key = self.nodes.get(name), ("unsettled", name)
        if node and node.pins_memory:
            self.pinning_memory.add(name)
        else:
            self.pinning_memory.discard(name)
        if not node or node.trouble or node.is_settled:
            self.deadlines.clear(key)
        elif key not in self.deadlines:
            self.deadlines.set(key, self.timing.overdue, partial(self._stall, name))
        self.on_change(name)

    def _stall(self, name: str) -> None:
        self.nodes[name].stall()
        if self.nodes[name].trouble:
            self.on_stall(name)

"""The pods that every node has refused, and the nodes that each has yet to be tried on again."""

from collections.abc import Callable, Hashable, Iterator, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from shim.model.pods import PodKey
from shim.scheduler.node import Shape


class WaitingPod(NamedTuple):
    uid: str
    key: PodKey
    shape: Shape
    nodes: frozenset[str]  # Those that kube-scheduler's own filters have passed.
    lacks_a_cause: bool  # Its event has only transient ones.

    @property
    def group(self) -> Hashable:
        return self.shape.key, self.nodes, self.lacks_a_cause


@dataclass
class _Group:
    """Pods with the same shape and the same nodes, such as the replicas of a workload."""

    nodes: frozenset[str]
    pods: dict[str, WaitingPod] = field(default_factory=dict)
    untried: set[str] = field(default_factory=set)


class Waiting:
    def __init__(self) -> None:
        self.changed: set[str] = set()  # Nodes that may have more room than when they refused.
        self._groups: dict[Hashable, _Group] = {}
        self._pods: dict[str, WaitingPod] = {}

    def __len__(self) -> int:
        return len(self._pods)

    @property
    def has_work(self) -> bool:
        return any(group.untried for group in self._groups.values())

    def nodes_of(self, uid: str) -> frozenset[str]:
        return self._pods[uid].nodes if uid in self._pods else frozenset()

    def add(self, pod: WaitingPod, untried: Set[str]) -> None:
        self.remove(pod.uid)
        group = self._groups.setdefault(pod.group, _Group(pod.nodes))
        pod = pod._replace(nodes=group.nodes)  # One set of thousands of names will do.
        self._pods[pod.uid] = group.pods[pod.uid] = pod
        group.untried |= untried

    def remove(self, uid: str) -> None:
        if pod := self._pods.pop(uid, None):
            group = self._groups[pod.group]
            del group.pods[uid]
            if not group.pods:
                del self._groups[pod.group]

    def take_those_with_news(
        self, has_news: Callable[[WaitingPod, str], bool], has_time: Callable[[], bool]
    ) -> Iterator[WaitingPod]:
        """Groups with little left to try come first, so that a long search holds up no other."""
        for group in self._groups.values():
            group.untried |= self.changed & group.nodes
        self.changed.clear()
        for group in sorted(self._groups.values(), key=lambda group: len(group.untried)):
            while group.pods and group.untried and has_time():
                pod, name = next(iter(group.pods.values())), group.untried.pop()
                if has_news(pod, name):
                    group.untried.add(name)  # The next pod may be woken for it too.
                    self.remove(pod.uid)
                    yield pod

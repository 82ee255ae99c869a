"""Where the scheduler may put a pod: its node selector, required node affinity and tolerations."""

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from shim.model.unjudged import Unjudged

Labels = Mapping[str, str]

HOSTNAME = "kubernetes.io/hostname"


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return (
            f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"
        )


CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class ClusterNode(NamedTuple):
    name: str
    labels: Labels
    taints: tuple[Taint, ...]  # With CORDON, if it is cordoned.


class Toleration(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or (self.operator == "Equal" and self.value == taint.value)


_TROUBLES = ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
DAEMON_SET_TOLERATIONS = (  # The DaemonSet controller adds these to each pod.
    *(Toleration(f"node.kubernetes.io/{k}", "Exists", "", "NoSchedule") for k in _TROUBLES),
    Toleration("node.kubernetes.io/not-ready", "Exists", "", "NoExecute"),
    Toleration("node.kubernetes.io/unreachable", "Exists", "", "NoExecute"),
)


class Expression(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...]

    def matches(self, labels: Labels) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In" | "NotIn":
                return (value in self.values) == (self.operator == "In")
            case "Exists" | "DoesNotExist":
                return (value is not None) == (self.operator == "Exists")
        texts = (value or "", *self.values)
        if len(texts) != 2 or not all(re.fullmatch("[+-]?[0-9]{1,19}", text) for text in texts):
            return False
        number, bound = map(int, texts)
        return number > bound if self.operator == "Gt" else number < bound


class Term(NamedTuple):
    labels: tuple[Expression, ...]
    fields: tuple[Expression, ...]

    def matches(self, node: ClusterNode) -> bool:
        """A term with no expression matches no node."""
        results = [each.matches(node.labels) for each in self.labels]
        results += [each.matches({"metadata.name": node.name}) for each in self.fields]
        return bool(results) and all(results)


class PodTerm(NamedTuple):
    topology_key: str
    labels: tuple[Expression, ...]  # Empty unless these alone choose pods of the same namespace.

    def may_select(self, labels: Labels, *, in_its_namespace: bool) -> bool:
        return not self.labels or (in_its_namespace and all(e.matches(labels) for e in self.labels))


class Constraints(NamedTuple):
    selector: Labels = MappingProxyType({})
    terms: tuple[Term, ...] | None = None  # Any one term will do. None if no affinity is required.
    tolerations: tuple[Toleration, ...] = ()
    unjudged: tuple[Unjudged, ...] = ()  # The pod's other constraints.
    node_name: str = ""  # A pod with a nodeName bypasses the scheduler.
    affinity: tuple[PodTerm, ...] = ()  # These three have only the terms that are required.
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[PodTerm, ...] = ()
    host_ports: frozenset[int] = frozenset()

    def selects(self, node: ClusterNode) -> bool:
        """Whether the node has the required node affinity."""
        return self.terms is None or any(term.matches(node) for term in self.terms)

    def obstacle(self, node: ClusterNode) -> str:
        """What keeps the pod off the node. Empty if the pod may go there."""
        if self.node_name not in ("", node.name):
            return "its nodeName"
        if not self.selector.items() <= node.labels.items():
            return "the node selector"
        if not self.selects(node):
            return "the node affinity"
        for taint in node.taints:
            is_tolerated = any(each.tolerates(taint) for each in self.tolerations)
            repels = taint.effect == "NoExecute" or (
                taint.effect == "NoSchedule" and not self.node_name
            )
            if repels and not is_tolerated:
                return "a cordon" if taint == CORDON else f"the taint {taint}"
        return ""

    def leaves_out(self, node: ClusterNode) -> bool:
        """Whether a DaemonSet is not meant for the node. Kubernetes' own taints are no choice."""
        taints = tuple(t for t in node.taints if not t.key.startswith("node.kubernetes.io/"))
        return bool(self.obstacle(node._replace(taints=taints)))

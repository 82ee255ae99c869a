"""All that can be known of a node at one moment, from a snapshot or from the node itself.

Any input may be absent. Then `missing` says why, and what would bring it.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from shim.core import checkpoints, holdings, terminated
from shim.core.cgroups import Cgroups
from shim.core.checkpoints import Books, Kind
from shim.core.correction import Correction, correct
from shim.core.documents import Document, ShapeError, optional, required
from shim.core.holdings import Holdings
from shim.core.pods import Pod, PodKey, Pods
from shim.core.reply import Reply
from shim.core.terminated import Mode
from shim.core.units import format_cpus, parse_bytes
from shim.core.zones import Topology

# Inputs go by the names of their files in a snapshot.
LIST, ALLOCATABLE, PODS, NODE = "list.pb", "allocatable.pb", "pods.json", "node.json"
TOPOLOGY, CGROUPS = "topology.json", "cgroups.txt"


def checkpoint_file(kind: Kind) -> str:
    return f"kubelet/{kind.path}"


class MissingInputError(Exception):
    """Its text says what is lacking, and what would bring it."""


class Machine(NamedTuple):
    """What is used of the Node object."""

    name: str
    memory: int | None
    kubelet_version: str

    @classmethod
    def parse(cls, document: Document) -> "Machine":
        if "items" in document:
            raise ShapeError("it is a list", fix="use 'kubectl get node NAME -o json'")
        status = optional(document, "status", dict)
        memory = optional(optional(status, "capacity", dict), "memory", str)
        return cls(
            required(required(document, "metadata", dict), "name", str),
            parse_bytes(memory) if memory else None,
            optional(optional(status, "nodeInfo", dict), "kubeletVersion", str),
        )

    def as_document(self) -> Document:
        capacity = {} if self.memory is None else {"memory": str(self.memory)}
        status = {"capacity": capacity, "nodeInfo": {"kubeletVersion": self.kubelet_version}}
        return {"kind": "Node", "metadata": {"name": self.name}, "status": status}


class Problem(NamedTuple):
    """Something wrong with the installation, as seen while the node was read."""

    summary: str
    evidence: str
    remedy: str


@dataclass(kw_only=True)
class Node:
    name: str = ""
    reply: Reply | None = None
    allocatable: Holdings | None = None
    pods: Pods | None = None
    machine: Machine | None = None
    topology: Topology | None = None
    cgroups: Cgroups | None = None
    checkpoints: dict[Kind, Books] = field(default_factory=dict)
    unconfirmed: frozenset[str] = frozenset()
    problems: list[Problem] | None = None  # None if nobody looked.
    missing: dict[str, str] = field(default_factory=dict)

    @cached_property
    def books(self) -> Books:
        return checkpoints.merge(self.checkpoints.values())

    @cached_property
    def suspects(self) -> dict[PodKey, Pod]:
        ended = {key: pod for key, pod in (self.pods or {}).items() if pod.terminated}
        return terminated.suspects(self.need_reply(), ended, self.books)

    @cached_property
    def correction(self) -> Correction:
        """Every correction that the inputs allow."""
        return correct(
            self.need_reply(),
            dead=[key for key in self.suspects if str(key) not in self.unconfirmed],
            pods=self.pods or {},
            books=self.books,
            mode=Mode.OMIT,
            split=True,
        )

    def need_reply(self) -> Reply:
        if self.reply is None:
            raise self.lacks(LIST)
        return self.reply

    def need_pods(self) -> Pods:
        if self.pods is None:
            raise self.lacks(PODS)
        return self.pods

    def need_agreement(self) -> None:
        if why := self.disagreement:
            raise MissingInputError(why)

    @cached_property
    def disagreement(self) -> str | None:
        """Why the kubelet's List and the pod list do not tell of the same pods."""
        if self.reply is None or self.pods is None:
            return None
        if terminated.is_another_node(self.reply, self.pods):
            return "the pod list has none of the kubelet's pods; check --node-name"
        holders = [entry.key for entry in self.reply.entries if entry.holds_anything]
        if unknown := sorted(key for key in holders if key not in self.pods):
            return f"the pod list lacks {_some(unknown)}; look again, or get pods of all namespaces"
        if absent := sorted(terminated.missing_running_pods(self.reply, self.pods)):
            return f"the kubelet does not list {_some(absent)}; it may have just started"
        return None

    def lacking_checkpoints(self) -> list[str]:
        """The absent checkpoints of managers that are at work: under `none` there need be none."""
        at_work = (self._managed.cpus, self._managed.memory, self._managed.devices)
        return [
            checkpoint_file(kind)
            for kind, used in zip(checkpoints.KINDS, at_work, strict=True)
            if kind not in self.checkpoints and (used or self.allocatable is None)
        ]

    def why_missing(self, name: str) -> str:
        return self.missing.get(name) or f"the snapshot has no {name}"

    def lacks(self, name: str) -> MissingInputError:
        return MissingInputError(self.why_missing(name))

    def caveats(self) -> list[str]:
        """Why the corrected figures may still be wrong."""
        notes = []
        if self.pods is None:
            notes.append(f"No pod is dropped or completed: {self.why_missing(PODS)}.")
        elif self.disagreement:
            notes.append(f"Some pods may be misjudged: {self.disagreement}.")
        if lacking := self.lacking_checkpoints():
            notes.append(f"Hidden holdings may be missing: {self.why_missing(lacking[0])}.")
        if self.topology is None:
            notes.append(f"CPUs have no zone: {self.why_missing(TOPOLOGY)}.")
        elif strays := set(self._managed.cpus) - self.topology.keys():
            notes.append(f"CPUs {format_cpus(strays)} have no zone: {TOPOLOGY} lacks them.")
        if self.allocatable == Holdings() and self._managed.ids():
            notes.append("The kubelet reports nothing as allocatable, though pods hold resources.")
        if self.unconfirmed:
            notes.append(f"{len(self.unconfirmed)} terminated pods could not be confirmed.")
        return notes

    @cached_property
    def _managed(self) -> Holdings:
        listed = [entry.holdings for entry in self.need_reply().entries]
        return holdings.combine([self.allocatable or Holdings(), *listed])


def _some(keys: list[PodKey]) -> str:
    return f"{keys[0]} and {len(keys) - 1} more" if len(keys) > 1 else str(keys[0])

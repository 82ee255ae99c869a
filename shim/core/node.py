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
from shim.core.documents import Document, optional, required
from shim.core.holdings import Holdings
from shim.core.pods import Pod, PodKey, Pods
from shim.core.reply import Reply
from shim.core.terminated import Mode
from shim.core.units import parse_bytes
from shim.core.zones import Topology

# Inputs go by the names of their files in a snapshot.
LIST, ALLOCATABLE, PODS, NODE = "list.pb", "allocatable.pb", "pods.json", "node.json"
TOPOLOGY, CGROUPS = "topology.json", "cgroups.txt"


def checkpoint_file(kind: Kind) -> str:
    return f"kubelet/{kind.path}"


class MissingInputError(Exception):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


class Machine(NamedTuple):
    """What is used of the Node object."""

    name: str
    memory: int | None
    kubelet_version: str

    @classmethod
    def parse(cls, document: Document) -> "Machine":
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
            raise MissingInputError(LIST)
        return self.reply

    def need_pods(self) -> Pods:
        if self.pods is None:
            raise MissingInputError(PODS)
        return self.pods

    def lacking_checkpoints(self) -> list[str]:
        """The absent checkpoints of managers that are at work: under `none` there need be none."""
        listed = [entry.holdings for entry in self.need_reply().entries]
        managed = holdings.combine([self.allocatable or Holdings(), *listed])
        at_work = (managed.cpus, managed.memory, managed.devices)
        return [
            checkpoint_file(kind)
            for kind, used in zip(checkpoints.KINDS, at_work, strict=True)
            if kind not in self.checkpoints and (used or self.allocatable is None)
        ]

    def why_missing(self, name: str) -> str:
        return self.missing.get(name) or f"the snapshot has no {name}"

    def caveats(self) -> list[str]:
        """Why the corrected figures may still be wrong."""
        reply, notes = self.need_reply(), []
        if self.pods is None:
            notes.append(f"No pod is dropped or completed: {self.why_missing(PODS)}.")
        elif terminated.is_another_node(reply, self.pods):
            notes.append("The API server knows none of these pods; check --node-name.")
        elif absent := terminated.missing_running_pods(reply, self.pods):
            notes.append(f"The kubelet lacks {len(absent)} running pods; it may have just started.")
        if lacking := self.lacking_checkpoints():
            notes.append(f"Hidden holdings may be missing: {self.why_missing(lacking[0])}.")
        if self.topology is None:
            notes.append(f"CPUs have no zone: {self.why_missing(TOPOLOGY)}.")
        if self.unconfirmed:
            notes.append(f"{len(self.unconfirmed)} terminated pods could not be confirmed.")
        return notes

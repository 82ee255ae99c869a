"""One node as it was read, which is always as the files of a snapshot, and a fleet of them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from shim.base import modes
from shim.base.grouping import grouped
from shim.corrections.decision import Options
from shim.kubelet import kubelet_config
from shim.model.constraints import ClusterNode
from shim.model.kubelet_config import KubeletConfig
from shim.model.release import Release
from shim.plugin.inspection import Inspection
from shim.snapshots import snapshot_format
from shim.snapshots.snapshot_format import Files


@dataclass(frozen=True)
class Given:
    """What the user has said of a node. It comes before what the node says."""

    modes: Mapping[str, str] = field(default_factory=dict)
    kubelet_config: KubeletConfig = field(default_factory=KubeletConfig)


class Reading(NamedTuple):
    files: Files
    node: Inspection

    @classmethod
    def of(cls, files: Files, given: Given) -> "Reading":
        found = snapshot_format.parse(files)
        options = Options.named(
            **{**modes.DEFAULTS, **found.settings, **given.modes}, split_memory=True
        )
        config = kubelet_config.completed(given.kubelet_config, found.kubelet_config)
        return cls(files, Inspection(found, options, config))


T = TypeVar("T")
Wanted = Callable[[ClusterNode], bool]
Progress = Callable[[int, int], None]  # Hears how many nodes are done, and of how many.


class Chosen(NamedTuple):
    names: Sequence[str]  # Empty for all nodes.
    selector: str | None
    is_wanted: Wanted


@dataclass
class Fleet(Generic[T]):
    """Results by node. Only conclusions are kept, so memory does not grow with the snapshots."""

    done: dict[str, T] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)  # Why each node was not read.
    without_shim: list[str] = field(default_factory=list)  # The shim is not meant for these.
    nodes: dict[str, ClusterNode] = field(default_factory=dict)  # With unwanted nodes, if known.

    def sort(self) -> None:
        self.done = dict(sorted(self.done.items()))
        self.failed = dict(sorted(self.failed.items()))


class Skew(NamedTuple):
    """The minor versions of a kube-scheduler and of its API server."""

    scheduler: int
    cluster: int

    @classmethod
    def of(cls, image: str, cluster: str) -> "Skew | None":
        """None if the image's tag is no version."""
        ours, theirs = re.search(r":v?1\.(\d{1,3})\b[^/]*$", image), Release.of(cluster)
        return cls(int(ours[1]), theirs.minor) if ours and theirs else None

    @property
    def is_supported(self) -> bool:
        return self.cluster - self.scheduler in (0, 1)


class Scheduler(NamedTuple):
    """What was seen of a scheduler that places pods by zone."""

    is_leading: bool = False
    nodes_without_state: int = 0
    foreign_pods: int = 0  # They hold a part of a zone, and have come by another scheduler.
    skew: Skew | None = None
    doubt: str = ""  # Why it could not be told whether it leads.


@dataclass(frozen=True)
class Reservation:
    node: str
    pod: str  # NAMESPACE/NAME
    kind: str


class Reserved(NamedTuple):
    """What the chart's scheduler says of the room that a pod waits for."""

    reservations: Sequence[Reservation] = ()
    doubt: str = ""  # Why it could not be asked.


def by_cause(causes: Mapping[str, str]) -> dict[str, list[str]]:
    """The nodes that have each cause."""
    return grouped((cause, name) for name, cause in causes.items())

"""All that a decision depends on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from shim.model.checkpoints import Checkpoints
from shim.model.holdings import NOTHING, Device, Holdings
from shim.model.pods import Pod, PodKey, Pods, by_kubelet_uid
from shim.model.reply import Entry, Reply
from shim.model.topology import Topology


class Lookup(NamedTuple):
    """A GET of a name, made after a reply in which that name held `holdings`."""

    uid: str  # The UID of the pod that the watch had under the name. Empty if it had none.
    holdings: Holdings
    found: Pod | None

    @classmethod
    def of(cls, entry: Entry, watched: Pod | None, found: Pod | None) -> "Lookup":
        if not watched:  # Such a lookup drops no pod.
            return cls("", NOTHING, found)
        return cls(watched.uid, entry.holdings, found)

    @property
    def live_pod(self) -> Pod | None:
        return None if not self.found or self.found.terminated else self.found


@dataclass(frozen=True)
class NodeState:
    """A node at one moment. The other inputs are newer than the reply, unless they say not."""

    reply: Reply
    pods: Pods | None = None  # None until the API server has answered.
    checkpoints: Checkpoints | None = None  # None if they are not being read.
    lookups: Mapping[PodKey, Lookup] = field(default_factory=dict)
    pods_expired: bool = False  # The pods are too old to drop an entry by, but good for adding.
    kubelet_started: float = 0.0  # As a Unix time.
    just_bound: bool = False  # A Pending pod that takes from zones has only just come.
    allocatable: Holdings | None = None
    reserved_cpus: frozenset[int] | None = None  # Known only from the kubelet's settings.
    health_unknown: bool = False  # Devices may have failed since allocatable was read.
    known_devices: tuple[Device, ...] = ()  # What exporters may have been told of earlier.
    topology: Topology = field(default_factory=dict)
    fingerprint_method: str = ""  # As the exporter has published it, if that is known.

    @property
    def is_another_node(self) -> bool:
        """The API server has none of the kubelet's pods: the node's name is probably wrong."""
        listed = self.reply.by_key
        return self.pods is not None and bool(listed) and not any(k in self.pods for k in listed)

    @property
    def knows_phases(self) -> bool:
        return self.pods is not None and not self.pods_expired and not self.is_another_node

    @cached_property
    def unclaimed_containers(self) -> set[frozenset[str]]:
        """For each UID of the checkpoints that no known pod has, its containers with holdings."""
        saved = self.checkpoints.containers if self.checkpoints else {}
        unclaimed = saved.keys() - by_kubelet_uid((self.pods or {}).values()).keys()
        names = (frozenset(name for name in saved[uid] if saved[uid][name]) for uid in unclaimed)
        return set(filter(None, names))

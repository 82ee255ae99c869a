"""Whether all of a workload's replicas fit on the nodes that it may go to."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from shim.core.analysis.fit.replicas import Miss, Room
from shim.core.model.workloads import Workload


@dataclass(frozen=True)
class Rollout:
    workload: Workload
    rooms: Mapping[str, Room]  # By the nodes that it may go to, and that were read.
    excluded: Mapping[str, str]  # What keeps it off each of the others.
    running: list[str]  # The node of each pod that it has already.
    unjudged: list[str]  # What could make the number another.

    @property
    def wanted(self) -> int:
        if self.workload.replicas is None:
            return len({*self.rooms, *self.running})
        return self.workload.replicas

    @property
    def fit(self) -> int:
        """With those that run."""
        return len(self.running) + sum(self.more_on.values())

    @property
    def more_on(self) -> dict[str, int]:
        """The roomiest node first."""
        served = set(self.running) if self.workload.replicas is None else ()
        more = {name: room.replicas for name, room in self.rooms.items() if name not in served}
        return dict(sorted(((n, k) for n, k in more.items() if k), key=lambda pair: -pair[1]))

    @property
    def certain(self) -> bool:
        return not self.unjudged and all(room.certain for room in self.rooms.values())

    @property
    def misses(self) -> dict[str, Miss]:
        """The nearest first."""
        found = {name: room.miss for name, room in self.rooms.items() if room.miss}
        return dict(sorted(found.items(), key=lambda pair: pair[1].distance))


def grouped(causes: Mapping[str, str]) -> dict[str, list[str]]:
    """The nodes of each cause, in their order."""
    nodes = defaultdict(list)
    for name, cause in causes.items():
        nodes[cause].append(name)
    return nodes

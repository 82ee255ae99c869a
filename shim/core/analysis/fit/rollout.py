"""Whether all of a workload's replicas fit on the nodes that it may go to."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from shim.core.analysis.fit.replicas import Miss, Room
from shim.core.model.constraints import ClusterNode
from shim.core.model.pods import Binding
from shim.core.model.units import count
from shim.core.model.workloads import Workload


@dataclass(frozen=True)
class Rollout:
    workload: Workload
    rooms: Mapping[str, Room]  # By the nodes that it may go to, and that were read.
    excluded: Mapping[str, str]  # What keeps it off each of the others.
    running: list[str]  # The node of each pod that it has already.
    wanted: int
    unjudged: list[str]  # What could make the number another.

    @property
    def fit(self) -> int:
        """With those that run."""
        return len(self.running) + sum(self.more_on.values())

    @property
    def more_on(self) -> dict[str, int]:
        """The roomiest node first."""
        served = set(self.running) if self.workload.one_per_node else ()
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


def of(
    workload: Workload,
    rooms: Mapping[str, Room],
    nodes: Mapping[str, ClusterNode],
    unread: Set[str],
    present: list[Binding] | None,
) -> Rollout:
    """`present` are its pods, if they could be looked for."""
    obstacles = {name: workload.constraints.obstacle(node) for name, node in nodes.items()}
    excluded = {name: cause for name, cause in obstacles.items() if cause}
    rooms = {name: room for name, room in rooms.items() if name not in excluded}
    unread = unread - excluded.keys()
    here = [each for each in present or () if each.node in nodes]
    running = [each.node for each in here if workload.is_as_wanted(each.pod)]
    wanted = len({*rooms, *unread, *running}) if workload.replicas is None else workload.replicas
    unjudged = list(workload.constraints.unjudged)
    if rooms.keys() - nodes.keys():
        unjudged.append("labels, taints and cordons, which a single node's snapshot lacks")
    if unread:
        unjudged.append("the nodes that were not read")
    if not workload.is_count_known:
        unjudged.append("how many pods this kind wants, which --replicas sets")
    if present is None and (workload.selector or wanted != 1):
        unjudged.append("the pods that it has already")
    if outdated := len(here) - len(running):
        unjudged.append(f"the room that its {count(outdated, 'pod')} with other requests will free")
    return Rollout(workload, rooms, excluded, running, wanted, unjudged)

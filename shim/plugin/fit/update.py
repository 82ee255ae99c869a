"""Whether new pods can take the place of older ones, under the workload's strategy.

There may be room for all once the older pods have gone, and still no way there. A Deployment with
two replicas lets none be unavailable by default, so a new pod has to run before an old one goes. If
the two hold every GPU, that never happens.
"""

from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import cached_property

from shim.model.pods import Binding
from shim.model.units import count
from shim.model.workloads import Workload
from shim.plugin.fit.replicas import Room


@dataclass(frozen=True)
class Update:
    workload: Workload
    rooms: Mapping[str, Room]
    outdated: list[Binding]
    running: int  # Pods of the new template.
    wanted: int

    @cached_property
    def stuck_nodes(self) -> Set[str]:
        """The nodes that would have room, but get no new pod."""
        if not self.outdated or self.running >= self.wanted:
            return set()
        roomy = {name for name, room in self.rooms.items() if room.replicas}
        if self.workload.is_daemon_set:  # A DaemonSet surges on each node apart.
            surges = self.workload.strategy.max_surge.amount > 0
            return {name for name in roomy if surges and not self.rooms[name].beside_older}
        return roomy if self._room_now == 0 and self._may_go_first <= 0 else set()

    @property
    def why_it_hangs(self) -> str:
        if not self.stuck_nodes:
            return ""
        where = f" on {count(len(self.stuck_nodes), 'node')}" if self.workload.is_daemon_set else ""
        return (
            f"The rollout hangs{where}: the surge has no room beside the older pods, and the"
            " strategy lets none of them go first. With maxSurge 0 and maxUnavailable 1, one would."
        )

    @property
    def depends_on_order(self) -> bool:
        """The controller may first remove the older pods that free no room for a new one."""
        if self.workload.is_daemon_set or self.stuck_nodes or not self.outdated:
            return False
        on_node = Counter(each.node for each in self.outdated)
        freed = {name: room.replicas - room.beside_older for name, room in self.rooms.items()}
        useless = sum(max(0, number - freed.get(name, 0)) for name, number in on_node.items())
        for placed in range(min(self.wanted - self.running, len(self.outdated) + 1)):
            gone = self._may_go_first + placed
            if gone < len(self.outdated) and self._room_now + max(0, gone - useless) <= placed:
                return True
        return False

    @property
    def _room_now(self) -> int:
        return sum(room.beside_older for room in self.rooms.values())

    @property
    def _may_go_first(self) -> int:
        """How many older pods the controller removes before one more new pod runs."""
        spare = len(self.outdated) + self.running - self.wanted
        unavailable = self.workload.strategy.unavailable(self.wanted)
        if not self.workload.strategy.max_surge.amount:  # With no surge, a pod has to go first.
            return max(1, spare + unavailable)
        return spare + unavailable

"""What an admission comes to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from shim.admission.hints import ResourceHints
from shim.admission.provider import Amounts
from shim.admission.state import ActivePod
from shim.model.holdings import Holdings, Zones
from shim.model.pods import Pod


class Allocation(NamedTuple):
    """What a pod holds once it is admitted."""

    containers: Mapping[str, Holdings]  # The CPUs and memory blocks of each, as they are granted.
    held: Holdings  # All that it takes, with memory split by zone.
    groups: Mapping[int, int]  # From each zone of its memory to that zone's group.
    by_chance: bool  # Its devices may as well come from other zones.

    def held_by(self, pod: Pod) -> ActivePod:
        affinities = frozenset(self.groups.values())
        return ActivePod(pod.key, pod, self.held, memory_affinities=affinities, groups=self.groups)


class Placement(NamedTuple):
    name: str
    zones: Zones  # Of its memory block or, without one, of its CPUs and devices.
    cpu_zones: Zones  # Where they may be, if that is left to chance.
    device_zones: Zones

    def joined(self, other: "Placement") -> "Placement":
        return self._replace(
            cpu_zones=tuple(sorted({*self.cpu_zones, *other.cpu_zones})),
            device_zones=tuple(sorted({*self.device_zones, *other.device_zones})),
        )


class Failure(NamedTuple):
    """How things stood when the resource managers gave up."""

    container: str | None  # None if the pod was judged as a whole.
    requested: Amounts
    available: Mapping[tuple[int, str], int]
    memory_groups: Mapping[int, int]  # From zone to group.
    init_zones: Zones  # Of the CPUs and devices that its init containers got.
    breaks_a_group: bool = False


@dataclass(frozen=True, slots=True)
class Verdict:
    reason: str = ""  # Empty if the pod is admitted.
    containers: tuple[Placement, ...] = ()
    message: str = ""
    failure: Failure | None = None
    allocations: tuple[Allocation, ...] = ()  # Each that leads to it. A rejected pod has none.

    @property
    def admitted(self) -> bool:
        return not self.reason

    @property
    def result(self) -> tuple[object, ...]:
        """Verdicts that agree in this count as one."""
        return self.reason, *(container.zones for container in self.containers)

    def joined(self, other: "Verdict") -> "Verdict":
        """One verdict for two runs with the same result."""
        containers = tuple(map(Placement.joined, self.containers, other.containers))
        more = (each for each in other.allocations if each not in self.allocations)
        return replace(self, containers=containers, allocations=(*self.allocations, *more))


class Verdicts(NamedTuple):
    possible: list[Verdict]
    depends_on: list[str]  # What makes for more than one.
    complete: bool  # False if there were too many branches to follow them all.
    hints: Sequence[Sequence[ResourceHints]]  # Of each merge in the first run.

    @property
    def worst(self) -> Verdict:
        return worst_of(self.possible)


def worst_of(outcomes: Sequence[Verdict]) -> Verdict:
    """A pod counts as admitted only if it is in each outcome."""
    return next((each for each in outcomes if not each.admitted), outcomes[0])

"""What an admission comes to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from shim.admission.hints import ResourceHints
from shim.admission.provider import Amounts
from shim.admission.state import ActivePod, KubeletState
from shim.model.holdings import Holdings, Zones
from shim.model.pods import Pod


class Allocation(NamedTuple):
    """What a pod holds once it is admitted."""

    containers: Mapping[str, Holdings]  # Each container's CPUs and memory blocks, as granted.
    held: Holdings  # All that the pod takes, with memory split by zone.
    groups: Mapping[int, int]  # From each zone of its memory to that zone's group.
    by_chance: bool  # Its devices may as well come from other zones.

    def held_by(self, pod: Pod) -> ActivePod:
        affinities = frozenset(self.groups.values())
        return ActivePod(pod.key, pod, self.held, memory_affinities=affinities, groups=self.groups)

    def taken_from(self, state: KubeletState) -> KubeletState:
        return state.with_taken(self.held, self.groups)


class Placement(NamedTuple):
    name: str
    zones: Zones  # The zones of the container's memory block, or else of its CPUs and devices.
    cpu_zones: Zones  # Every zone that the CPUs may be in, if that is left to chance.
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
    init_zones: Zones  # The zones of the CPUs and devices that the pod's init containers got.
    breaks_a_group: bool = False


@dataclass(frozen=True, slots=True)
class Verdict:
    reason: str = ""  # Empty if the pod is admitted.
    containers: tuple[Placement, ...] = ()
    message: str = ""
    failure: Failure | None = None
    allocations: tuple[Allocation, ...] = ()  # Each way to this verdict. Empty for a rejection.

    @property
    def admitted(self) -> bool:
        return not self.reason

    @property
    def result(self) -> tuple[object, ...]:
        """The reason and the zones. Verdicts with the same result count as one."""
        return self.reason, *(container.zones for container in self.containers)

    def joined(self, other: "Verdict") -> "Verdict":
        """One verdict for two runs with the same result."""
        containers = tuple(map(Placement.joined, self.containers, other.containers))
        more = (each for each in other.allocations if each not in self.allocations)
        return replace(self, containers=containers, allocations=(*self.allocations, *more))


class Verdicts(NamedTuple):
    possible: list[Verdict]
    depends_on: list[str]  # What decides between the possible verdicts.
    complete: bool  # False if there were too many branches to follow them all.
    hints: Sequence[Sequence[ResourceHints]]  # The hints of each merge in the first run.

    @property
    def worst(self) -> Verdict:
        return worst_of(self.possible)


def worst_of(outcomes: Sequence[Verdict]) -> Verdict:
    """A pod counts as admitted only if it is in each outcome."""
    return next((each for each in outcomes if not each.admitted), outcomes[0])

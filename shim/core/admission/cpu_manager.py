"""The CPU manager's static policy, as in cm/cpumanager/policy_static.go."""

from collections import Counter
from collections.abc import Iterable, Set

from shim.core.admission.bitmask import mask_of
from shim.core.admission.cpu_assignment import CpuGroups, take_packed
from shim.core.admission.hints import (
    Affinities,
    Requirement,
    ResourceHints,
    TopologyHint,
    must_include,
)
from shim.core.admission.provider import Amounts, Branch, RejectedError, unexpected
from shim.core.admission.state import KubeletState
from shim.core.model.pods import Container
from shim.core.model.topology import CpuLayout


class CpuManager:
    def __init__(
        self, state: KubeletState, branch: Branch, *, pinned: bool, whole_cores: bool
    ) -> None:
        self._state = state
        self._branch = branch
        self._pinned = pinned and bool(state.allocatable.cpus)
        self._whole_cores = whole_cores
        self._free = set(state.free_cpus)
        self._reusable: set[int] = set()
        self._layout = state.cpu_layout

    def requested(self, container: Container) -> Amounts:
        """guaranteedCPUs"""
        return {"cpu": container.whole_cpus} if self._pinned and container.whole_cpus else {}

    def topology_hints(self, requested: Amounts) -> dict[str, ResourceHints]:
        """generateCPUTopologyHints"""
        if not requested:
            return {}
        every_cpu = self._state.topology
        zones = self._zones_of(every_cpu)
        enough = Requirement(requested["cpu"], self._count(self._free | self._reusable))
        now = Affinities(zones, [enough, *must_include(self._zones_of(self._reusable))])
        when_empty = Affinities(zones, [Requirement(requested["cpu"], self._count(every_cpu))])
        return {"cpu": ResourceHints.of([now], when_empty=when_empty)}

    def allocate(self, container: Container, hint: TopologyHint) -> int:
        """allocateCPUs: what the affinity has, and the rest from anywhere."""
        number = self.requested(container).get("cpu")
        if not number:
            return 0
        if self._whole_cores and self._state.cpu_layout:
            self._check_whole_cores(number, self._state.cpu_layout.cores)
        usable = self._free | self._reusable
        if number > len(usable):
            raise unexpected(f"{number} exclusive CPUs are asked for, and {len(usable)} are free")
        aligned = {cpu for cpu in usable if self._zones_of([cpu]) & (hint.affinity or 0)}
        cpus = self._take(aligned, min(number, len(aligned)))
        cpus |= self._take(usable - cpus, number - len(cpus))
        self._free -= cpus
        if container.role == "init":
            self._reusable |= cpus
        else:
            self._reusable -= cpus
        return self._zones_of(cpus)

    def available(self, resource: str) -> dict[int, int]:
        return Counter(self._state.topology[cpu] for cpu in self._free | self._reusable)

    def _check_whole_cores(self, number: int, cores: CpuGroups) -> None:
        """enforceSMTAlignment, which leaves out what could be reused."""
        threads = max(1, len(self._state.topology) // max(1, len(cores)))
        if number % threads:
            message = f"{number} is not a multiple of the {threads} CPUs of a core"
            raise RejectedError("SMTAlignmentError", message)
        assignable = set(self._state.allocatable.cpus)
        free = sum(len(core & self._free) for core in cores if core <= assignable)
        if number > free:
            message = f"{number} CPUs are asked for, and unreserved cores have {free} free"
            raise RejectedError("SMTAlignmentError", message)

    def _take(self, available: Set[int], number: int) -> set[int]:
        """takeByTopology"""
        if not number:
            return set()
        if number == len(available):
            return set(available)
        self._layout = self._layout or self._guess_layout()
        return take_packed(available, number, self._state.cpus_of_zones, self._layout)

    def _guess_layout(self) -> CpuLayout:
        """One of the usual three: no siblings, adjacent ones, or siblings in two halves."""
        guess = self._branch(3, "which CPUs share a core, which the snapshot does not tell")
        cores: list[list[int]] = []
        for cpus in map(sorted, self._state.cpus_of_zones):
            half = (len(cpus) + 1) // 2
            alone = [[cpu] for cpu in cpus]
            adjacent = [cpus[n : n + 2] for n in range(0, len(cpus), 2)]
            in_halves = [cpus[n::half] for n in range(half)]
            cores += (alone, adjacent, in_halves)[guess]
        return CpuLayout(tuple(map(frozenset, cores)), self._state.cpus_of_zones)

    def _count(self, cpus: Iterable[int]) -> Counter[int]:
        return Counter(1 << self._state.topology[cpu] for cpu in cpus)

    def _zones_of(self, cpus: Iterable[int]) -> int:
        return mask_of(self._state.topology[cpu] for cpu in cpus)

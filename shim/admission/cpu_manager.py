"""The CPU manager's static policy, as in cm/cpumanager/policy_static.go."""

from collections import Counter
from collections.abc import Iterable, Sequence, Set
from functools import lru_cache, partial, reduce
from itertools import combinations
from math import ceil, comb
from operator import or_

from shim.admission.bitmask import mask_of, zones_of
from shim.admission.branches import Behaviour
from shim.admission.cpu_assignment import CpuGroups, take_distributed, take_packed
from shim.admission.hints import (
    Affinities,
    Requirement,
    ResourceHints,
    TopologyHint,
    min_affinity_size,
    must_include,
)
from shim.admission.machine import Machine
from shim.admission.provider import Amounts, Attempt, RejectedError, check_walk, peak, unexpected
from shim.model.kubelet_config import ALIGN_BY_SOCKET, BY_UNCORE, DISTRIBUTE_CPUS, Policy
from shim.model.pods import Container
from shim.model.topology import CpuLayout


class CpuManager:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._state = state = attempt.state
        self._options = attempt.config.cpu_options
        self._pinned = attempt.spec.pinned and bool(state.allocatable.cpus)
        self._whole_cores = attempt.config.full_pcpus_only and bool(state.cpu_layout)
        self._free = state.free_cpus
        self._reusable: set[int] = set()
        self._layout = state.cpu_layout
        self._sockets = state.machine.zones_of_sockets
        self.granted: dict[str, tuple[int, ...]] = {}
        self.by_chance = False  # Whether another split of the CPUs over their zones is as likely.

    def requested(self, container: Container) -> Amounts:
        """guaranteedCPUs"""
        return {"cpu": container.whole_cpus} if self._pinned and container.whole_cpus else {}

    def requested_by_pod(self) -> Amounts:
        return peak(self._attempt.spec, self.requested)

    def topology_hints(
        self, requested: Amounts, containers: Sequence[Container]
    ) -> dict[str, ResourceHints]:
        """GetTopologyHints and GetPodTopologyHints"""
        if not requested:
            return {}
        if self.by_chance and self._attempt.config.policy is Policy.RESTRICTED:
            self._attempt.branches.are_all_noted = False
        number, restored = (
            requested["cpu"],
            frozenset[int]().union(*map(self._restored, containers)),
        )
        if len(restored) == number:
            return {"cpu": self._hints(number, restored, reusable=set())}
        return {"cpu": self._hints(number, self._free, reusable=self._reusable | restored)}

    def _hints(self, number: int, free: frozenset[int], *, reusable: Set[int]) -> ResourceHints:
        """generateCPUTopologyHints"""
        every_cpu = self._state.machine.cpus_in_each_zone
        zones = sum(every_cpu)
        check_walk(zones, "CPU")
        enough = Requirement(number, self._count(free, reusable))
        now = Affinities(zones, [enough, *must_include(self._zones_of(reusable))])
        when_empty = Affinities(zones, [Requirement(number, every_cpu)])
        size = min_affinity_size(when_empty, self._attempt.budget)
        return ResourceHints([now] if now.exist else [], size, self._socket_aligned(size))

    def _restored(self, container: Container) -> frozenset[int]:
        restored = self._attempt.restored
        cpus = restored.of(container).cpus if restored else ()
        return frozenset(cpu for cpu in cpus if cpu in self._state.topology)

    def allocate(self, container: Container, hint: TopologyHint) -> int:
        """Allocate, which checks for whole cores before it looks at its checkpoint."""
        number = self.requested(container).get("cpu")
        if not number:
            return 0
        if self._whole_cores and self._layout:
            self._check_whole_cores(number, self._layout.cores)
        cpus = self._restored(container) or self._take_new(number, hint)
        self.granted[container.name] = tuple(sorted(cpus))
        if container.role == "init":
            self._reusable |= cpus
        else:
            self._reusable -= cpus
        return self._zones_of(cpus)

    def _take_new(self, number: int, hint: TopologyHint) -> frozenset[int]:
        """allocateCPUs: what the affinity has, and the rest from anywhere."""
        usable = self._free | self._reusable
        if number > len(usable):
            raise unexpected(f"{number} exclusive CPUs are asked for, and {len(usable)} are free")
        zones = zones_of(self._aligned_zones(hint.affinity or 0))
        aligned = {cpu for cpu in usable if self._state.topology[cpu] in zones}
        cpus = self._take(aligned, min(number, len(aligned)), (hint.affinity or 0).bit_count())
        cpus |= self._take(usable - cpus, number - len(cpus))
        self._free -= cpus
        return frozenset(cpus)

    def available(self, resource: str) -> dict[int, int]:
        counts = self._count(self._free, self._reusable)
        return {bit.bit_length() - 1: number for bit, number in counts.items()}

    def taken(self) -> tuple[int, ...]:
        before = self._state.free_cpus
        return () if self._free is before else tuple(sorted(before - self._free))

    def _socket_aligned(self, min_affinity_size: int) -> list[int]:
        """isHintSocketAligned: the zones of each set of as few sockets as will do."""
        if ALIGN_BY_SOCKET not in self._options or not self._sockets:
            return []
        zones_in_a_socket = max(1, len(self._state.machine.cpus_of_zones) // len(self._sockets))
        needed = ceil(min_affinity_size / zones_in_a_socket)
        self._attempt.budget.spend(comb(len(self._sockets), needed))
        return [reduce(or_, sockets) for sockets in combinations(self._sockets, needed)]

    def _aligned_zones(self, affinity: int) -> int:
        """getAlignedCPUs"""
        if ALIGN_BY_SOCKET not in self._options:
            return affinity
        return reduce(or_, (zones for zones in self._sockets if zones & affinity), affinity)

    def _threads(self, cores: CpuGroups) -> int:
        return max(1, len(self._state.topology) // max(1, len(cores)))

    def _check_whole_cores(self, number: int, cores: CpuGroups) -> None:
        """enforceSMTAlignment, which leaves out what could be reused."""
        threads = self._threads(cores)
        if number % threads:
            message = f"{number} is not a multiple of the {threads} CPUs of a core"
            raise RejectedError("SMTAlignmentError", message)
        free = len(self._free) - len(self._free & self._state.machine.cpus_beside_reserved)
        if number > free:
            message = f"{number} CPUs are asked for, and unreserved cores have {free} free"
            raise RejectedError("SMTAlignmentError", message)

    def _take(self, available: Set[int], number: int, hinted_zones: int = 0) -> set[int]:
        """takeByTopology"""
        if not number:
            return set()
        if number == len(available):
            return set(available)
        self._layout = self._layout or self._guess_layout()
        zones, budget = self._state.machine.cpus_of_zones, self._attempt.budget
        budget.spend(len(available) // 8)
        step = self._threads(self._layout.cores) if self._whole_cores else 1
        if BY_UNCORE in self._options:  # The caches decide, and no input tells them.
            self.by_chance |= self._zones_of(available).bit_count() > 1
        if DISTRIBUTE_CPUS not in self._options or number % step:
            return take_packed(available, number, zones, self._layout)
        is_mended = partial(self._attempt.branches.kubelet_has, Behaviour.DISTRIBUTES_OVER_THE_HINT)
        return take_distributed(
            *(available, number, zones, self._layout),
            step=step,
            hinted_zones=hinted_zones,
            is_mended=is_mended,
            budget=budget,
        )

    def _guess_layout(self) -> CpuLayout:
        """One of the usual three: no siblings, adjacent ones, or siblings in two halves."""
        guess = self._attempt.branches.choose(
            3, "which CPUs share a core, which the snapshot does not tell"
        )
        cores: list[list[int]] = []
        for cpus in map(sorted, self._state.machine.cpus_of_zones):
            half = (len(cpus) + 1) // 2
            alone = [[cpu] for cpu in cpus]
            adjacent = [cpus[n : n + 2] for n in range(0, len(cpus), 2)]
            in_halves = [cpus[n::half] for n in range(half)]
            cores += (alone, adjacent, in_halves)[guess]
        return CpuLayout(tuple(map(frozenset, cores)), self._state.machine.cpus_of_zones)

    def _count(self, free: frozenset[int], reusable: Set[int]) -> Counter[int]:
        """The number of CPUs, by the zone's bit."""
        counts = _count_free(self._state.machine, free).copy()
        counts.update([1 << self._state.topology[cpu] for cpu in reusable - free])
        return counts

    def _zones_of(self, cpus: Iterable[int]) -> int:
        topology = self._state.topology
        return mask_of(topology[cpu] for cpu in cpus if cpu in topology)


@lru_cache(maxsize=4)  # Each step of an admission asks, and few of them take a CPU.
def _count_free(machine: Machine, cpus: frozenset[int]) -> Counter[int]:
    return Counter([1 << machine.topology[cpu] for cpu in cpus])

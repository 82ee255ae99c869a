"""The CPU manager's static policy."""

from collections import Counter
from collections.abc import Iterable, Set

from shim.core.admission.bitmask import mask_of
from shim.core.admission.hints import Demand, Family, Hint, Hints, including
from shim.core.admission.provider import Amounts, Choose, RejectedError, unexpected
from shim.core.admission.state import Room
from shim.core.model.pods import Container
from shim.core.model.topology import CpuLayout

_Groups = tuple[frozenset[int], ...]


class CpuManager:
    def __init__(self, room: Room, choose: Choose, *, pinned: bool, whole_cores: bool) -> None:
        self._room = room
        self._choose = choose
        self._pinned = pinned and bool(room.allocatable.cpus)
        self._whole_cores = whole_cores
        self._free = set(room.free_cpus)
        self._reusable: set[int] = set()
        self._layout = room.cpu_layout
        self._by_zone = {
            zone: frozenset(cpu for cpu in room.topology if room.topology[cpu] == zone)
            for zone in sorted(set(room.topology.values()))
        }

    def wanted(self, container: Container) -> Amounts:
        cpus = container.requests.get("cpu", 0)
        return {"cpu": int(cpus)} if self._pinned and cpus and not cpus % 1 else {}

    def hints(self, wanted: Amounts) -> dict[str, Hints]:
        if not wanted:
            return {}
        zones = mask_of(self._by_zone)
        usable = Demand(wanted["cpu"], self._count(self._free | self._reusable))
        family = Family(zones, [usable, *including(self._mask(self._reusable))])
        empty = Family(zones, [Demand(wanted["cpu"], self._count(self._room.topology))])
        return {"cpu": Hints.of([family], when_empty=empty)}

    def allocate(self, container: Container, hint: Hint) -> int:
        if not (number := self.wanted(container).get("cpu", 0)):
            return 0
        if self._whole_cores and self._room.cpu_layout:
            self._check_whole_cores(number, self._room.cpu_layout.cores)
        usable = self._free | self._reusable
        if number > len(usable):
            raise unexpected(f"{number} exclusive CPUs are asked for, and {len(usable)} are free")
        aligned = {cpu for cpu in usable if self._mask([cpu]) & (hint.mask or 0)}
        cpus = self._pack(aligned, min(number, len(aligned)))
        cpus |= self._pack(usable - cpus, number - len(cpus))
        self._free -= cpus
        self._reusable = (
            self._reusable | cpus if container.role == "init" else self._reusable - cpus
        )
        return self._mask(cpus)

    def available(self, resource: str) -> dict[int, int]:
        return Counter(self._room.topology[cpu] for cpu in self._free | self._reusable)

    def _check_whole_cores(self, number: int, cores: _Groups) -> None:
        threads = max(1, len(self._room.topology) // max(1, len(cores)))
        if number % threads:
            message = f"{number} is not a multiple of the {threads} CPUs of a core"
            raise RejectedError("SMTAlignmentError", message)
        assignable = set(self._room.allocatable.cpus)
        free = sum(len(core & self._free) for core in cores if core <= assignable)
        if number > free:  # The kubelet leaves out what could be reused.
            message = f"{number} CPUs are asked for, and unreserved cores have {free} free"
            raise RejectedError("SMTAlignmentError", message)

    def _pack(self, usable: Set[int], number: int) -> set[int]:
        """Whole zones and sockets, whole cores, then single CPUs: from the fullest of each."""
        left, taken = set(usable), set[int]()
        if number in (0, len(left)):
            return left if number else taken
        layout, zones = self._known_layout(), tuple(self._by_zone.values())
        outer, inner = (zones, layout.sockets)[:: 1 if len(layout.sockets) >= len(zones) else -1]
        singles = tuple(frozenset([cpu]) for cpu in left)
        levels = (outer, inner, layout.cores, singles)
        for depth in range(len(levels)):
            for group in _fullest_first(levels[: depth + 1], left):
                if group <= left and len(group) <= number - len(taken):
                    taken |= group
                    left -= group
        return taken

    def _known_layout(self) -> CpuLayout:
        """Failing that, one of the usual three: no siblings, adjacent ones, or in two halves."""
        if not self._layout:
            way = self._choose(3, "which CPUs share a core, which the snapshot does not tell")
            cores = []
            for cpus in map(sorted, self._by_zone.values()):
                half = (len(cpus) + 1) // 2
                cores += (
                    [cpus[n : n + 1] for n in range(len(cpus))],
                    [cpus[n : n + 2] for n in range(0, len(cpus), 2)],
                    [cpus[n::half] for n in range(half)],
                )[way]
            self._layout = CpuLayout(tuple(map(frozenset, cores)), tuple(self._by_zone.values()))
        return self._layout

    def _count(self, cpus: Iterable[int]) -> Counter[int]:
        return Counter(1 << self._room.topology[cpu] for cpu in cpus)

    def _mask(self, cpus: Iterable[int]) -> int:
        return mask_of(self._room.topology[cpu] for cpu in cpus)


def _fullest_first(levels: tuple[_Groups, ...], free: Set[int]) -> list[frozenset[int]]:
    """The groups of the last level, ordered within the order of the levels around them."""
    ranks: dict[int, list[tuple[int, int]]] = {cpu: [] for cpu in free}
    for groups in levels:
        for group in groups:
            if members := group & free:
                for cpu in members:
                    ranks[cpu].append((len(members), min(group)))
    return sorted((g for g in levels[-1] if g & free), key=lambda group: ranks[min(group & free)])

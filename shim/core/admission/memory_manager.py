"""The memory manager's static policy.

A block ties its zones into a group, and until the last such block is gone they serve no block that
lies in other zones, be it more of them or fewer.
"""

from collections import Counter
from math import ceil

from shim.core.admission.bitmask import zones_of
from shim.core.admission.hints import Demand, Family, Hint, Hints, including, narrowest
from shim.core.admission.provider import UNEXPECTED, Amounts, Choose, RejectedError, unexpected
from shim.core.admission.state import Room
from shim.core.model.holdings import take
from shim.core.model.pods import Container
from shim.core.model.tally import Tally
from shim.core.model.units import is_memory

_NO_ZONES = "the memory manager finds no set of zones with enough memory that it may use"


class GroupError(RejectedError):
    pass


class MemoryManager:
    def __init__(self, room: Room, choose: Choose, *, pinned: bool) -> None:
        self._room = room
        self._choose = choose
        self._pinned = pinned and bool(room.allocatable.memory)
        self._free = room.free_memory.copy()
        self._reusable: Counter[tuple[int, str]] = Counter()  # By mask and resource.
        self.groups = dict(room.memory_groups)

    def wanted(self, container: Container) -> Amounts:
        requests = container.requests.items() if self._pinned else ()
        return {name: ceil(size) for name, size in requests if is_memory(name)}

    def hints(self, wanted: Amounts) -> dict[str, Hints]:
        """With no hint at all the manager has no preference, and fails only when it allocates."""
        hints = self._hints(wanted) if wanted else None
        return dict.fromkeys(wanted, hints) if hints and hints.families else {}

    def allocate(self, container: Container, hint: Hint) -> int:
        if not (wanted := self.wanted(container)):
            return 0
        mask = hint.mask or 0
        if not Family(mask, self._demands(wanted, self._free)).has(mask):
            mask = self._extend(wanted, mask, hint.preferred)
        if self._breaks_a_group(mask) and not self._choose(
            2,
            "the kubelet's release: before 1.32, it lets a block break the memory manager's groups",
        ):
            raise GroupError(
                UNEXPECTED, "the zones that it would get are in different memory groups"
            )
        self.groups |= dict.fromkeys(zones_of(mask), mask)
        for resource, size in wanted.items():
            reusable = self._reusable[mask, resource]
            pool = {zone: self._free[zone, resource] for zone in zones_of(mask)}
            for zone, part in take(pool, max(0, size - reusable)).items():
                self._free[zone, resource] -= part
            is_init = container.role == "init"
            self._reusable[mask, resource] = (
                max(size, reusable) if is_init else max(0, reusable - size)
            )
        return mask

    def available(self, resource: str) -> dict[int, int]:
        zones = zones_of(self._room.zones)
        return {z: self._free[z, resource] + self._reusable[1 << z, resource] for z in zones}

    def _extend(self, wanted: Amounts, mask: int, must_be_preferred: bool) -> int:
        hints = self._hints(wanted)
        wider = narrowest([Family(f.zones, [*f.demands, *including(mask)]) for f in hints.families])
        if not wider or (must_be_preferred and wider.bit_count() != hints.preferred_size):
            raise unexpected(_NO_ZONES)
        return wider

    def _hints(self, wanted: Amounts) -> Hints:
        ungrouped = sum(1 << zone for zone in zones_of(self._room.zones) if zone not in self.groups)
        families = [Family(ungrouped, self._demands(wanted, self._free))]
        for mask in set(self.groups.values()):
            if all(self.groups.get(zone, mask) == mask for zone in zones_of(mask)):
                rest = {name: size - self._reusable[mask, name] for name, size in wanted.items()}
                families.append(Family(mask, [*self._demands(rest, self._free), *including(mask)]))
        empty = Family(self._room.zones, self._demands(wanted, self._room.memory_capacity))
        return Hints.of(families, when_empty=empty)

    def _breaks_a_group(self, mask: int) -> bool:
        return mask.bit_count() > 1 and any(
            self.groups.get(z, mask) != mask for z in zones_of(mask)
        )

    def _demands(self, wanted: Amounts, supply: Tally) -> list[Demand]:
        zones = zones_of(self._room.zones)
        return [
            Demand(size, {1 << z: supply[z, name] for z in zones}) for name, size in wanted.items()
        ]

"""What a single-zone pod can have of what is free, and what is stranded."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from shim.admission import totals
from shim.model.tally import in_order
from shim.model.units import is_extended, is_memory
from shim.plugin.inspection import Inspection
from shim.plugin.zones.account import Account

LEAST_MEMORY = 2**30
_USUAL_SIZES = (1, 2, 4, 8)  # The numbers of devices that pods ask for.


class Room(NamedTuple):
    node: str
    zone: int
    free: dict[str, int]
    usable: dict[str, int]  # Within the node's totals, and the memory manager's groups.


def of_zones(account: Account, node: Inspection) -> list[Room]:
    state, zones = node.need_kubelet_state(), defaultdict[int, dict[str, int]](dict)
    for row in account.zones:
        if row.zone is not None:
            zones[row.zone][row.resource] = row.free
    left = {name: totals.left_of(state, name) for name in set[str]().union(*zones.values())}

    def usable(zone: int, name: str, amount: int) -> int:
        if is_memory(name) and state.memory_groups.get(zone, 0).bit_count() > 1:
            return 0
        limit = left[name]
        if limit is None or name in state.all_devices:
            return amount
        return min(amount, limit // 1000 if name == "cpu" else limit)

    return [
        Room(account.node, zone, free, {name: usable(zone, name, free[name]) for name in free})
        for zone, free in zones.items()
    ]


def largest(rooms: Iterable[Room]) -> dict[str, Room]:
    """For CPUs, memory and each device, the zone in which a pod can have the most of it."""
    found: dict[str, Room] = {}
    for room in rooms:
        if _can_host(room, cpus=1, memory=1):
            for name in (name for name in room.usable if not name.startswith("hugepages-")):
                if _rank(room, name) > (_rank(found[name], name) if name in found else (1, -1)):
                    found[name] = room
    return {name: found[name] for _, name in in_order((0, name) for name in found)}


def stranded(rooms: Iterable[Room], least_cpus: int) -> Counter[str]:
    """All that is free in zones which lack the CPUs or the memory to make use of it."""
    amounts = Counter[str]()
    for room in rooms:
        if not _can_host(room, cpus=least_cpus, memory=LEAST_MEMORY):
            amounts.update(room.free)
    return +amounts


def slots(rooms: Iterable[Room]) -> dict[str, dict[int, int]]:
    """For each device and each usual number of them, how many such single-zone pods fit."""
    found = defaultdict[str, dict[int, int]](lambda: dict.fromkeys(_USUAL_SIZES, 0))
    for room in rooms:
        for name in filter(is_extended, room.usable):
            amount = room.usable[name] if _can_host(room, cpus=1, memory=1) else 0
            for size in _USUAL_SIZES:
                found[name][size] += amount // size
    return dict(sorted(found.items()))


def _rank(room: Room, name: str) -> tuple[int, int]:
    return room.usable[name], room.usable.get("cpu", 0)


def _can_host(room: Room, *, cpus: int, memory: int) -> bool:
    """A resource whose manager is off is no limit."""
    return room.usable.get("cpu", cpus) >= cpus and room.usable.get("memory", memory) >= memory

"""The CPUs of each zone, core and socket, in the kernel's lists."""

from collections.abc import Iterable

from shim.base.errors import FormatError
from shim.kube.documents import Camel, decode
from shim.model.topology import CpuLayout, Distances, Topology
from shim.model.units import parse_cpus


class _Layout(Camel):
    cores: list[str]
    sockets: list[str]


def parse_zones(data: bytes) -> Topology:
    lists = decode(data, dict[str, object])
    if not all(zone.isdecimal() and len(zone) < 5 and type(lists[zone]) is str for zone in lists):
        raise FormatError('it does not map zones to CPUs, as in {"0": "0-7"}')
    sets = _disjoint(map(str, lists.values()), "zones")
    return {cpu: int(zone) for zone, cpus in zip(lists, sets, strict=True) for cpu in sorted(cpus)}


def parse_layout(data: bytes) -> CpuLayout:
    found = decode(data, _Layout)
    return CpuLayout(_disjoint(found.cores, "cores"), _disjoint(found.sockets, "sockets"))


def parse_distances(data: bytes) -> Distances:
    rows = decode(data, dict[int, list[int]])
    if any(len(row) != len(rows) for row in rows.values()):
        raise FormatError('it does not give each zone a distance to each, as in {"0": [10]}')
    return {zone: dict(zip(sorted(rows), row, strict=True)) for zone, row in rows.items()}


def parse_memory_sizes(data: bytes) -> dict[tuple[int, str], int]:
    zones = decode(data, dict[int, dict[str, int]])
    return {(zone, name): size for zone in zones for name, size in zones[zone].items()}


def _disjoint(lists: Iterable[str], what: str) -> tuple[frozenset[int], ...]:
    sets: list[frozenset[int]] = []
    seen: set[int] = set()
    for text in lists:
        sets.append(cpus := frozenset(parse_cpus(text)))
        if twice := seen & cpus:
            raise FormatError(f"it has CPU {min(twice)} in two {what}")
        seen |= cpus
    return tuple(sets)

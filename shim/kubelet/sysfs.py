"""The machine's zones, cores, sockets and memory, from sysfs and as a snapshot keeps them."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from shim.base.errors import FormatError
from shim.kube.documents import Camel, decode, encode
from shim.model.topology import CpuLayout, Distances, Topology
from shim.model.units import format_bytes, parse_cpus

T = TypeVar("T")


def _of_each_zone(sysfs: Path, file: str, read: Callable[[Path], T], lack: str) -> dict[str, T]:
    nodes = sysfs / "devices/system/node"
    if not (paths := sorted(nodes.glob(f"node[0-9]*/{file}"))):
        raise FileNotFoundError(f"{nodes} {lack}")
    return {path.parent.name.removeprefix("node"): read(path) for path in paths}


def _text(path: Path) -> str:
    return path.read_text(errors="replace").strip()


def read_cpu_lists(sysfs: Path) -> dict[str, str]:
    return _of_each_zone(sysfs, "cpulist", _text, "lists no NUMA zones")


def read_cpu_layout(sysfs: Path) -> dict[str, list[str]]:
    cpus = sysfs / "devices/system/cpu"

    def lists(name: str) -> list[str]:
        return sorted({*map(_text, cpus.glob(f"cpu[0-9]*/topology/{name}"))})

    layout = {"cores": lists("thread_siblings_list"), "sockets": lists("core_siblings_list")}
    if not layout["cores"]:
        raise FileNotFoundError(f"{cpus} lists no cores")
    return layout


def read_distances(sysfs: Path) -> dict[str, list[int]]:
    rows = _of_each_zone(sysfs, "distance", _text, "gives no distances")
    return {zone: [*map(int, row.split())] for zone, row in rows.items()}


def read_memory_sizes(sysfs: Path) -> dict[str, dict[str, int]]:
    return _of_each_zone(sysfs, "meminfo", _memory_sizes, "gives no zone's memory")


def _memory_sizes(meminfo: Path) -> dict[str, int]:
    """A zone's memory, huge pages included, and its huge pages of each size, in bytes."""
    sizes = {"memory": int(_text(meminfo).partition("MemTotal:")[2].partition("kB")[0]) * 1024}
    for pages in meminfo.parent.glob("hugepages/hugepages-*kB"):
        size = _page_size(pages)
        sizes[f"hugepages-{format_bytes(size)}"] = size * int(_text(pages / "nr_hugepages"))
    return sizes


def read_hugepage_resources(sysfs: Path) -> list[str]:
    """The sizes of huge page that the machine supports, as Kubernetes names them."""
    sizes = set(map(_page_size, sysfs.glob("devices/system/node/node*/hugepages/hugepages-*kB")))
    return [f"hugepages-{format_bytes(size)}" for size in sorted(sizes)]


def _page_size(directory: Path) -> int:
    return int(directory.name.removeprefix("hugepages-").removesuffix("kB")) * 1024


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


def read_machine(sysfs: Path) -> tuple[CpuLayout | None, Distances | None]:
    """The cores and sockets, and the zones' distances. Each is None if sysfs does not tell."""
    layout = distances = None
    with suppress(OSError, ValueError):
        layout = parse_layout(encode(read_cpu_layout(sysfs)))
    with suppress(OSError, ValueError):
        distances = parse_distances(encode(read_distances(sysfs)))
    return layout, distances

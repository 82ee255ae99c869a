"""The kubelet's CPU, memory and device checkpoints, in one shape.

A parser returns the whole file or raises ShapeError. Checksums are not verified: they are hashes
of Go's in-memory structures, and differ between releases.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from shim.core import documents, holdings
from shim.core.documents import Document, ShapeError, expect, optional, required
from shim.core.holdings import Block, Device, Holdings, Zones
from shim.core.units import MAX_CPUS, parse_cpus

MAX_BYTES = 8 * 2**20
MAX_ZONES = 1024
_MAX_ASSIGNED_CPUS = 8 * MAX_CPUS  # Init containers share CPUs, so some are named again.


@dataclass(frozen=True, slots=True, eq=False)
class Books:
    """`held` is by pod UID and container; `reserved` by zone and resource, dead pods included."""

    held: Mapping[str, Mapping[str, Holdings]] = field(default_factory=dict)
    reserved: Mapping[tuple[int, str], int] = field(default_factory=dict)
    uids: frozenset[str] = frozenset()


def merge(parts: Iterable[Books]) -> Books:
    held: defaultdict[str, dict[str, Holdings]] = defaultdict(dict)
    reserved: dict[tuple[int, str], int] = {}
    uids: set[str] = set()
    for part in parts:
        reserved.update(part.reserved)
        uids |= part.uids
        for uid, containers in part.held.items():
            for name, more in containers.items():
                held[uid][name] = holdings.combine((held[uid].get(name, Holdings()), more))
    return Books(dict(held), reserved, frozenset(uids))


def parse_cpu(data: bytes) -> Books:
    state = _manager_state(data)
    held: defaultdict[str, dict[str, Holdings]] = defaultdict(dict)
    assigned = 0
    for uid, containers in optional(state, "entries", dict).items():
        if isinstance(containers, str):  # The oldest form: by container ID, with no pod to match.
            parse_cpus(containers)
            continue
        for name, text in expect(containers, dict, "a pod's entry").items():
            cpus = parse_cpus(expect(text, str, "a CPU set"))
            held[uid][_text(name)] = Holdings(cpus=cpus)
            assigned += len(cpus)
            if assigned > _MAX_ASSIGNED_CPUS:
                raise ShapeError(f"it is past the limit of {_MAX_ASSIGNED_CPUS} assigned CPUs")
    return Books(dict(held), uids=frozenset((*held, *optional(state, "podEntries", dict))))


def parse_memory(data: bytes) -> Books:
    state = _manager_state(data)
    held = {
        uid: {
            _text(name): Holdings(memory=_blocks(blocks))
            for name, blocks in expect(containers, dict, "a pod's entry").items()
        }
        for uid, containers in optional(state, "entries", dict).items()
    }
    reserved = {
        (zone, resource): _size(table, "reserved")
        for name, tables in optional(state, "machineState", dict).items()
        for zone in _zones([name])
        for resource, table in optional(tables, "memoryMap", dict).items()
    }
    return Books(held, reserved, frozenset((*held, *optional(state, "podEntries", dict))))


def parse_devices(data: bytes) -> Books:
    found: defaultdict[str, defaultdict[str, set[Device]]] = defaultdict(lambda: defaultdict(set))
    for entry in _device_entries(_load(data)):
        resource = _text(required(entry, "ResourceName", str))
        container = _text(required(entry, "ContainerName", str))
        devices = found[required(entry, "PodUID", str)][container]
        flat = isinstance(entry.get("DeviceIDs"), list)
        by_zone = {"-1": entry["DeviceIDs"]} if flat else optional(entry, "DeviceIDs", dict)
        for zone in by_zone:
            zones = () if zone == "-1" else _zones([zone])
            devices.update(
                Device(resource, _text(id_), zones) for id_ in optional(by_zone, zone, list)
            )
    held = {
        uid: {name: Holdings(devices=tuple(sorted(ids))) for name, ids in containers.items()}
        for uid, containers in found.items()
    }
    return Books(held, uids=frozenset(held))


def without_allocation_responses(data: bytes) -> Document:
    """The device checkpoint less what plugins told the kubelet: environment, mounts, secrets."""
    kept = ("PodUID", "ContainerName", "ResourceName", "DeviceIDs")
    entries = [{key: entry.get(key) for key in kept} for entry in _device_entries(_load(data))]
    return {"Data": {"PodDeviceEntries": entries}}


class Kind(NamedTuple):
    name: str
    path: str
    parse: Callable[[bytes], Books]


CPU = Kind("cpu", "cpu_manager_state", parse_cpu)
MEMORY = Kind("memory", "memory_manager_state", parse_memory)
DEVICES = Kind("devices", "device-plugins/kubelet_internal_checkpoint", parse_devices)
KINDS = (CPU, MEMORY, DEVICES)


def _load(data: bytes) -> Document:
    if len(data) > MAX_BYTES:
        raise ShapeError(f"it is past the limit of {MAX_BYTES >> 20} MiB")
    return documents.load(data)


def _manager_state(data: bytes) -> Document:
    state = _load(data)
    if embedded := optional(state, "data", str):  # Where it exists, the rest is only a copy.
        state = _load(embedded.encode(errors="replace"))
    required(state, "policyName", str)
    return state


def _device_entries(document: Document) -> list[Document]:
    data = required(document, "Data", dict)
    if "PodDeviceEntries" not in data:
        raise ShapeError("it has no PodDeviceEntries")
    return [expect(each, dict, "an entry") for each in optional(data, "PodDeviceEntries", list)]


def _blocks(found: object) -> tuple[Block, ...]:
    blocks = [
        Block(
            _text(required(block, "type", str)),
            _size(block, "size"),
            _zones(optional(block, "numaAffinity", list)),
        )
        for block in expect(found or [], list, "a container's memory")
    ]
    return tuple(sorted(block for block in blocks if block.size))


# Values that pass the next three checks can be put into a reply without an error.


def _size(document: object, name: str) -> int:
    size = required(document, name, int)
    if not 0 <= size < 2**64:
        raise ShapeError(f"{name} is not a possible amount of memory")
    return size


def _zones(found: list[object]) -> Zones:
    names = [str(zone) for zone in found]
    for name in names:
        if not (name.isdecimal() and len(name) < 5 and int(name) < MAX_ZONES):
            raise ShapeError(f"{name[:40]!r} is not a NUMA zone from 0 to {MAX_ZONES - 1}")
    return tuple(sorted(set(map(int, names))))


def _text(value: object) -> str:
    text = expect(value, str, "a name")
    try:
        text.encode()
    except UnicodeError:
        raise ShapeError(f"{text[:40]!r} is not valid Unicode") from None
    return text

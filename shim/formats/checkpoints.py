"""The kubelet's checkpoint files. A parser returns the whole file or raises FormatError.

Checksums are not verified: they are hashes of Go's in-memory structures, and differ by release.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw

from shim.base import limits
from shim.base.errors import FormatError, TooLargeError
from shim.base.kubelet_files import CPU, DEVICES, MEMORY, CheckpointFile
from shim.core.model.checkpoints import Checkpoints, MemoryTable
from shim.core.model.holdings import Block, Device, Holdings, Zones
from shim.core.model.units import parse_cpus
from shim.formats.documents import Camel, decode

_MAX_ASSIGNED_CPUS = 8 * limits.CPUS  # Init containers share CPUs, so some are named again.
_NO_ZONE = -1

# Values of these types can be put into a reply without an error.
_Size = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Zone = Annotated[int, Meta(ge=0, lt=limits.ZONES)]
_DeviceZone = Annotated[int, Meta(ge=_NO_ZONE, lt=limits.ZONES)]

T = TypeVar("T")


class _Wrapper(Camel):
    data: str | None = None


class _PodCpus(Camel):
    cpu_set: str = ""


class _CpuState(Camel):
    policy_name: str
    default_cpu_set: str | None = None
    entries: dict[str, dict[str, str] | str] | None = None
    pod_entries: dict[str, _PodCpus] | None = None


class _Block(Camel):
    type: str
    size: _Size
    numa_affinity: list[_Zone] | None = None


class _PodMemory(Camel):
    memory_blocks: list[_Block] | None = None


class _MemoryTable(Camel):
    reserved: _Size
    total: _Size | None = None
    system_reserved: _Size = 0


class _ZoneState(Camel):
    memory_map: dict[str, _MemoryTable] | None = None
    cells: list[_Zone] | None = None
    number_of_assignments: int | None = None


class _MemoryState(Camel):
    policy_name: str
    machine_state: dict[_Zone, _ZoneState] | None = None
    entries: dict[str, dict[str, list[_Block] | None]] | None = None
    pod_entries: dict[str, _PodMemory] | None = None


class _DeviceEntry(msgspec.Struct, gc=False):
    PodUID: str
    ContainerName: str
    ResourceName: str
    DeviceIDs: dict[_DeviceZone, list[str] | None] | list[str] | None = None  # Once, a flat list.


class _DeviceData(msgspec.Struct):
    PodDeviceEntries: Raw
    RegisteredDevices: dict[str, Raw] | None = None


class _DeviceState(msgspec.Struct):
    Data: _DeviceData


def parse(file: CheckpointFile, data: bytes) -> Checkpoints:
    if len(data) > limits.OBJECT_BYTES:
        raise TooLargeError(limits.OBJECT_BYTES)
    return _PARSERS[file](data)


def without_allocation_responses(data: bytes) -> bytes:
    """The device checkpoint less what plugins told the kubelet: environment, mounts, secrets."""
    entries, registered = _device_state(data)
    kept = {"PodDeviceEntries": entries, "RegisteredDevices": dict.fromkeys(registered)}
    return msgspec.json.encode({"Data": kept})  # Indented, it could outgrow its limit.


def _parse_cpu(data: bytes) -> Checkpoints:
    state = _manager_state(data, _CpuState)
    assigned = 0

    def cpus(text: str) -> Holdings:
        nonlocal assigned
        found = parse_cpus(text)
        if (assigned := assigned + len(found)) > _MAX_ASSIGNED_CPUS:
            raise FormatError(f"it is past the limit of {_MAX_ASSIGNED_CPUS} assigned CPUs")
        return Holdings(cpus=found)

    containers = {}
    shared = set(parse_cpus(state.default_cpu_set or ""))
    for uid, entry in (state.entries or {}).items():
        if isinstance(entry, str):  # The oldest form: by container ID, with no pod to match.
            shared.update(cpus(entry).cpus)
        else:
            containers[uid] = {name: cpus(text) for name, text in entry.items()}
    return Checkpoints(
        containers=containers,
        pod_level={uid: cpus(pod.cpu_set) for uid, pod in (state.pod_entries or {}).items()},
        shared_cpus=frozenset(shared) if state.default_cpu_set else None,
        aligns={"cpu": state.policy_name != "none"},
        empty_pools=frozenset(["cpu"] if state.default_cpu_set == "" else []),
    )


def _parse_memory(data: bytes) -> Checkpoints:
    state = _manager_state(data, _MemoryState)
    zones, entries = state.machine_state or {}, state.entries or {}
    tables = {
        (zone, name): table
        for zone, found in zones.items()
        for name, table in (found.memory_map or {}).items()
    }
    return Checkpoints(
        containers={
            uid: {name: _memory(blocks) for name, blocks in containers.items()}
            for uid, containers in entries.items()
        },
        pod_level={uid: _memory(p.memory_blocks) for uid, p in (state.pod_entries or {}).items()},
        reserved={slot: table.reserved for slot, table in tables.items()},
        memory_tables={
            slot: MemoryTable(table.total, table.system_reserved)
            for slot, table in tables.items()
            if table.total is not None
        },
        memory_entries=frozenset((uid, name) for uid in entries for name in entries[uid]),
        miscounted_zones=_miscounted_zones(state),
        groups={zone: _zones(found.cells) for zone, found in zones.items() if found.cells},
        aligns={"memory": state.policy_name != "None"},
        empty_pools=frozenset(["memory"] if state.machine_state == {} else []),
    )


def _miscounted_zones(state: _MemoryState) -> tuple[int, ...]:
    if state.pod_entries:  # Those are counted in another way.
        return ()
    blocks = Counter[int]()
    for containers in (state.entries or {}).values():
        for block in chain.from_iterable(filter(None, containers.values())):
            blocks.update(block.numa_affinity or ())
    zones = (state.machine_state or {}).items()
    return tuple(
        zone for zone, each in zones if each.number_of_assignments not in (None, blocks[zone])
    )


def _parse_devices(data: bytes) -> Checkpoints:
    entries, registered = _device_state(data)
    found: defaultdict[str, defaultdict[str, set[Device]]] = defaultdict(lambda: defaultdict(set))
    for entry in entries:
        ids = entry.DeviceIDs or {}
        devices = found[entry.PodUID][entry.ContainerName]
        for zone, names in (ids if isinstance(ids, dict) else {_NO_ZONE: ids}).items():
            zones = () if zone == _NO_ZONE else (zone,)
            devices.update(Device(entry.ResourceName, name, zones) for name in names or ())
    return Checkpoints(
        containers={
            uid: {name: Holdings(devices=tuple(sorted(ids))) for name, ids in containers.items()}
            for uid, containers in found.items()
        },
        registered_resources=frozenset(registered),
    )


_PARSERS: dict[CheckpointFile, Callable[[bytes], Checkpoints]] = {
    CPU: _parse_cpu,
    MEMORY: _parse_memory,
    DEVICES: _parse_devices,
}


def _manager_state(data: bytes, shape: type[T]) -> T:
    """Where the state is embedded, the rest is only a copy."""
    embedded = decode(data, _Wrapper, max_values=limits.OBJECT_BYTES).data
    return decode(embedded.encode() if embedded else data, shape, max_values=limits.MANAGER_VALUES)


def _device_state(data: bytes) -> tuple[list[_DeviceEntry], list[str]]:
    # Some plugins register a device for each MiB of a GPU. Those ids are skipped, and not counted.
    state = decode(data, _DeviceState, max_values=limits.OBJECT_BYTES).Data
    entries, registered = state.PodDeviceEntries, list(state.RegisteredDevices or ())
    if bytes(entries) == b"null":
        return [], registered
    return decode(entries, list[_DeviceEntry], max_values=limits.DEVICE_VALUES), registered


def _memory(found: list[_Block] | None) -> Holdings:
    blocks = [Block(b.type, b.size, _zones(b.numa_affinity)) for b in found or () if b.size]
    return Holdings(memory=tuple(sorted(blocks)))


def _zones(found: Iterable[int] | None) -> Zones:
    return tuple(sorted(set(found or ())))

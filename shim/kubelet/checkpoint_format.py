"""The kubelet's checkpoint files. A parser returns the whole file or raises FormatError.

Checksums are not verified: they are hashes of Go's in-memory structures, and differ by release.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Annotated, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Raw

from shim.base import limits
from shim.base.errors import FormatError, TooLargeError
from shim.base.kubelet_files import CPU, MEMORY, CheckpointFile
from shim.kube.documents import Camel, decode
from shim.model.checkpoints import Checkpoints, MemoryTable
from shim.model.holdings import Block, Device, Holdings, Zones
from shim.model.units import parse_cpus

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
    entries: dict[str, Raw] | None = None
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
    entries: dict[str, Raw] | None = None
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


class _PodEntry(NamedTuple):
    containers: dict[str, Holdings]
    counted: Sequence[int]  # Its CPUs, or the zones of its blocks, each as often as it is named.


class Parser:
    """Parses one file again and again. Most entries repeat the last time's, or a replica's."""

    def __init__(self, file: CheckpointFile) -> None:
        self._file = file
        self._entries: dict[bytes, _PodEntry] = {}

    def parse(self, data: bytes) -> Checkpoints:
        if len(data) > limits.OBJECT_BYTES:
            raise TooLargeError(limits.OBJECT_BYTES)
        if self._file is CPU:
            state = _manager_state(data, _CpuState)
            return _cpu_checkpoint(state, self._read(state.entries, _cpu_entry))
        if self._file is MEMORY:
            memory = _manager_state(data, _MemoryState)
            return _memory_checkpoint(memory, self._read(memory.entries, _memory_entry))
        return _parse_devices(data)

    def _read(
        self, entries: dict[str, Raw] | None, read: Callable[[bytes], _PodEntry]
    ) -> dict[str, _PodEntry]:
        earlier, self._entries = self._entries, {}
        pods, counted = {}, 0
        for uid, raw in (entries or {}).items():
            text = bytes(raw)
            entry = earlier.get(text) or self._entries.get(text) or read(text)
            pods[uid] = self._entries[text] = entry
            counted += len(entry.counted)
            _check_assigned(counted)
        return pods


def parse(file: CheckpointFile, data: bytes) -> Checkpoints:
    return Parser(file).parse(data)


def without_allocation_responses(data: bytes) -> bytes:
    """The device checkpoint less what plugins told the kubelet: environment, mounts, secrets."""
    entries, registered = _device_state(data)
    kept = {"PodDeviceEntries": entries, "RegisteredDevices": dict.fromkeys(registered)}
    return msgspec.json.encode({"Data": kept})  # Indented, it could outgrow its limit.


def _cpu_entry(text: bytes) -> _PodEntry:
    if text.startswith(b'"'):  # The oldest form: by container ID, with no pod to match.
        return _PodEntry({}, parse_cpus(decode(text, str)))
    assigned: list[int] = []
    return _PodEntry(_assign(decode(text, dict[str, str]), assigned), assigned)


def _assign(cpu_sets: dict[str, str], assigned: list[int]) -> dict[str, Holdings]:
    """Each owner's CPUs as holdings. The CPUs are also added to `assigned`."""
    held = {}
    for owner, text in cpu_sets.items():
        held[owner] = Holdings(cpus=parse_cpus(text))
        assigned += held[owner].cpus
        _check_assigned(len(assigned))
    return held


def _check_assigned(count: int) -> None:
    """Limit the assigned CPUs. The memory checkpoint hits its own, lower limit on values first."""
    if count > _MAX_ASSIGNED_CPUS:
        raise FormatError(f"it is past the limit of {_MAX_ASSIGNED_CPUS} assigned CPUs")


def _cpu_checkpoint(state: _CpuState, pods: dict[str, _PodEntry]) -> Checkpoints:
    shared = set(parse_cpus(state.default_cpu_set or ""))
    shared.update(*(pod.counted for pod in pods.values() if not pod.containers))
    assigned = list(chain.from_iterable(pod.counted for pod in pods.values()))
    pools = {uid: pod.cpu_set for uid, pod in (state.pod_entries or {}).items()}
    return Checkpoints(
        containers={uid: pod.containers for uid, pod in pods.items() if pod.containers},
        pod_level=_assign(pools, assigned),
        shared_cpus=frozenset(shared) if state.default_cpu_set else None,
        aligns={"cpu": state.policy_name != "none"},
        empty_pools=frozenset(["cpu"] if state.default_cpu_set == "" else []),
    )


def _memory_entry(text: bytes) -> _PodEntry:
    containers = decode(text, dict[str, list[_Block] | None])
    blocks = chain.from_iterable(filter(None, containers.values()))
    return _PodEntry(
        {name: _memory(found) for name, found in containers.items()},
        [zone for block in blocks for zone in block.numa_affinity or ()],
    )


def _memory_checkpoint(state: _MemoryState, pods: dict[str, _PodEntry]) -> Checkpoints:
    zones = state.machine_state or {}
    tables = {
        (zone, name): table
        for zone, found in zones.items()
        for name, table in (found.memory_map or {}).items()
    }
    return Checkpoints(
        containers={uid: pod.containers for uid, pod in pods.items()},
        pod_level={uid: _memory(p.memory_blocks) for uid, p in (state.pod_entries or {}).items()},
        reserved={slot: table.reserved for slot, table in tables.items()},
        memory_tables={
            slot: MemoryTable(table.total, table.system_reserved)
            for slot, table in tables.items()
            if table.total is not None
        },
        memory_entries=frozenset((uid, name) for uid in pods for name in pods[uid].containers),
        miscounted_zones=_miscounted_zones(state, pods.values()),
        groups={zone: _zones(found.cells) for zone, found in zones.items() if found.cells},
        aligns={"memory": state.policy_name != "None"},
        empty_pools=frozenset(["memory"] if state.machine_state == {} else []),
    )


def _miscounted_zones(state: _MemoryState, pods: Iterable[_PodEntry]) -> tuple[int, ...]:
    if state.pod_entries:  # Pod-level blocks are counted in another way.
        return ()
    blocks = Counter(chain.from_iterable(pod.counted for pod in pods))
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


def _manager_state(data: bytes, shape: type[T]) -> T:
    """Decode a manager's state. If `data` embeds the state, the other fields are only a copy."""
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

"""A kubelet's state as a shim sends it to the scheduler's extender. See protos/.../state.proto."""

import sys
from collections.abc import Iterable
from functools import lru_cache

from google.protobuf.message import DecodeError

from shim.admission.bitmask import mask_of, zones_of
from shim.admission.machine import Machine
from shim.admission.state import ActivePod, KubeletState, Report, key_of
from shim.api import state_pb2 as wire
from shim.api import v1_pb2 as v1
from shim.base import limits
from shim.base.errors import FormatError
from shim.base.sharing import shared
from shim.model import holdings
from shim.model.holdings import Holdings
from shim.model.kubelet_config import KubeletConfig, Policy, Scope
from shim.model.tally import as_blocks, tally
from shim.model.topology import CpuLayout, Distances, Topology

FORMAT = 1
_KINDS_OF_NODES = 256  # The nodes of one kind share one topology and one configuration.
_SHARED_BYTES = 2**14

_Pod = tuple[str, Holdings, frozenset[int]]


class Encoder:
    """Encodes one report after another. Most pods are as they were in the last one."""

    def __init__(self) -> None:
        self._pods: dict[_Pod, bytes] = {}

    def encode(self, report: Report) -> bytes:
        """Concatenated messages merge, so each pod is encoded as a state of its own."""
        active = report.state.active_pods
        pods = [(p.pod.uid if p.pod else "", p.held, p.memory_affinities) for p in active]
        parts = [self._pods.get(pod) or _encode_pod(*pod) for pod in pods]
        self._pods = dict(zip(pods, parts, strict=True))
        return b"".join([_encode_without_pods(report), *sorted(parts)])


def while_admitting(state: bytes, uids: Iterable[str]) -> bytes:
    """The same state, with pods that have been bound since and hold nothing yet."""
    pods = (wire.ActivePod(uid=uid) for uid in uids)
    return state + wire.State(admitting=True, pods=pods).SerializeToString()


def _encode_without_pods(report: Report) -> bytes:
    state, config = report.state, report.config
    settings = wire.Settings(
        topology_policy=config.policy,
        topology_scope=config.scope,
        full_pcpus_only=config.full_pcpus_only,
        cpu_options=sorted(config.cpu_options),
        topology_options=sorted(config.topology_options),
        gates=config.gates,
    )
    return wire.State(
        format=FORMAT,
        pods_version=report.pods_version,
        admitting=report.admitting,
        kubelet_started=report.kubelet_started,
        settings=settings,
        machine=_encode_machine(state.machine),
        allocatable=_encode_holdings(state.allocatable),
        unowned=_encode_holdings(state.unowned),
        booked_elsewhere=map(holdings.block_as_message, as_blocks(state.booked_elsewhere)),
        registered_resources=sorted(state.registered_resources),
        cells={zone: _numbers(group) for zone, group in state.saved_cells.items()},
    ).SerializeToString(deterministic=True)


def encode_doubt(doubt: str) -> bytes:
    return wire.State(format=FORMAT, doubt=doubt).SerializeToString()


def parse(data: bytes) -> Report | str:
    """The report, or the shim's doubt about its node. Raises FormatError for any other bytes."""
    try:
        found = wire.State.FromString(data)
        if found.format != FORMAT:
            raise FormatError(f"its format is {found.format}, and this extender reads {FORMAT}")
        return found.doubt or _report(found)
    except (DecodeError, ValueError) as error:
        raise FormatError(str(error)) from None


@lru_cache(maxsize=1)
def _encode_machine(machine: Machine) -> wire.Machine:
    layout, rows = machine.layout or CpuLayout((), ()), (machine.distances or {}).items()
    return wire.Machine(
        cpus={machine.topology[min(cpus)]: _numbers(cpus) for cpus in machine.cpus_of_zones},
        cores=map(_numbers, layout.cores),
        sockets=map(_numbers, layout.sockets),
        distances={zone: wire.Numbers(values=[row[z] for z in sorted(row)]) for zone, row in rows},
    )


def _encode_pod(uid: str, held: Holdings, affinities: frozenset[int]) -> bytes:
    zones = (_numbers(zones_of(each)) for each in sorted(affinities))
    pod = wire.ActivePod(uid=uid, held=_encode_holdings(held), memory_affinities=zones)
    return wire.State(pods=[pod]).SerializeToString()


def _encode_holdings(held: Holdings) -> v1.ContainerResources:
    return holdings.as_container("", held._replace(claims=()))  # A claim has names in it.


def _numbers(values: Iterable[int]) -> wire.Numbers:
    return wire.Numbers(values=sorted(values))


def _report(found: wire.State) -> Report:
    topology, layout, distances = _machine(found.machine.SerializeToString(deterministic=True))
    elsewhere = Holdings(memory=tuple(map(holdings.block_from_message, found.booked_elsewhere)))
    state = KubeletState(
        topology=topology,
        cpu_layout=layout,
        distances=distances,
        allocatable=_allocatable(found.allocatable),
        active_pods=tuple(map(_pod, found.pods)),
        unowned=_holdings(found.unowned),
        booked_elsewhere=tally([elsewhere], {}),
        registered_resources=frozenset(found.registered_resources),
        saved_cells=dict(
            zip(_zones(found.cells), map(_zones_in, found.cells.values()), strict=True)
        ),
    )
    if state.distances and not set(zones_of(state.all_zones)) <= state.distances.keys():
        raise FormatError("it lacks the distances of a zone")
    config = _config(found.settings.SerializeToString(deterministic=True))
    return Report(state, config, found.pods_version, found.admitting, found.kubelet_started)


@lru_cache(_KINDS_OF_NODES)
def _machine(data: bytes) -> tuple[Topology, CpuLayout | None, Distances | None]:
    found = wire.Machine.FromString(data)
    topology = {cpu: zone for zone in _zones(found.cpus) for cpu in found.cpus[zone].values}
    cores, sockets = (
        tuple(frozenset(each.values) for each in level) for level in (found.cores, found.sockets)
    )
    zones = sorted(_zones(found.distances))
    distances = {z: dict(zip(zones, found.distances[z].values, strict=True)) for z in zones}
    return topology, CpuLayout(cores, sockets) if cores else None, distances or None


@lru_cache(_KINDS_OF_NODES)
def _config(data: bytes) -> KubeletConfig:
    found = wire.Settings.FromString(data)
    return KubeletConfig(
        Policy(found.topology_policy),
        Scope(found.topology_scope),
        found.full_pcpus_only,
        frozenset(found.cpu_options),
        frozenset(found.topology_options),
        gates=dict(found.gates),
    )


def _allocatable(found: v1.ContainerResources) -> Holdings:
    """A large one is not shared: each change of a device's health would leave a copy behind."""
    data = found.SerializeToString()
    return _shared_allocatable(data) if len(data) <= _SHARED_BYTES else _holdings(found)


@lru_cache(_KINDS_OF_NODES)
def _shared_allocatable(data: bytes) -> Holdings:
    return _holdings(v1.ContainerResources.FromString(data))


def _pod(found: wire.ActivePod) -> ActivePod:
    affinities = frozenset(mask_of(_zones_in(each)) for each in found.memory_affinities)
    held = _holdings(found.held)
    held = held._replace(memory=shared(held.memory), devices=shared(held.devices))
    return ActivePod(
        key_of(sys.intern(found.uid)), None, held, memory_affinities=shared(affinities)
    )


def _holdings(found: v1.ContainerResources) -> Holdings:
    held = holdings.from_message(found)
    _zones(held.zones({}))
    return held


def _zones_in(found: wire.Numbers) -> tuple[int, ...]:
    return _zones(found.values)


def _zones(numbers: Iterable[int]) -> tuple[int, ...]:
    """Each zone is a bit of a mask, so a large number would cost that much memory."""
    zones = tuple(numbers)
    if any(zone >= limits.ZONES for zone in zones):
        raise FormatError(f"it has a zone past the limit of {limits.ZONES}")
    return zones

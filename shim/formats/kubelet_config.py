"""A KubeletConfiguration, or the reply of /configz. Only what admission needs is saved."""

import re
from math import ceil
from typing import Any

import msgspec

from shim.base.errors import FormatError
from shim.core.model.kubelet_config import (
    FULL_PCPUS_ONLY,
    MAX_ZONES,
    KubeletConfig,
    Policy,
    Reservations,
    Scope,
)
from shim.core.model.units import parse_cpus
from shim.formats import documents, yaml_stream
from shim.formats.documents import Camel, Quantities

_KIND = "KubeletConfiguration"
_GATES_OF_MANAGERS = re.compile("(CPU|Memory|Topology|Resource)Manager|NUMA")
_Switches = dict[str, str | bool]


class _ReservedMemory(Camel):
    numa_node: int
    limits: Quantities


class _Configuration(Camel, omit_defaults=True):
    kind: str | None = None
    topology_manager_policy: Policy | None = None
    topology_manager_scope: Scope | None = None
    cpu_manager_policy_options: _Switches | None = None
    topology_manager_policy_options: _Switches | None = None
    feature_gates: _Switches | None = None
    cpu_manager_policy: str | None = None
    memory_manager_policy: str | None = None
    reserved_cpus: str | int | None = msgspec.field(default=None, name="reservedSystemCPUs")
    kube_reserved: Quantities | None = None
    system_reserved: Quantities | None = None
    reserved_memory: list[_ReservedMemory] | None = None


def parse(data: bytes, source: str) -> KubeletConfig:
    """The policy and the scope are often set by flags, so without them the file has no say."""
    try:
        found = msgspec.convert(_find(yaml_stream.load(data)), _Configuration, strict=False)
    except msgspec.ValidationError as error:
        raise FormatError(f"no kubelet would take it: {error}", fix="correct that field") from None
    cpu_options = _turned_on(found.cpu_manager_policy_options or {})
    topology_options = dict(found.topology_manager_policy_options or {})
    max_zones = str(topology_options.pop(MAX_ZONES, KubeletConfig.max_zones))
    if not re.fullmatch("[0-9]{1,6}", max_zones):
        raise FormatError(f"{MAX_ZONES} is not a number", fix="write one such as 16")
    gates = {n: on for n, on in (found.feature_gates or {}).items() if _GATES_OF_MANAGERS.search(n)}
    return KubeletConfig.given_by(
        source,
        policy=found.topology_manager_policy,
        scope=found.topology_manager_scope,
        full_pcpus_only=FULL_PCPUS_ONLY in cpu_options,
        cpu_options=cpu_options - {FULL_PCPUS_ONLY},
        topology_options=_turned_on(topology_options),
        max_zones=int(max_zones),
        reservations=_reservations(found),
        gates={name: _is_on(name, value) for name, value in gates.items()},
    )


def encode(config: KubeletConfig) -> bytes:
    cpu_options: _Switches = dict.fromkeys(sorted(config.cpu_options), "true")
    if config.full_pcpus_only:
        cpu_options[FULL_PCPUS_ONLY] = "true"
    topology_options: _Switches = dict.fromkeys(sorted(config.topology_options), "true")
    topology_options[MAX_ZONES] = str(config.max_zones)
    policy = config.policy if "policy" in config.sources else None
    scope = config.scope if "scope" in config.sources else None
    return documents.encode(
        _Configuration(_KIND, policy, scope, cpu_options, topology_options, dict(config.gates))
    )


def _reservations(found: _Configuration) -> Reservations:
    amounts = found.kube_reserved or {}, found.system_reserved or {}
    memory = {
        (zone.numa_node, name): int(size)
        for zone in found.reserved_memory or ()
        for name, size in documents.resources(zone.limits).items()
    }
    return Reservations(
        found.cpu_manager_policy or "",
        found.memory_manager_policy or "",
        cpus=frozenset(() if found.reserved_cpus is None else parse_cpus(str(found.reserved_cpus))),
        cpu_count=ceil(sum(documents.quantity(each.get("cpu", 0)) for each in amounts)),
        memory=memory,
    )


def _find(found: list[Any]) -> object:
    """kubeadm's files have it among other documents."""
    for document in found:
        if isinstance(document, dict) and "kubeletconfig" in document:
            return document["kubeletconfig"]
        if isinstance(document, dict) and document.get("kind") == _KIND:
            return document
    raise FormatError(
        f"it is neither a {_KIND} nor a reply of /configz",
        fix="give the kubelet's --config file, or the output of 'kubectl get --raw"
        " /api/v1/nodes/NODE/proxy/configz'",
    )


def _turned_on(switches: _Switches) -> frozenset[str]:
    return frozenset(name for name, value in switches.items() if _is_on(name, value))


def _is_on(name: str, value: str | bool) -> bool:
    word = str(value).lower()
    if word not in ("true", "t", "1", "yes", "on", "false", "f", "0", "no", "off"):
        raise FormatError(f"{name[:60]} is neither true nor false", fix="write one of the two")
    return word in ("true", "t", "1", "yes", "on")

"""The kubelet's configuration. Only what its resource managers go by is kept."""

import re
from collections.abc import Mapping
from dataclasses import replace
from enum import StrEnum
from typing import TypeVar

import msgspec

from shim.base.errors import FormatError
from shim.kube import documents, yaml_stream
from shim.kube.documents import Camel, Document, Quantities
from shim.kubelet import kubelet_file_faults, platform_files
from shim.model.kubelet_config import (
    FULL_PCPUS_ONLY,
    MAX_ZONES,
    PUBLISHED_SOURCE,
    SHIMS_SOURCES,
    KubeletConfig,
    Policy,
    ReservedMemory,
    Scope,
    StartSettings,
    Threshold,
)
from shim.model.units import parse_cpus

_GATES_OF_MANAGERS = re.compile("(CPU|Memory|Topology|Resource)Manager|NUMA")
_MEMORY_SIGNAL, _DEFAULT_EVICTION = "memory.available", "100Mi"
_SOURCE = "podresourcesShimSource"  # In a snapshot: where the shim had it from.
_BY_PLATFORM = "podresourcesShimPlatformReservesMemory"
_FAULTS = "podresourcesShimFaults"
_Switches = dict[str, str | bool]

E = TypeVar("E", bound=StrEnum)


class _ReservedMemory(Camel):
    limits: Quantities
    numa_node: int = 0


class _Configuration(Camel, omit_defaults=True):
    topology_manager_policy: str | None = None
    topology_manager_scope: str | None = None
    cpu_manager_policy_options: _Switches | None = None
    topology_manager_policy_options: _Switches | None = None
    feature_gates: _Switches | None = None
    cpu_manager_policy: str | None = None
    memory_manager_policy: str | None = None
    reserved_cpus: str | int | None = msgspec.field(default=None, name="reservedSystemCPUs")
    kube_reserved: Quantities | None = None
    system_reserved: Quantities | None = None
    eviction_hard: Quantities | None = None
    merge_default_eviction_settings: bool | None = None
    reserved_memory: list[_ReservedMemory] | None = None
    max_pods: int | None = None
    faults: list[str] | None = msgspec.field(default=None, name=_FAULTS)
    shims_source: str | None = msgspec.field(default=None, name=_SOURCE)
    by_platform: bool | None = msgspec.field(default=None, name=_BY_PLATFORM)


def parse(data: bytes, source: str) -> KubeletConfig:
    fields, is_part, by_platform = platform_files.find(yaml_stream.load(data))
    found = _convert(fields)
    found.by_platform = by_platform or None
    typed = platform_files.find(yaml_stream.load(data, typed=True)).fields
    found.faults = [*kubelet_file_faults.find(typed)] if isinstance(typed, dict) else None
    return _of_part(found, source) if is_part else _of_whole(found, source)


def parse_saved(data: bytes) -> KubeletConfig:
    """Snapshots from before 0.4.0 have only what admission needs."""
    found = _convert(platform_files.find(yaml_stream.load(data)).fields)
    source = found.shims_source if found.shims_source in SHIMS_SOURCES else None
    config = _of_whole(found, source or "the snapshot")
    return config if found.cpu_manager_policy else config.without("start", "document")


def completed(given: KubeletConfig, nodes_own: KubeletConfig | None) -> KubeletConfig:
    """Lay a partial configuration over the node's, as platforms do: maps by key, the rest whole."""
    if given.part is None or not nodes_own or not nodes_own.start:
        return given
    merged = dict(nodes_own.document)
    for name, value in given.part.items():
        merged[name] = merged.get(name, {}) | value if isinstance(value, dict) else value
    whole = _of_whole(_convert(merged), given.sources["part"])
    by_flags = [name for name, source in given.sources.items() if source != given.sources["part"]]
    return given.without(*given.sources.keys() - by_flags).over(whole)


def encode(config: KubeletConfig) -> bytes:
    found = _convert(config.document)
    cpu_options = config.cpu_options | ({FULL_PCPUS_ONLY} if config.full_pcpus_only else set())
    found.cpu_manager_policy_options = dict.fromkeys(sorted(cpu_options), "true")
    found.topology_manager_policy_options = dict.fromkeys(sorted(config.topology_options), "true")
    found.topology_manager_policy_options[MAX_ZONES] = str(config.max_zones)
    found.feature_gates = dict(config.gates)
    told = {name for name, source in config.sources.items() if source != PUBLISHED_SOURCE}
    found.topology_manager_policy = config.policy if "policy" in told else None
    found.topology_manager_scope = config.scope if "scope" in told else None
    start = config.start if config.part is None else None
    found.cpu_manager_policy = (start.cpu_policy or "none") if start else None
    found.faults = None
    source = config.sources.get("cpu_options")
    found.shims_source = source if source in SHIMS_SOURCES else None
    kind = {"apiVersion": platform_files.API_VERSION, "kind": platform_files.KIND}
    return documents.encode({**kind, **msgspec.to_builtins(found)})


def _convert(fields: object) -> _Configuration:
    try:
        return msgspec.convert(fields, _Configuration, strict=False)
    except msgspec.ValidationError as error:
        raise FormatError(f"no kubelet would take it: {error}", fix="correct that field") from None


def _of_whole(found: _Configuration, source: str) -> KubeletConfig:
    """A whole configuration. It sets policy and scope only if it names them: flags often do."""
    cpu_options = _turned_on(found.cpu_manager_policy_options or {})
    topology_options = dict(found.topology_manager_policy_options or {})
    max_zones = str(topology_options.pop(MAX_ZONES, KubeletConfig.max_zones))
    if not re.fullmatch("[0-9]{1,6}", max_zones):
        raise FormatError(f"{MAX_ZONES} is not a number", fix="write one such as 16")
    gates = {n: on for n, on in (found.feature_gates or {}).items() if _GATES_OF_MANAGERS.search(n)}
    return KubeletConfig.given_by(
        source,
        policy=_choice("topologyManagerPolicy", found.topology_manager_policy, Policy.NONE),
        scope=_choice("topologyManagerScope", found.topology_manager_scope, Scope.CONTAINER),
        full_pcpus_only=FULL_PCPUS_ONLY in cpu_options,
        cpu_options=cpu_options - {FULL_PCPUS_ONLY},
        topology_options=_turned_on(topology_options),
        max_zones=int(max_zones),
        gates={name: _is_on(name, value) for name, value in gates.items()},
        start=_start_settings(found),
        document=_as_document(found),
    )


def _of_part(found: _Configuration, source: str) -> KubeletConfig:
    """A partial configuration. Until it is completed, it sets only what it names."""
    config, unnamed = _of_whole(found, source), ["document"]
    if found.cpu_manager_policy_options is None:
        unnamed += ["cpu_options", "full_pcpus_only"]
    if found.topology_manager_policy_options is None:
        unnamed += ["topology_options", "max_zones"]
    if found.feature_gates is None:
        unnamed += ["gates"]
    config = config.without(*unnamed)
    return replace(config, part=_as_document(found), sources={**config.sources, "part": source})


def _as_document(found: _Configuration) -> Document:
    document: Document = msgspec.to_builtins(found)
    return document


def _start_settings(found: _Configuration) -> StartSettings:
    amounts = found.kube_reserved or {}, found.system_reserved or {}
    memory = [
        ReservedMemory(zone.numa_node, name, size)
        for zone in found.reserved_memory or ()
        for name, size in documents.resources(zone.limits).items()
    ]
    return StartSettings(
        cpu_policy=found.cpu_manager_policy or "",
        memory_policy=found.memory_manager_policy or "",
        cpu_options=_as_text(found.cpu_manager_policy_options or {}),
        topology_options=_as_text(found.topology_manager_policy_options or {}),
        cpus=frozenset(() if found.reserved_cpus is None else parse_cpus(str(found.reserved_cpus))),
        reserved={
            name: documents.quantity(amounts[0].get(name, 0))
            + documents.quantity(amounts[1].get(name, 0))
            for name in ("cpu", "memory")
        },
        eviction=_eviction_threshold(found),
        memory=None if found.by_platform and not memory else tuple(memory),
        max_pods=found.max_pods or None,
        faults=tuple(found.faults or ()),
    )


def _eviction_threshold(found: _Configuration) -> Threshold:
    has_defaults = found.eviction_hard is None or found.merge_default_eviction_settings
    default = _DEFAULT_EVICTION if has_defaults else 0
    text = str((found.eviction_hard or {}).get(_MEMORY_SIGNAL, default))
    return Threshold(documents.quantity(text.removesuffix("%")), text.endswith("%"))


def _choice(field: str, text: str | None, default: E) -> E | None:
    choices = type(default)
    try:
        return None if text is None else choices(text or default)
    except ValueError:
        cause = f"no kubelet would take it: {field} is {str(text)[:40]!r}"
        raise FormatError(cause, fix=f"write one of {', '.join(choices)}") from None


def _as_text(switches: _Switches) -> Mapping[str, str]:
    return {name: str(value) for name, value in switches.items()}


def _turned_on(switches: _Switches) -> frozenset[str]:
    return frozenset(name for name, value in switches.items() if _is_on(name, value))


def _is_on(name: str, value: str | bool) -> bool:
    word = str(value).lower()
    if word not in ("true", "t", "1", "yes", "on", "false", "f", "0", "no", "off"):
        raise FormatError(f"{name[:60]} is neither true nor false", fix="write one of the two")
    return word in ("true", "t", "1", "yes", "on")

"""Why a kubelet would refuse a configuration file before it comes to its managers."""

from collections.abc import Iterator, Mapping
from typing import Any

from shim.kubelet.platform_files import API_VERSION, KIND

_RESERVED_CPUS = "reservedSystemCPUs"
_MAPS_OF_STRINGS = (
    *("cpuManagerPolicyOptions", "topologyManagerPolicyOptions"),
    *("kubeReserved", "systemReserved", "evictionHard"),
)


def find(fields: Mapping[str, Any]) -> Iterator[str]:
    """`fields` have the types that YAML gives them."""
    if fields.get("kind") == KIND and fields.get("apiVersion") != API_VERSION:
        yield f"apiVersion has to be {API_VERSION}"
    strings = {_RESERVED_CPUS: fields.get(_RESERVED_CPUS)}
    for field in _MAPS_OF_STRINGS:
        strings |= {f"{name} in {field}": each for name, each in (fields.get(field) or {}).items()}
    for name, value in strings.items():
        if not isinstance(value, str | None):
            yield f"{name} has to be a string: put its value in quotes"
    for field in ("systemReservedCgroup", "kubeReservedCgroup"):
        if fields.get(field) and fields.get(_RESERVED_CPUS):
            yield f"{field} and {_RESERVED_CPUS} cannot both be set"

"""All that decides a pod's verdict on a node. The replicas of a workload share one shape."""

from typing import NamedTuple

from shim.base.sharing import digest, shared
from shim.model.pods import PodSpec
from shim.model.units import is_extended, is_memory

REQUIRE_ALIGNED = "podresources-shim/require-aligned"


class Shape(NamedTuple):
    key: bytes  # Equal shapes have equal keys.
    spec: PodSpec
    must_be_aligned: bool
    needs_zones: bool
    largest: tuple[tuple[str, int], ...]  # By resource, the most that one container takes.

    @classmethod
    def of(cls, spec: PodSpec, *, must_be_aligned: bool = False) -> "Shape":
        key = shared(digest((spec, must_be_aligned)))
        is_judged = needs_zones(spec, must_be_aligned=must_be_aligned)
        return cls(key, spec, must_be_aligned, is_judged, _largest(spec))

    @property
    def devices(self) -> frozenset[str]:
        return self.spec.extended_resources


def needs_zones(spec: PodSpec, *, must_be_aligned: bool) -> bool:
    """Whether the extender judges the pod. Any other pod passes on every node."""
    return must_be_aligned or spec.may_take_from_zones


def _largest(spec: PodSpec) -> tuple[tuple[str, int], ...]:
    largest: dict[str, int] = {}
    is_pinned = spec.pinned
    for container in spec.containers:
        for name, amount in container.requests.items():
            if is_extended(name) or (is_pinned and is_memory(name)):
                largest[name] = max(largest.get(name, 0), int(amount))
        if is_pinned:
            largest["cpu"] = max(largest.get("cpu", 0), container.whole_cpus)
    return shared(tuple(largest.items()))

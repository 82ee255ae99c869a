"""All that decides a pod's verdict on a node. The replicas of a workload share one shape."""

from typing import NamedTuple

from shim.base.sharing import digest, shared
from shim.model.pods import PodSpec
from shim.model.units import is_extended, is_memory

REQUIRE_ALIGNED = "podresources-shim/require-aligned"


class Shape(NamedTuple):
    key: bytes  # It is equal for shapes that are.
    spec: PodSpec
    must_be_aligned: bool
    needs_zones: bool  # A pod that needs none passes on every node.
    largest: tuple[tuple[str, int], ...]  # By resource, the most that one container takes.

    @classmethod
    def of(cls, spec: PodSpec, *, must_be_aligned: bool = False) -> "Shape":
        key = shared(digest((spec, must_be_aligned)))
        needs_zones = spec.may_take_from_zones or must_be_aligned
        return cls(key, spec, must_be_aligned, needs_zones, _largest(spec))

    @property
    def devices(self) -> frozenset[str]:
        return frozenset(filter(is_extended, self.spec.resource_names))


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

"""The memory manager's static policy, as in cm/memorymanager/policy_static.go.

A block ties its zones into a group, which the checkpoint calls their cells. Until the last such
block is gone, they serve no block that lies in other zones, be it more of them or fewer.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from shim.admission.bitmask import mask_of, zones_of
from shim.admission.branches import Behaviour
from shim.admission.hints import (
    Affinities,
    Requirement,
    ResourceHints,
    TopologyHint,
    min_affinity_size,
    must_include,
    narrowest,
)
from shim.admission.provider import (
    UNEXPECTED,
    Amounts,
    Attempt,
    RejectedError,
    check_walk,
    peak,
    unexpected,
)
from shim.model.holdings import Block, take
from shim.model.pods import Container
from shim.model.tally import Tally, as_blocks
from shim.model.units import is_memory


def fractional_memory(container: Container) -> list[str]:
    """The memory requests that getRequestedResources refuses: no whole bytes, as with 0.1Gi."""
    return [name for name, size in container.requests.items() if is_memory(name) and size % 1]


class GroupError(RejectedError):
    def __init__(self) -> None:
        super().__init__(UNEXPECTED, "the zones that it would get are in different memory groups")


class MemoryManager:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._state = state = attempt.state
        self._pinned = attempt.spec.pinned and bool(state.allocatable.memory)
        self._zones = zones_of(state.all_zones)
        self.free, self.groups = state.free_memory.copy(), dict(state.memory_groups)
        self.granted: dict[str, tuple[Block, ...]] = {}
        self._reusable: Counter[tuple[int, str]] = Counter()  # By affinity and resource.

    def requested(self, container: Container) -> Amounts:
        if not self._pinned or fractional_memory(container):
            return {}
        return {name: int(size) for name, size in container.requests.items() if is_memory(name)}

    def requested_by_pod(self) -> Amounts:
        """getPodRequestedResources, which overlooks a kind that no app container asks for."""
        spec = self._attempt.spec
        if any(map(fractional_memory, spec.containers)):
            return {}
        apps = [self.requested(each) for each in spec.containers if each.role == "app"]
        everything = peak(spec, self.requested)
        return {name: everything[name] for name in chain(*apps)}

    def topology_hints(
        self, requested: Amounts, containers: Sequence[Container]
    ) -> dict[str, ResourceHints]:
        """With no hint at all the manager has no preference, and fails only when it allocates."""
        for container in containers:
            if (blocks := self._restored(container)) is not None:
                return _regenerated_hints(requested, blocks)
        hints = self._hints(requested) if requested else None
        return dict.fromkeys(requested, hints) if hints and hints.alternatives else {}

    def allocate(self, container: Container, hint: TopologyHint) -> int:
        if self._pinned and (names := fractional_memory(container)):
            amount = container.requests[names[0]].normalize()
            raise unexpected(f"its {names[0]} of {amount:f} is not a whole number of bytes")
        requested = self.requested(container)
        if not requested:
            return 0
        if (blocks := self._restored(container)) is not None:
            return mask_of(zone for block in blocks for zone in block.zones)
        affinity = hint.affinity or 0
        if not Affinities(affinity, self._enough(requested, self.free)).exist:
            affinity = self._extend(requested, affinity, hint.preferred)
        if self._breaks_a_group(affinity) and self._attempt.branches.kubelet_has(
            Behaviour.KEEPS_MEMORY_GROUPS
        ):
            raise GroupError
        self.groups |= dict.fromkeys(zones_of(affinity), affinity)
        for resource, size in requested.items():
            self._book(resource, size, affinity, is_init=container.role == "init")
        zones = zones_of(affinity)
        self.granted[container.name] = tuple(Block(*each, zones) for each in requested.items())
        return affinity

    def available(self, resource: str) -> dict[int, int]:
        return {z: self.free[z, resource] + self._reusable[1 << z, resource] for z in self._zones}

    def taken(self) -> tuple[Block, ...]:
        return as_blocks(self._state.free_memory - self.free)

    def _restored(self, container: Container) -> tuple[Block, ...] | None:
        restored = self._attempt.restored
        if restored and container.name in restored.with_memory:
            return restored.of(container).memory
        return None

    def _hints(self, requested: Amounts) -> ResourceHints:
        """calculateHints: any of the zones that are in no group, or one group as it is."""
        check_walk(self._state.all_zones, "memory")
        ungrouped = mask_of(zone for zone in self._zones if zone not in self.groups)
        alternatives = [Affinities(ungrouped, self._enough(requested, self.free))]
        for group in set(self.groups.values()):
            if self._agree_on(group):
                rest = {name: n - self._reusable[group, name] for name, n in requested.items()}
                requirements = [*self._enough(rest, self.free), *must_include(group)]
                alternatives.append(Affinities(group, requirements))
        capacity = self._enough(requested, self._state.machine.memory)
        size = min_affinity_size(Affinities(self._state.all_zones, capacity), self._attempt.budget)
        return ResourceHints([each for each in alternatives if each.exist], size)

    def _extend(self, requested: Amounts, affinity: int, must_be_preferred: bool) -> int:
        """extendTopologyManagerHint, and getDefaultHint where there is no affinity."""
        hints = self._hints(requested)
        including = [
            Affinities(each.within, [*each.requirements, *must_include(affinity)])
            for each in hints.alternatives
        ]
        wider = narrowest(including, self._attempt.budget)
        if not wider or (must_be_preferred and wider.bit_count() != hints.min_affinity_size):
            raise unexpected(
                "the memory manager finds no set of zones with enough memory that it may use"
            )
        return wider

    def _book(self, resource: str, size: int, affinity: int, *, is_init: bool) -> None:
        """updateMachineState and updatePodReusableMemory"""
        reusable = self._reusable[affinity, resource]
        pool = {zone: self.free[zone, resource] for zone in zones_of(affinity)}
        for zone, part in take(pool, max(0, size - reusable)).items():
            self.free[zone, resource] -= part
        left = max(size, reusable) if is_init else max(0, reusable - size)
        self._reusable[affinity, resource] = left

    def _breaks_a_group(self, affinity: int) -> bool:
        """isAffinityViolatingNUMAAllocations"""
        return affinity.bit_count() > 1 and not self._agree_on(affinity)

    def _agree_on(self, group: int) -> bool:
        return all(self.groups.get(zone, group) == group for zone in zones_of(group))

    def _enough(self, requested: Amounts, supply: Tally) -> list[Requirement]:
        return [
            Requirement(size, {1 << zone: supply[zone, name] for zone in self._zones})
            for name, size in requested.items()
        ]


def _regenerated_hints(requested: Amounts, blocks: Sequence[Block]) -> dict[str, ResourceHints]:
    """regenerateHints, which has no preference unless the blocks are just what is asked for."""
    if {block.resource: block.size for block in blocks} != requested:
        return {}
    masks = {block.resource: mask_of(block.zones) for block in blocks}
    return {
        name: ResourceHints([Affinities(mask, must_include(mask))], mask.bit_count())
        for name, mask in masks.items()
    }

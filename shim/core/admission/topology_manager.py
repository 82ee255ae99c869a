"""The topology manager: merges the providers' hints into one, as in cm/topologymanager/policy.go.

The kubelet tries every permutation of one hint from each resource, and intersects its affinities.
The merged hint is preferred only if the permutation's hints are all preferred and all the same.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from operator import and_

from shim.core.admission.bitmask import highest_bit, single_bits
from shim.core.admission.config import Policy
from shim.core.admission.hints import (
    Affinities,
    ResourceHints,
    StepLimit,
    TopologyHint,
    lowest_of,
    narrowest,
)


def merge(
    resources: Sequence[ResourceHints], policy: Policy, all_zones: int
) -> TopologyHint | None:
    """Policy.Merge. None if the policy rejects the pod."""
    if policy is Policy.NONE:
        return TopologyHint(None, preferred=False)
    single = policy is Policy.SINGLE_NUMA_NODE
    affinity = _best_preferred(resources, single=single) if resources else all_zones
    if affinity:
        return TopologyHint(None if single and affinity == all_zones else affinity, preferred=True)
    if policy is not Policy.BEST_EFFORT:
        return None
    with_hints = [each for each in resources if each.alternatives]
    return TopologyHint(_best_non_preferred(with_hints) or all_zones, preferred=False)


def _best_preferred(resources: Sequence[ResourceHints], *, single: bool) -> int | None:
    size = resources[0].min_affinity_size
    if any(each.min_affinity_size != size for each in resources) or (single and size != 1):
        return None
    common = list(resources[0].alternatives)
    for hints in resources[1:]:
        common = [
            Affinities(one.within & other.within, [*one.requirements, *other.requirements])
            for one, other in product(common, hints.alternatives)
            if one.within & other.within
        ]
    return lowest_of(common, size)


def _best_non_preferred(resources: Sequence[ResourceHints]) -> int | None:
    """HintMerger.compare: as many zones as the widest resource needs, else fewer, else more."""
    if len(resources) < 2:
        return narrowest(resources[0].alternatives) if resources else None
    needed = max((narrowest(each.alternatives) or 0).bit_count() for each in resources)
    permutations = [_Intersections(each) for each in product(*(r.alternatives for r in resources))]
    widest = max(each.within.bit_count() for each in permutations)
    for size in (*range(needed, 0, -1), *range(needed + 1, widest + 1)):
        found = [each.lowest(size) for each in permutations]
        if any(found):
            return min(filter(None, found))
    return None


class _Intersections:
    """mergePermutation: the affinities that one hint of each resource can have in common.

    Start from each resource's widest hint. A zone stays out of the intersection if some resource
    can do without it, so the search hands each such zone to one resource to give up.
    """

    def __init__(self, resources: Sequence[Affinities]) -> None:
        self._resources = resources
        self._limit = StepLimit()
        self.within = reduce(and_, (each.within for each in resources))

    def lowest(self, size: int) -> int | None:
        """Decide the zones from the highest down, leaving out each that can be left out."""
        inside = outside = 0
        if not self._exists(size, inside, outside):
            return None
        for zone in sorted(single_bits(self.within), reverse=True):
            if self._exists(size, inside, outside | zone):
                outside |= zone
            else:
                inside |= zone
        return inside

    def _exists(self, size: int, inside: int, outside: int) -> bool:
        dead_ends: set[tuple[object, ...]] = set()

        def search(hints: tuple[int, ...], undecided: int, more: int) -> bool:
            if not 0 <= more <= (undecided & ~outside).bit_count():
                return False
            if not undecided:
                return True
            state = (undecided, more, *map(_what_matters, self._resources, hints))
            if state in dead_ends:
                return False
            self._limit.step()
            zone = highest_bit(undecided)
            for index, resource in enumerate(self._resources):
                narrower = (*hints[:index], hints[index] ^ zone, *hints[index + 1 :])
                if resource.is_met_by(narrower[index]) and search(narrower, undecided ^ zone, more):
                    return True
            dead_ends.add(state)
            return not zone & outside and search(hints, undecided ^ zone, more - 1)

        widest = tuple(each.within for each in self._resources)
        return search(widest, self.within & ~inside, size - inside.bit_count())


def _what_matters(resource: Affinities, affinity: int) -> tuple[int, ...]:
    """Two affinities that agree in this can do without the same further zones."""
    facts = []
    for requirement in resource.requirements:
        facts.append(requirement.supply(affinity))
        facts += [zones & affinity for zones in requirement.attached if zones.bit_count() > 1]
    return tuple(facts)

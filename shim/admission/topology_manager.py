"""The topology manager: merges the providers' hints into one, as in cm/topologymanager/policy.go.

The kubelet tries every permutation of one hint from each resource, and intersects its affinities.
The merged hint is preferred only if the permutation's hints are all preferred and all the same.
"""

from collections.abc import Sequence
from itertools import combinations, product
from math import comb, prod

from shim.admission.bitmask import mask_of, zones_of
from shim.admission.hints import Affinities, Budget, ResourceHints, TopologyHint, narrowest
from shim.admission.intersections import Intersections
from shim.model.kubelet_config import Policy
from shim.model.topology import Distances

_MOST_ZONES_COUNTED = 10


class HintMerger:
    def __init__(
        self, policy: Policy, all_zones: int, budget: Budget, distances: Distances | None = None
    ) -> None:
        """`distances` are given under prefer-closest-numa-nodes."""
        self._policy = policy
        self._all_zones = all_zones
        self._budget = budget
        self._distances = None if policy is Policy.SINGLE_NUMA_NODE else distances

    def merge(self, resources: Sequence[ResourceHints]) -> TopologyHint | None:
        """Policy.Merge. None if the policy rejects the pod."""
        if self._policy is Policy.NONE:
            return TopologyHint(None, preferred=False)
        affinity = self._best_preferred(resources) if resources else self._all_zones
        if affinity == self._all_zones and self._policy is Policy.SINGLE_NUMA_NODE:
            return TopologyHint(None, preferred=True)
        if affinity:
            return TopologyHint(affinity, preferred=True)
        if self._policy is not Policy.BEST_EFFORT:
            return None
        affinity = self._best_non_preferred([each for each in resources if each.alternatives])
        return TopologyHint(affinity or self._all_zones, preferred=False)

    def _best_preferred(self, resources: Sequence[ResourceHints]) -> int | None:
        widest = 1 if self._policy is Policy.SINGLE_NUMA_NODE else self._all_zones.bit_count()
        for size in range(1, widest + 1):
            common = [Affinities(self._all_zones, [])]
            for hints in resources:
                common = [
                    Affinities(one.within & other.within, [*one.requirements, *other.requirements])
                    for one, other in product(common, hints.preferred(size))
                    if one.within & other.within
                ]
            if best := self._best_of(common, size):
                return best
        return None

    def _best_non_preferred(self, resources: Sequence[ResourceHints]) -> int | None:
        """HintMerger.compare: as many zones as the widest resource needs, else fewer, else more."""
        if not resources:
            return None
        needed = max((narrowest(r.alternatives, self._budget) or 0).bit_count() for r in resources)
        if len(resources) == 1:
            return self._best_of(resources[0].alternatives, needed)
        permutations = [*map(Intersections, product(*(each.alternatives for each in resources)))]
        permutations = [each for each in permutations if each.within]
        for size in (*range(needed, 0, -1), *range(needed + 1, self._all_zones.bit_count() + 1)):
            if best := self._best_of(permutations, size):
                return best
        return None

    def _best_of(self, candidates: Sequence[Affinities | Intersections], size: int) -> int | None:
        """CompareNUMAAffinityMasks, among those with this many zones."""
        found = [each.lowest(size, self._budget) for each in candidates]
        possible = [each for each, lowest in zip(candidates, found, strict=True) if lowest]
        if not possible or not self._distances:
            return min(filter(None, found), default=None)
        for affinity in self._closest_first(size, self._distances):
            if any(each.has(affinity, self._budget) for each in possible):
                return affinity
        return None

    def _closest_first(self, size: int, distances: Distances) -> list[int]:
        """NUMAInfo.Closest"""
        zones = zones_of(self._all_zones)
        self._budget.spend(comb(len(zones), size) * size // 8)
        ranked = [
            (sum(distances[one][other] for one, other in product(chosen, chosen)), mask_of(chosen))
            for chosen in combinations(zones, size)
        ]
        return [affinity for _, affinity in sorted(ranked)]


def count_permutations(resources: Sequence[ResourceHints], policy: Policy) -> int:
    """At least how many permutations, or else affinities, the kubelet would go through."""
    if policy is Policy.NONE or not resources:
        return 0
    widths = [each.within.bit_count() for hints in resources for each in hints.alternatives]
    affinities: int = 2 ** max(widths, default=0)
    if policy is Policy.SINGLE_NUMA_NODE:
        return affinities
    counts = (sum(map(_count_hints, hints.alternatives)) or 1 for hints in resources)
    return max(affinities, prod(counts))


def _count_hints(affinities: Affinities) -> int:
    zones = zones_of(affinities.within)
    if len(zones) > _MOST_ZONES_COUNTED:  # Each superset of the narrowest hint is a hint too.
        return 1 << len(zones) - (narrowest([affinities], Budget()) or 0).bit_count()
    subsets = (chosen for size in range(len(zones)) for chosen in combinations(zones, size + 1))
    return sum(affinities.is_met_by(mask_of(chosen)) for chosen in subsets)

"""mergePermutation: the affinities that one hint of each resource can have in common.

Start from each resource's widest hint. A zone stays out of the intersection if some resource can do
without it, so the search hands each such zone to one resource to give up.

Say a pod needs 3 CPUs and 2 GPUs. Zones 0, 1 and 2 have 2, 2 and 2 CPUs free, and 1, 1 and 0 GPUs.
Is {1} an intersection? The GPUs give up zone 2 but cannot spare zone 0, so the CPUs give that up,
and still have 4. It is: the CPUs' hint {1, 2} and the GPUs' hint {0, 1} have only zone 1 in common.
"""

from bisect import bisect_right
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from operator import and_

from shim.admission.bitmask import highest_bit, single_bits
from shim.admission.hints import Affinities, Budget


class Intersections:
    def __init__(self, resources: Sequence[Affinities]) -> None:
        self._resources = resources
        self.within = reduce(and_, (each.within for each in resources))

    def has(self, affinity: int, budget: Budget) -> bool:
        if affinity & ~self.within:
            return False
        return bool(self._find(affinity.bit_count(), affinity, self.within ^ affinity, budget))

    def lowest(self, size: int, budget: Budget) -> int | None:
        """Decide the zones from the highest down, leaving out each that can be left out."""
        inside = outside = 0
        best = self._find(size, inside, outside, budget)
        if not best:
            return None
        for zone in sorted(single_bits(self.within), reverse=True):
            if best & zone:
                best = self._find(size, inside, outside | zone, budget) or best
            if best & zone:
                inside |= zone
            else:
                outside |= zone
        return best

    def _find(self, size: int, inside: int, outside: int, budget: Budget) -> int | None:
        """Any intersection with so many zones, which has those inside and none of those outside."""
        dead_ends: set[tuple[object, ...]] = set()

        def search(hints: tuple[int, ...], undecided: int, kept: int) -> int | None:
            more = size - kept.bit_count()
            if not 0 <= more <= (undecided & ~outside).bit_count():
                return None
            if more == undecided.bit_count():
                return kept | undecided
            budget.spend(len(hints))
            pairs = list(zip(self._resources, hints, strict=True))
            state = (undecided, more, *(_what_matters(*pair) for pair in pairs))
            spare = sum(_most_to_give_up(*pair, undecided) for pair in pairs)
            if state in dead_ends or spare < undecided.bit_count() - more:
                return None
            dead_ends.add(state)
            zone = highest_bit(undecided & outside or undecided)
            for index in _givers(pairs, zone):
                narrower = (*hints[:index], hints[index] ^ zone, *hints[index + 1 :])
                if found := search(narrower, undecided ^ zone, kept):
                    return found
            return None if zone & outside else search(hints, undecided ^ zone, kept | zone)

        return search(tuple(each.within for each in self._resources), self.within & ~inside, inside)


def _givers(hints: list[tuple[Affinities, int]], zone: int) -> list[int]:
    """The resources that can do without the zone, by the share of their surplus that it is."""
    costs = {}
    for index, (resource, affinity) in enumerate(hints):
        if resource.is_met_by(affinity ^ zone):
            costs[index] = max(
                (each.supply(affinity) - each.supply(affinity ^ zone))
                / (each.supply(affinity) - each.amount + 1)
                for each in resource.requirements
            )
    return sorted(costs, key=costs.__getitem__)


def _most_to_give_up(resource: Affinities, affinity: int, candidates: int) -> int:
    """An upper bound on how many of these zones the affinity can do without."""
    most = candidates.bit_count()
    for each in resource.requirements:
        losses = sorted(each.attached.get(zone, 0) for zone in single_bits(candidates))
        most = min(
            most, bisect_right(list(accumulate(losses)), each.supply(affinity) - each.amount)
        )
    return most


def _what_matters(resource: Affinities, affinity: int) -> tuple[int, ...]:
    """A key for an affinity. Two with the same key can do without the same further zones."""
    facts = []
    for requirement in resource.requirements:
        facts.append(requirement.supply(affinity))
        facts += [zones & affinity for zones in requirement.attached if zones.bit_count() > 1]
    return tuple(facts)

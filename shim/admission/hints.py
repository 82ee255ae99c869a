"""Topology hints, given by the requirements that they meet.

The kubelet lists each resource's hints, one for every affinity that has enough. With 34 zones that
list has billions of items. So here a provider says what an affinity has to have, and a search finds
the one that the kubelet would settle on.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from shim.admission.bitmask import highest_bit, single_bits


class SearchLimitError(Exception):
    def __init__(self) -> None:
        super().__init__("there are too many ways to spread the pod over this node's zones to try")


class Budget:
    """Bounds a search by its steps, so that the same question always gets the same answer."""

    def __init__(self, steps: int = 20_000) -> None:
        self.left = steps

    def spend(self, steps: int = 1) -> None:
        self.left -= steps
        if self.left < 0:
            raise SearchLimitError


class TopologyHint(NamedTuple):
    affinity: int | None  # None for any zones.
    preferred: bool


class Requirement(NamedTuple):
    """An affinity needs `amount` of a resource, and has what is attached to any of its zones."""

    amount: int
    attached: Mapping[int, int]  # How much is attached to each set of zones.

    def supply(self, affinity: int) -> int:
        return sum([size for zones, size in self.attached.items() if zones & affinity])

    def could_be_met(self, affinity: int, candidates: int, more: int) -> bool:
        """Whether `more` zones among the candidates might add what the affinity lacks."""
        gains: dict[int, int] = {}
        for zones, size in self.attached.items():
            if not zones & affinity:
                for zone in single_bits(zones & candidates):
                    gains[zone] = gains.get(zone, 0) + size
        best_gain = sum(sorted(gains.values(), reverse=True)[:more])
        return self.supply(affinity) + best_gain >= self.amount


def must_include(zones: int) -> list[Requirement]:
    return [Requirement(1, {zone: 1}) for zone in single_bits(zones)]


class Affinities(NamedTuple):
    """All sets of zones among `within` that meet the requirements. Adding a zone never hurts."""

    within: int
    requirements: Sequence[Requirement]

    def is_met_by(self, affinity: int) -> bool:
        for each in self.requirements:
            if each.supply(affinity) < each.amount:
                return False
        return bool(affinity)

    @property
    def exist(self) -> bool:
        return self.is_met_by(self.within)

    def has(self, affinity: int, budget: Budget) -> bool:
        budget.spend()
        return not affinity & ~self.within and self.is_met_by(affinity)

    def lowest(self, size: int, budget: Budget) -> int | None:
        """Of two affinities with as many zones, the kubelet takes the lower number."""

        def complete(affinity: int, candidates: int, more: int) -> int | None:
            budget.spend()
            if more > candidates.bit_count():
                return None
            if not all(each.could_be_met(affinity, candidates, more) for each in self.requirements):
                return None
            if not more:
                return affinity
            highest = highest_bit(candidates)
            rest = candidates ^ highest
            return complete(affinity, rest, more) or complete(affinity | highest, rest, more - 1)

        if size == 1:  # The usual case needs no search.
            return next((zone for zone in single_bits(self.within) if self.has(zone, budget)), None)
        return complete(0, self.within, size)


def narrowest(alternatives: Iterable[Affinities], budget: Budget) -> int | None:
    """topologymanager.narrowestHint"""
    alternatives = [each for each in alternatives if each.exist]
    widest = max((each.within.bit_count() for each in alternatives), default=0)
    for size in range(1, widest + 1):
        found = [each.lowest(size, budget) for each in alternatives]
        if any(found):
            return min(filter(None, found))
    return None


def min_affinity_size(when_empty: Affinities, budget: Budget) -> int:
    return (narrowest([when_empty], budget) or when_empty.within).bit_count()


class ResourceHints(NamedTuple):
    """All hints for one resource. Those with `min_affinity_size` zones are preferred."""

    alternatives: Sequence[Affinities]
    min_affinity_size: int
    also_preferred: Sequence[int] = ()  # A hint within one of these zone sets is preferred too.

    def preferred(self, size: int) -> list[Affinities]:
        if size == self.min_affinity_size:
            return list(self.alternatives)
        pairs = product(self.alternatives, self.also_preferred)
        return [each._replace(within=each.within & zones) for each, zones in pairs]

"""Topology hints, given by the requirements that they meet.

The kubelet lists each resource's hints, one for every affinity that has enough. With 34 zones that
list has billions of items. So here a provider says what an affinity has to have, and a search finds
the one that the kubelet would settle on.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from shim.core.admission.bitmask import highest_bit, single_bits

_MAX_STEPS = 20_000


class SearchLimitError(Exception):
    def __init__(self) -> None:
        super().__init__("there are too many ways to spread the pod over this node's zones to try")


class StepLimit:
    def __init__(self) -> None:
        self._left = _MAX_STEPS

    def step(self) -> None:
        if not self._left:
            raise SearchLimitError
        self._left -= 1


class TopologyHint(NamedTuple):
    affinity: int | None  # None for any zones.
    preferred: bool


class Requirement(NamedTuple):
    """An affinity needs `amount` of a resource. It has what is attached to any of its zones."""

    amount: int
    attached: Mapping[int, int]  # How much is attached to each set of zones.

    def supply(self, affinity: int) -> int:
        return sum([size for zones, size in self.attached.items() if zones & affinity])

    def could_be_met(self, affinity: int, candidates: int, more: int) -> bool:
        """Whether `more` zones among the candidates might add what the affinity lacks."""
        gains = Counter[int]()
        for zones, size in self.attached.items():
            if not zones & affinity:
                for zone in single_bits(zones & candidates):
                    gains[zone] += size
        best_gain = sum(sorted(gains.values(), reverse=True)[:more])
        return self.supply(affinity) + best_gain >= self.amount


def must_include(zones: int) -> list[Requirement]:
    return [Requirement(1, {zone: 1}) for zone in single_bits(zones)]


class Affinities(NamedTuple):
    """All sets of zones among `within` that meet the requirements. A wider one does so too."""

    within: int
    requirements: Sequence[Requirement]

    def is_met_by(self, affinity: int) -> bool:
        return bool(affinity) and all(
            each.supply(affinity) >= each.amount for each in self.requirements
        )

    @property
    def exist(self) -> bool:
        return self.is_met_by(self.within)

    def lowest(self, size: int) -> int | None:
        """Of two affinities with as many zones, the kubelet takes the lower number."""
        limit = StepLimit()

        def complete(affinity: int, candidates: int, more: int) -> int | None:
            limit.step()
            if more > candidates.bit_count():
                return None
            if not all(each.could_be_met(affinity, candidates, more) for each in self.requirements):
                return None
            if not more:
                return affinity
            highest = highest_bit(candidates)
            rest = candidates ^ highest
            return complete(affinity, rest, more) or complete(affinity | highest, rest, more - 1)

        return complete(0, self.within, size)


def lowest_of(alternatives: Iterable[Affinities], size: int) -> int | None:
    return min(filter(None, (each.lowest(size) for each in alternatives)), default=None)


def narrowest(alternatives: Iterable[Affinities]) -> int | None:
    """topologymanager.narrowestHint"""
    alternatives = [each for each in alternatives if each.exist]
    widest = max((each.within.bit_count() for each in alternatives), default=0)
    for size in range(1, widest + 1):
        if affinity := lowest_of(alternatives, size):
            return affinity
    return None


class ResourceHints(NamedTuple):
    """All hints for one resource. Those with `min_affinity_size` zones are preferred."""

    alternatives: Sequence[Affinities]
    min_affinity_size: int

    @classmethod
    def of(cls, alternatives: Iterable[Affinities], *, when_empty: Affinities) -> "ResourceHints":
        least = narrowest([when_empty]) or when_empty.within
        return cls([each for each in alternatives if each.exist], least.bit_count())

"""The topology manager's choice of zones.

The kubelet has each resource list every set of zones that could serve it, its hints, and tries
every combination. With 34 zones that never ends, so here a resource gives the conditions that its
hints meet, and a search finds the one that the kubelet would settle on. A set of zones is a bit
mask. Of two masks with as many zones, the kubelet takes the lower number.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from shim.core.admission.bitmask import zones_of

MAX_STEPS = 20_000


class SearchLimitError(Exception):
    def __init__(self) -> None:
        super().__init__("there are too many ways to spread the pod over this node's zones to try")


class Demand(NamedTuple):
    """A mask has to reach `amount`. It has each unit that is attached to any of its zones."""

    amount: int
    units: Mapping[int, int]

    def supply(self, mask: int) -> int:
        return sum([size for attached, size in self.units.items() if attached & mask])

    def could_be_met(self, mask: int, candidates: int, more: int) -> bool:
        """Whether `more` zones among the candidates might add what is missing."""
        gains: dict[int, int] = {}
        for attached, size in self.units.items():
            reach = 0 if attached & mask else attached & candidates
            while reach:
                gains[reach & -reach] = gains.get(reach & -reach, 0) + size
                reach &= reach - 1
        return self.supply(mask) + sum(sorted(gains.values(), reverse=True)[:more]) >= self.amount


def including(mask: int) -> list[Demand]:
    return [Demand(1, {1 << zone: 1}) for zone in zones_of(mask)]


class Family(NamedTuple):
    """The masks within `zones` that meet all demands. Adding a zone to one gives another."""

    zones: int
    demands: Sequence[Demand]

    def has(self, mask: int) -> bool:
        return bool(mask) and all(each.supply(mask) >= each.amount for each in self.demands)


class Hints(NamedTuple):
    """One resource's hints. Those with `preferred_size` zones are preferred."""

    families: Sequence[Family]
    preferred_size: int

    @classmethod
    def of(cls, families: Iterable[Family], *, when_empty: Family) -> "Hints":
        """The fewest zones that would do on an empty node are the preferred number."""
        size = (narrowest([when_empty]) or when_empty.zones).bit_count()
        return cls([family for family in families if family.has(family.zones)], size)


class Hint(NamedTuple):
    mask: int | None  # None for any zones.
    preferred: bool


def narrowest(families: Sequence[Family]) -> int | None:
    families = [family for family in families if family.has(family.zones)]
    for size in range(1, max((family.zones.bit_count() for family in families), default=0) + 1):
        if masks := [mask for family in families if (mask := lowest_of(family, size))]:
            return min(masks)
    return None


def lowest_of(family: Family, size: int) -> int | None:
    steps = iter(range(MAX_STEPS))

    def complete(mask: int, candidates: int, more: int) -> int | None:
        if next(steps, None) is None:
            raise SearchLimitError
        if more > candidates.bit_count():
            return None
        if not all(demand.could_be_met(mask, candidates, more) for demand in family.demands):
            return None
        if not more:
            return mask
        highest = 1 << candidates.bit_length() - 1
        rest = candidates ^ highest
        return complete(mask, rest, more) or complete(mask | highest, rest, more - 1)

    return complete(0, family.zones, size)

"""The topology manager's choice of zones."""

from collections.abc import Sequence
from itertools import product

from shim.core.admission.bitmask import zones_of
from shim.core.admission.config import Policy
from shim.core.admission.hints import (
    MAX_STEPS,
    Family,
    Hint,
    Hints,
    SearchLimitError,
    lowest_of,
    narrowest,
)


def merge(providers: Sequence[Hints], policy: Policy, all_zones: int) -> Hint | None:
    """The hint that the containers are given, or None if the policy rejects the pod."""
    if policy is Policy.NONE:
        return Hint(None, preferred=False)
    single = policy is Policy.SINGLE_NUMA_NODE
    sizes = {hints.preferred_size for hints in providers}
    mask = None if providers else all_zones
    if len(sizes) == 1 and (not single or sizes == {1}):
        mask = _lowest_common(providers, sizes.pop())
    if mask:
        return Hint(None if single and mask == all_zones else mask, preferred=True)
    if policy is not Policy.BEST_EFFORT:
        return None
    return Hint(_best_overlap([h for h in providers if h.families]) or all_zones, preferred=False)


def _lowest_common(providers: Sequence[Hints], size: int) -> int | None:
    """Only a mask that every resource prefers is preferred."""
    common = [Family(-1, [])]
    for hints in providers:
        common = [
            Family(one.zones & other.zones, [*one.demands, *other.demands])
            for one, other in product(common, hints.families)
            if one.zones & other.zones
        ]
    return min((mask for family in common if (mask := lowest_of(family, size))), default=None)


def _best_overlap(providers: Sequence[Hints]) -> int | None:
    """With no preferred mask, the kubelet takes what one hint of each resource have in common.

    It wants as many zones as the widest resource needs, else the most below that, else the fewest.
    """
    if len(providers) < 2:
        return narrowest(providers[0].families) if providers else None
    wanted = max((narrowest(hints.families) or 0).bit_count() for hints in providers)
    choices = [_Overlap(families) for families in product(*(h.families for h in providers))]
    widest = max(choice.common.bit_count() for choice in choices)
    for size in (*range(wanted, 0, -1), *range(wanted + 1, widest + 1)):
        if masks := [mask for choice in choices if (mask := choice.lowest(size))]:
            return min(masks)
    return None


class _Overlap:
    """The masks that are the intersection of one hint from each family."""

    def __init__(self, families: Sequence[Family]) -> None:
        self._families = families
        self._steps = iter(range(MAX_STEPS))
        self.common = families[0].zones
        for family in families:
            self.common &= family.zones

    def lowest(self, size: int) -> int | None:
        """Decide the zones from the highest down, leaving out each that can be left out."""
        inside = outside = 0
        if not self._exists(size, inside, outside):
            return None
        for zone in reversed(zones_of(self.common)):
            if self._exists(size, inside, outside | 1 << zone):
                outside |= 1 << zone
            else:
                inside |= 1 << zone
        return inside

    def _exists(self, size: int, inside: int, outside: int) -> bool:
        """Each zone outside the intersection has to be one that some family can do without."""
        failed: set[tuple[object, ...]] = set()

        def search(masks: tuple[int, ...], open_zones: int, more: int) -> bool:
            if not 0 <= more <= (open_zones & ~outside).bit_count():
                return False
            if not open_zones:
                return True
            state = (open_zones, more, *map(_what_matters, self._families, masks))
            if state in failed:
                return False
            if next(self._steps, None) is None:
                raise SearchLimitError
            zone = 1 << open_zones.bit_length() - 1
            for index, family in enumerate(self._families):
                without = (*masks[:index], masks[index] ^ zone, *masks[index + 1 :])
                if family.has(without[index]) and search(without, open_zones ^ zone, more):
                    return True
            failed.add(state)
            return not zone & outside and search(masks, open_zones ^ zone, more - 1)

        everything = tuple(family.zones for family in self._families)
        return search(everything, self.common & ~inside, size - inside.bit_count())


def _what_matters(family: Family, mask: int) -> tuple[int, ...]:
    """Two masks that agree in this can do without the same further zones."""
    shared = [a & mask for demand in family.demands for a in demand.units if a.bit_count() > 1]
    return (*(demand.supply(mask) for demand in family.demands), *shared)

"""A set of zones as the kubelet holds it: bit N stands for zone N."""

from collections.abc import Iterable, Iterator

from shim.model.holdings import Zones


def mask_of(zones: Iterable[int]) -> int:
    return sum({1 << zone for zone in zones if zone >= 0})


def zones_of(mask: int) -> Zones:
    return tuple(zone for zone in range(mask.bit_length()) if mask >> zone & 1)


def single_bits(mask: int) -> Iterator[int]:
    """Each zone as a mask of its own, the lowest first."""
    while mask:
        yield mask & -mask
        mask &= mask - 1


def highest_bit(mask: int) -> int:
    return 1 << (mask.bit_length() - 1)

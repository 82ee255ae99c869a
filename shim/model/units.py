"""The kernel's CPU lists, and amounts and names as people read them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import groupby

from shim.base import limits
from shim.base.errors import FormatError

_RANGE = re.compile(r"([0-9]{1,20})(?:-([0-9]{1,20}))?")
_BINARY = {"Pi": 2**50, "Ti": 2**40, "Gi": 2**30, "Mi": 2**20, "Ki": 2**10}


def parse_cpus(text: str) -> tuple[int, ...]:
    """Read a list such as "1,4-5"."""
    cpus: set[int] = set()
    named = 0
    for part in text.strip().split(",") if text.strip() else ():
        match = _RANGE.fullmatch(part.strip())
        if not match or (first := int(match[1])) > (last := int(match[2] or first)):
            cause = f"{part[:40]!r} is not a CPU or a range of CPUs"
            raise FormatError(cause, fix="write a list such as 0,4-5")
        named += last - first + 1
        if last >= limits.CPUS or named > limits.CPUS:
            raise FormatError(f"{part!r} is past the limit of {limits.CPUS} CPUs")
        cpus.update(range(first, last + 1))
    return tuple(sorted(cpus))


def format_cpus(cpus: Iterable[int]) -> str:
    runs = groupby(enumerate(sorted(set(cpus))), key=lambda pair: pair[1] - pair[0])
    ranges = ([cpu for _, cpu in run] for _, run in runs)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in ranges)


def format_bytes(size: int) -> str:
    """Use the largest unit that is exact or leaves three digits."""
    for suffix, scale in _BINARY.items():
        if size >= scale and (size % scale == 0 or size >= 100 * scale):
            return f"{round(size / scale)}{suffix}"
    return str(size)


def is_memory(resource: str) -> bool:
    return resource == "memory" or resource.startswith("hugepages-")


def is_bytes(resource: str) -> bool:
    return is_memory(resource) or resource == "ephemeral-storage"


def is_extended(resource: str) -> bool:
    """A device plugin's resource, or any other that Kubernetes itself does not define."""
    return "/" in resource and "kubernetes.io/" not in resource


def format_amount(resource: str, amount: int) -> str:
    return format_bytes(amount) if is_bytes(resource) else str(amount)


def format_exactly(resource: str, amount: int) -> str:
    """An amount without rounding, as advice needs it."""
    if not is_bytes(resource):
        return str(amount)
    units = (f"{amount // scale}{unit}" for unit, scale in _BINARY.items() if not amount % scale)
    return next(units, str(amount)) if amount else "0"


def format_apart(resource: str, *amounts: int) -> list[str]:
    """Format amounts so that different ones read differently, in smaller units if need be. The
    first is the request, which is never rounded to a whole number of Gi."""
    texts = [format_amount(resource, amount) for amount in amounts]
    for suffix, scale in (("Mi", 2**20), ("Ki", 2**10), ("", 1)):
        is_rounded = texts[0].endswith("Gi") and amounts[0] % 2**30
        if is_rounded or len(set(texts)) < len(set(amounts)):
            texts = [f"{round(amount / scale)}{suffix}" for amount in amounts]
    return texts


def format_requests(requests: Mapping[str, Decimal]) -> str:
    amounts = (
        f"{name} {format_bytes(int(amount)) if is_bytes(name) else f'{amount.normalize():f}'}"
        for name, amount in requests.items()
    )
    return ", ".join(amounts) or "nothing"


def format_zones(zones: Iterable[int]) -> str:
    found = set(zones)
    if not found:
        return "no zone"
    return f"{'zones' if len(found) > 1 else 'zone'} {format_cpus(found)}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def first_few(names: Sequence[object], most: int = 1) -> str:
    shown = ", ".join(map(str, names[:most]))
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown

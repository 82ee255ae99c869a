"""The kernel's CPU lists and Kubernetes' quantities, to and from text."""

import re
from collections.abc import Iterable
from decimal import Decimal
from itertools import groupby

from shim.core.documents import ShapeError

MAX_CPUS = 8192  # The most that a Linux kernel can be built for.

_RANGE = re.compile(r"([0-9]{1,20})(?:-([0-9]{1,20}))?")
_QUANTITY = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,9})?)([KMGTPE]i|[kMGTPE]|)")
_BINARY = {"Pi": 2**50, "Ti": 2**40, "Gi": 2**30, "Mi": 2**20, "Ki": 2**10}
_SCALES = {"Ei": 2**60, **_BINARY, "": 1} | {s: 1000**n for n, s in enumerate("kMGTPE", 1)}


def parse_cpus(text: str) -> tuple[int, ...]:
    """Read a list such as "1,4-5"."""
    cpus: set[int] = set()
    named = 0
    for part in text.strip().split(",") if text.strip() else ():
        match = _RANGE.fullmatch(part.strip())
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise ShapeError(f"{part[:40]!r} is not a CPU or a range of CPUs")
        first, last = int(match[1]), int(match[2] or match[1])
        named += last - first + 1
        if last >= MAX_CPUS or named > MAX_CPUS:
            raise ShapeError(f"{part!r} is past the limit of {MAX_CPUS} CPUs")
        cpus.update(range(first, last + 1))
    return tuple(sorted(cpus))


def format_cpus(cpus: Iterable[int]) -> str:
    runs = groupby(enumerate(sorted(set(cpus))), key=lambda pair: pair[1] - pair[0])
    ranges = ([cpu for _, cpu in run] for _, run in runs)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in ranges)


def parse_bytes(text: str) -> int:
    match = _QUANTITY.fullmatch(text.strip())
    if not match:
        raise ShapeError(f"{text[:40]!r} is not an amount of memory")
    return int(Decimal(match[1]) * _SCALES[match[2]])


def format_bytes(size: int) -> str:
    """Use the largest unit that is exact or leaves three digits."""
    for suffix, scale in _BINARY.items():
        if size >= scale and (size % scale == 0 or size >= 100 * scale):
            return f"{round(size / scale)}{suffix}"
    return str(size)


def is_memory(resource: str) -> bool:
    return resource == "memory" or resource.startswith("hugepages-")


def format_amount(resource: str, amount: int) -> str:
    return format_bytes(amount) if is_memory(resource) else str(amount)

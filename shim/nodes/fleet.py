"""What was found on many nodes."""

from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Fleet(Generic[T]):
    """By node. Only a conclusion is kept of each, so memory does not grow with their snapshots."""

    done: dict[str, T]
    failed: dict[str, str]  # Why it was not read.

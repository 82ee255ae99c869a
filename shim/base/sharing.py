"""Lets equal values be one object, where a cluster would otherwise have them by the million."""

from collections.abc import Hashable
from functools import lru_cache
from hashlib import blake2b
from typing import TypeVar, cast

T = TypeVar("T", bound=Hashable)
V = TypeVar("V")


class Memo(dict[T, V]):
    """Results that can be worked out again. The memo starts afresh when it is full."""

    __slots__ = ("_limit",)

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def __setitem__(self, key: T, value: V) -> None:
        if len(self) >= self._limit:
            self.clear()
        super().__setitem__(key, value)


def shared(value: T) -> T:
    return cast(T, _first_seen(value))


def digest(value: object) -> bytes:
    """A short key for a large value whose repr tells all of it."""
    return blake2b(repr(value).encode(), digest_size=16).digest()


@lru_cache(maxsize=4096, typed=True)
def _first_seen(value: Hashable) -> Hashable:
    return value

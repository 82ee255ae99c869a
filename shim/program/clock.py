"""Lets pure code stop after a time, without a clock of its own."""

from collections.abc import Callable
from time import monotonic


def time_for(seconds: float) -> Callable[[], bool]:
    """A check that is true for that long from now."""
    deadline = monotonic() + seconds
    return lambda: monotonic() < deadline

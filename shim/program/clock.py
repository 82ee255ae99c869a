"""Limits on time, by the monotonic clock. Pure code gets its limits from here."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic


def time_for(seconds: float) -> Callable[[], bool]:
    """A check that is true for that long from now."""
    deadline = monotonic() + seconds
    return lambda: monotonic() < deadline


async def is_set_by(deadline: float | None, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            return await event.wait()
    return False

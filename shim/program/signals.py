"""Turns SIGTERM and SIGINT into a request to stop."""

import asyncio
import signal
from collections.abc import Awaitable, Callable


async def until_stopped(work: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await work(stop)

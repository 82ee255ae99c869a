"""The tasks that a program cannot do without. If one ends, so does the program."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import AsyncExitStack

from shim.base.errors import FaultError

log = logging.getLogger(__name__)


class Tasks:
    def __init__(self, stack: AsyncExitStack) -> None:
        self._stack = stack
        self._names: dict[asyncio.Task[object], str] = {}

    def start(self, name: str, work: Coroutine[None, None, object]) -> None:
        """The task is cancelled when the stack comes to it."""
        task = asyncio.create_task(work)
        self._names[task] = name
        self._stack.push_async_callback(_cancel, task)

    async def until(self, stop: asyncio.Event) -> None:
        self.start("the wait for a signal", stop.wait())
        done, _ = await asyncio.wait(self._names, return_when=asyncio.FIRST_COMPLETED)
        if not stop.is_set():
            task = done.pop()
            error = None if task.cancelled() else task.exception()
            if isinstance(error, FaultError):
                raise error
            log.error("%s died", self._names[task], exc_info=error)
            raise FaultError(f"{self._names[task]} died; restart the shim, and report its log")


async def _cancel(task: asyncio.Task[object]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)

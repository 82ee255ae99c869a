"""The real command, which on SIGUSR1 prints its number of tasks and the CPU time of each step."""

import asyncio
import inspect
import json
import signal
from collections import Counter
from contextlib import contextmanager
from time import thread_time

from shim.cli.main import main
from shim.core import hidden, reply, terminated
from shim.server import confirmations, view
from shim.sources import statedir

STEPS = {
    "the whole correction": (view.View, "_correct"),
    "  split the reply into entries": (reply.ReplyReader, "read"),
    "  look at the checkpoints": (statedir.StateDirectory, "read"),
    "  find the suspects": (terminated, "suspects"),
    "  check their confirmations": (confirmations.Confirmations, "judge"),
    "  add hidden holdings": (hidden, "complete"),
    "  encode": (reply.Reply, "encode"),
}
spent = Counter(dict.fromkeys(STEPS, 0.0))


def timed(step, function):
    """On a steady node no step waits, so none is charged for other tasks."""

    @contextmanager
    def stopwatch():
        started = thread_time()
        yield
        spent[step] += thread_time() - started

    async def coroutine(*arguments, **options):
        with stopwatch():
            return await function(*arguments, **options)

    return coroutine if inspect.iscoroutinefunction(function) else stopwatch()(function)


def report(*_):
    print(json.dumps({"tasks": len(asyncio.all_tasks()), "seconds": spent}), flush=True)


for step, (owner, name) in STEPS.items():
    setattr(owner, name, timed(step, getattr(owner, name)))
signal.signal(signal.SIGUSR1, report)
raise SystemExit(main())

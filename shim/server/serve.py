"""`serve`: checks the settings, and runs the server until it is told to stop."""

import argparse
import asyncio
import gc

from shim.base.timing import Timing
from shim.program import flags, guards, logs, signals
from shim.server.process import serve

EXAMPLES = ("--node-name NODE --kubeconfig FILE",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add(parser, "settings", flags.SERVING)
    flags.add(parser, "connecting to the cluster", flags.CONNECTING)


def run(arguments: argparse.Namespace) -> int:
    settings = flags.resolve(vars(arguments))
    settings.need_node_name()
    guards.check(settings)
    logs.configure(settings.log_level, settings.log_format)
    gc.freeze()  # Spares every later collection a walk over all that is imported.
    asyncio.run(signals.until_stopped(lambda stop: serve(settings, stop, Timing())))
    return 0

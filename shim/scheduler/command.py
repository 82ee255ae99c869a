"""`extender`: runs beside a stock kube-scheduler, until it is told to stop."""

import argparse
import asyncio
import gc

from shim.base.timing import Timing
from shim.program import flags, logs, signals
from shim.scheduler import process

EXAMPLES = ("--daemonset podresources-shim/podresources-shim --kubeconfig FILE",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add(parser, "settings", flags.EXTENDER)
    flags.add(parser, "connecting to the cluster", flags.CONNECTING)


def run(arguments: argparse.Namespace) -> int:
    settings = flags.resolve(vars(arguments))
    logs.configure(settings.log_level, settings.log_format)
    gc.freeze()  # Spares every later collection a walk over all that is imported.
    # A full collection walks over every node's pods, which takes over a second on 5,000 nodes.
    gc.set_threshold(10_000, 10, 1000)
    asyncio.run(signals.until_stopped(lambda stop: process.run(settings, stop, Timing())))
    return 0

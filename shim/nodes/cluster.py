"""Runs an inspection on nodes of the cluster, from wherever the caller's kubeconfig works."""

import argparse
import asyncio
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from shim.base.errors import MissingInputError, UsageError
from shim.cli import flags
from shim.cli import where as inputs
from shim.core.analysis.inspection import Inspection
from shim.core.model.units import count
from shim.formats.snapshot import DamagedError, Files
from shim.sources import shim_pods as cluster
from shim.sources.apiserver import ApiError, Connection
from shim.sources.credentials import Credentials
from shim.sources.shim_pods import NodeError, Target

MAX_PARALLEL = 16
T = TypeVar("T")


@dataclass
class Results(Generic[T]):
    """By node. Only what `examine` returned is kept of each, so memory does not grow with them."""

    done: dict[str, T] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    @property
    def total(self) -> str:
        return count(len(self.done) + len(self.failed), "node")


def fetch_one(arguments: argparse.Namespace) -> Files:
    async def fetch() -> Files:
        async with connect(arguments) as api:
            target = await cluster.find_node(api, arguments.node)
            if not target.pod:
                raise NodeError(
                    "no pod of the shim is on a node of that name; see 'kubectl get nodes'"
                )
            return await cluster.fetch_snapshot(api, target, timeout=arguments.timeout)

    try:
        return asyncio.run(fetch())
    except (ApiError, NodeError) as error:
        raise UsageError(f"cannot read node {arguments.node}: {error}") from None


def examine_all(arguments: argparse.Namespace, examine: Callable[[Inspection], T]) -> Results[T]:
    try:
        return asyncio.run(_examine_all(arguments, examine))
    except ApiError as error:
        raise UsageError(f"cannot find the nodes and their shims: {error}") from None


def connect(arguments: argparse.Namespace) -> Connection:
    return Connection(Credentials.of(flags.resolve(vars(arguments))))


async def _examine_all(
    arguments: argparse.Namespace, examine: Callable[[Inspection], T]
) -> Results[T]:
    results = Results[T]()

    async def visit(api: Connection, target: Target) -> None:
        try:
            files = await cluster.fetch_snapshot(api, target, timeout=arguments.timeout)
            results.done[target.node] = examine(inputs.inspect(files, arguments, asked=target.node))
        except (NodeError, DamagedError, MissingInputError, UsageError) as error:
            results.failed[target.node] = str(error)

    async with connect(arguments) as api:
        targets = await cluster.find_nodes(api, arguments.selector)
        if not targets:
            raise UsageError("no node matches; see 'kubectl get nodes --show-labels'")
        waiting = iter(targets)
        with _progress_bar() as progress:
            task = progress.add_task("Reading nodes", total=len(targets))

            async def work() -> None:
                for target in waiting:
                    await visit(api, target)
                    progress.advance(task)

            await asyncio.gather(*(work() for _ in range(MAX_PARALLEL)))
    return Results(dict(sorted(results.done.items())), dict(sorted(results.failed.items())))


def _progress_bar() -> Progress:
    return Progress(
        *Progress.get_default_columns()[:2],
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        disable=not (sys.stderr and sys.stderr.isatty()),
    )

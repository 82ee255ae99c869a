"""Gives the inspecting commands their node: a snapshot, one in the cluster, or this one."""

import argparse
import asyncio
import logging
import sys
from pathlib import Path

from shim.base.errors import UsageError
from shim.base.settings import Settings
from shim.cli import flags
from shim.core.analysis.inspection import Inspection
from shim.core.corrections.decision import Options
from shim.core.model.snapshot import LIST
from shim.formats import snapshot
from shim.formats.snapshot import DamagedError, Files
from shim.sources import archive

# Reading a snapshot should not wait for grpc or the API client, so those are imported when used.


def is_many(arguments: argparse.Namespace) -> bool:
    return bool(arguments.all_nodes or arguments.selector is not None)


def inspect(files: Files, arguments: argparse.Namespace, *, asked: str | None) -> Inspection:
    """`asked` is the node that was asked for them. Settings left open are as its shim has them."""
    found = snapshot.parse(files)
    if asked is not None and found.name != asked:
        raise UsageError(
            f"the shim on {asked} sent a snapshot of {found.name or 'no named node'}; correct its"
            " --node-name"
        )
    settings = flags.resolve(vars(arguments), defaults=found.settings)
    return Inspection(
        found, Options.named(settings.terminated, settings.match_scheduler, split_memory=True)
    )


def read_files(
    arguments: argparse.Namespace, *, check_setup: bool = False
) -> tuple[Files, Inspection]:
    logging.basicConfig(handlers=[logging.NullHandler()])  # Failures are part of the result.
    name = arguments.source if arguments.node is None else f"of {arguments.node}"
    try:
        if arguments.node is not None:
            from shim.nodes import cluster as remote

            files = remote.fetch_one(arguments)
        elif arguments.source is not None:
            files = _read_snapshot(arguments.source)
        else:
            settings = flags.resolve(vars(arguments))
            files = asyncio.run(read_live(settings, check_setup=check_setup))
        # First, since a newer format may have other files.
        node = inspect(files, arguments, asked=arguments.node)
    except DamagedError as error:
        raise UsageError(f"cannot read the snapshot {name or 'of this node'}: {error}") from None
    if arguments.source is not None and not files.keys() - {snapshot.MANIFEST}:
        raise UsageError(f"{name} holds no snapshot; name a directory or tar file with {LIST}")
    return files, node


def read_node(arguments: argparse.Namespace) -> Inspection:
    return read_files(arguments)[1]


async def read_live(settings: Settings, *, check_setup: bool = False) -> Files:
    from shim.base import guards
    from shim.nodes.local import collect
    from shim.sources.credentials import Credentials

    guards.check_directories(settings)
    if settings.kubeconfig or settings.context:  # What was asked for by name has to work.
        await (await Credentials.of(settings).connect()).close()
    return await collect(settings, check_setup=check_setup)


def _read_snapshot(source: str) -> Files:
    try:
        if source == "-":
            if not sys.stdin or sys.stdin.isatty():
                raise UsageError("--from - reads a tar stream; pipe one in")
            with open(sys.stdin.fileno(), "rb", closefd=False) as stream:
                return archive.read_tar(stream)
        if source and Path(source).is_dir():
            return archive.read_directory(Path(source))
        with Path(source).open("rb") as stream:
            return archive.read_tar(stream)
    except OSError as error:
        raise UsageError(
            f"cannot read {error.filename or source}: {error.strerror}; --from takes a snapshot's"
            " directory or tar file"
        ) from None

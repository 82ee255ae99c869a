"""Gives the inspecting commands their node: a snapshot, or the one that they run on."""

import argparse
import asyncio
import logging
import sys
from pathlib import Path

from shim.cli import guards
from shim.cli.settings import Settings, resolve
from shim.core import snapshot
from shim.core.node import LIST, Node
from shim.core.snapshot import DamagedError, Files
from shim.errors import UsageError
from shim.sources import archive


def read_files(arguments: argparse.Namespace, *, check_setup: bool = False) -> tuple[Files, Node]:
    if arguments.source is None:
        logging.basicConfig(handlers=[logging.NullHandler()])  # Failures are part of the result.
        files = asyncio.run(read_live(resolve(vars(arguments)), check_setup=check_setup))
        return files, snapshot.parse(files)
    try:
        files = _read_snapshot(arguments.source)
        node = snapshot.parse(files)  # First, since a newer format may have other files.
        if not files.keys() - {snapshot.MANIFEST}:
            raise UsageError(
                f"{arguments.source} holds no snapshot; name a directory or tar file with {LIST}"
            )
        return files, node
    except DamagedError as error:
        raise UsageError(f"cannot read the snapshot {arguments.source}: {error}") from None
    except OSError as error:
        raise UsageError(
            f"cannot read {error.filename or arguments.source}: {error.strerror}; --from takes a"
            " snapshot's directory or tar file"
        ) from None


def read_node(arguments: argparse.Namespace) -> Node:
    """A node with at least the kubelet's List."""
    _, node = read_files(arguments)
    if node.reply is None:
        raise UsageError(f"nothing to show: {node.why_missing(LIST)}")
    return node


async def read_live(settings: Settings, *, check_setup: bool = False) -> Files:
    # Reading a snapshot should not wait for these imports.
    from shim.sources.credentials import Credentials
    from shim.sources.survey import Places, survey

    guards.check_kubelet_dir(settings)
    credentials = Credentials(settings.kubeconfig, settings.context)
    if settings.kubeconfig or settings.context:  # What was asked for by name has to work.
        await (await credentials.connect()).close()
    places = Places(
        kubelet_socket=settings.kubelet_socket,
        shim_socket=settings.listen,
        shim_http=settings.http,
        kubelet_root=settings.kubelet_root,
        sysfs=settings.sysfs,
        cgroup_root=settings.cgroup_root,
        credentials=credentials,
        node_name=settings.node_name,
    )
    return await survey(places, check_setup=check_setup)


def _read_snapshot(source: str) -> Files:
    if source == "-":
        if not sys.stdin or sys.stdin.isatty():
            raise UsageError("--from - reads a tar stream; pipe one in")
        with open(sys.stdin.fileno(), "rb", closefd=False) as stream:
            return archive.read_tar(stream)
    if source and Path(source).is_dir():
        return archive.read_directory(Path(source))
    with Path(source).open("rb") as stream:
        return archive.read_tar(stream)

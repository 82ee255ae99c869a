"""Reads a snapshot (a directory, a tar file, or - for a tar stream), or a directory of them."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from shim.base.errors import FormatError, MissingInputError, UsageError
from shim.plugin.nodes import lists
from shim.plugin.nodes.lists import SavedNodes
from shim.plugin.nodes.reading import Fleet, Given, Progress, Reading, T, Wanted
from shim.snapshots import archive
from shim.snapshots.snapshot import LIST
from shim.snapshots.snapshot_format import FILE_NAMES, MANIFEST, DamagedError, Files

NODES = "nodes.json"
_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$")


def read(source: str, given: Given) -> Reading:
    try:
        reading = Reading.of(_read_files(source), given)
    except DamagedError as error:
        raise UsageError(f"cannot read the snapshot {source}: {error}") from None
    if reading.files.keys() <= {MANIFEST}:  # Only now, since a newer format may have other files.
        raise UsageError(f"{source} holds no snapshot; name a directory or tar file with {LIST}")
    return reading


def holds_many(source: str) -> bool:
    """Whether the source is a directory of snapshots, and no snapshot itself."""
    directory = Path(source)
    if source in ("", "-") or not os.path.isdir(source) or _is_snapshot(directory):  # noqa: PTH112
        return False
    return os.path.lexists(directory / NODES) or bool(_snapshots_in(directory))


def examine_all(
    source: str,
    given: Given,
    is_wanted: Wanted,
    examine: Callable[[Reading], T],
    on_progress: Progress,
) -> Fleet[T]:
    saved, paths = _read_nodes(Path(source, NODES)), _snapshots_in(Path(source))
    nodes = {node.name: node for node in saved.nodes}
    unwanted = {node.name for node in saved.nodes if not is_wanted(node)}
    fleet = Fleet[T](nodes=nodes)
    fleet.failed = {name: why for name, why in saved.failed.items() if name not in unwanted}
    fleet.without_shim = [name for name in saved.without_shim if name not in unwanted]
    for number, path in enumerate(paths, 1):
        name = path.name
        try:
            reading = read(str(path), given)
            name = reading.node.snapshot.name or name
            if name in fleet.done:
                fleet.failed[path.name] = f"it is a second snapshot of {name}; remove one"
            elif name not in unwanted:
                fleet.done[name] = examine(reading)
        except (MissingInputError, UsageError) as error:
            fleet.failed[name] = str(error)
        on_progress(number, len(paths))
    for name in nodes.keys() - {*fleet.done, *fleet.failed, *fleet.without_shim, *unwanted}:
        fleet.failed[name] = f"{source} has no snapshot of it"
    fleet.sort()
    return fleet


def _is_snapshot(directory: Path) -> bool:
    return any(os.path.lexists(directory / name) for name in FILE_NAMES)


def _snapshots_in(directory: Path) -> list[Path]:
    paths = sorted(directory.glob("[!.]*"))
    return [path for path in paths if _TAR.search(path.name) or _is_snapshot(path)]


def _read_nodes(path: Path) -> SavedNodes:
    try:
        with path.open("rb") as file:
            return lists.parse_saved_nodes(file.read(archive.MAX_BYTES))
    except FileNotFoundError:
        return SavedNodes([], {}, [])
    except (OSError, FormatError) as error:
        fix = "replace it with the output of 'kubectl get nodes -o json'"
        raise UsageError(f"cannot read {path}: {error}; {fix}") from None


def _read_files(source: str) -> Files:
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

"""Reads a snapshot: a directory, a tar file, or - for a tar stream on standard input."""

import sys
from pathlib import Path

from shim.base.errors import UsageError
from shim.core.model.snapshot import LIST
from shim.formats.snapshot import MANIFEST, DamagedError, Files
from shim.nodes.reading import Given, Reading
from shim.sources import archive


def read(source: str, given: Given) -> Reading:
    try:
        reading = Reading.of(_read_files(source), given)
    except DamagedError as error:
        raise UsageError(f"cannot read the snapshot {source}: {error}") from None
    if not reading.files.keys() - {
        MANIFEST
    }:  # Only now, since a newer format may have other files.
        raise UsageError(f"{source} holds no snapshot; name a directory or tar file with {LIST}")
    return reading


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

"""Snapshots on disk and in tar streams. Nothing is ever extracted, and nothing overwritten."""

import io
import os
import shutil
import tarfile
import tempfile
import time
import zlib
from pathlib import Path
from typing import IO

from shim.core.snapshot import FILE_NAMES, DamagedError, Files

MAX_FILE_BYTES = 64 * 2**20
_MAX_ARCHIVE_BYTES = 4 * MAX_FILE_BYTES
_MAX_MEMBERS = 1000
_TOO_LARGE = f"it is past the limit of {MAX_FILE_BYTES >> 20} MiB"


def read_directory(directory: Path) -> Files:
    files = {}
    for name in FILE_NAMES:
        path = directory / name
        if not os.path.lexists(path):
            continue
        if not path.is_file():
            raise DamagedError(name, "it is not a regular file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise DamagedError(name, _TOO_LARGE)
        files[name] = path.read_bytes()
    return files


def read_tar(stream: IO[bytes]) -> Files:
    """Accept the files at the top or inside one directory, compressed or not."""
    files: dict[str, bytes] = {}
    name = "the archive"
    try:
        with tarfile.open(fileobj=stream, mode="r|*") as archive:
            for count, member in enumerate(archive):
                path = member.name.removeprefix("./")
                name = path if path in FILE_NAMES else path.partition("/")[2] or path
                if member.size > MAX_FILE_BYTES:
                    raise DamagedError(name, _TOO_LARGE)
                if count >= _MAX_MEMBERS or member.offset > _MAX_ARCHIVE_BYTES:
                    raise DamagedError("the archive", "it holds far more than a snapshot")
                if name in files:
                    raise DamagedError(name, "the archive has it twice")
                if name in FILE_NAMES and member.isfile() and (file := archive.extractfile(member)):
                    files[name] = file.read()
            # tarfile takes a cut between two files for the end.
            if not archive.fileobj or archive.fileobj.tell() < archive.offset + tarfile.BLOCKSIZE:
                raise EOFError("the end marker is missing")
    except (tarfile.TarError, zlib.error, EOFError, ValueError) as error:
        raise DamagedError(name, f"it is cut short, or not tar ({error})") from None
    return files


def write_directory(files: Files, target: Path) -> None:
    """The snapshot appears whole or not at all: rename refuses a directory that holds anything."""
    target.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".snapshot-", dir=target.parent))
    try:
        for name, data in files.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).write_bytes(data)
        staging.rename(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def as_tar(files: Files) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), int(time.time())
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()

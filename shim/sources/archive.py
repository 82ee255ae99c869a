"""Snapshots on disk and in tar streams. Nothing is ever extracted, and nothing overwritten."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import tarfile
import tempfile
import time
import zlib
from pathlib import Path

from shim.core.snapshot import FILE_NAMES, DamagedError, Files

MAX_FILE_BYTES = 64 * 2**20
_MAX_ARCHIVE_BYTES = 4 * MAX_FILE_BYTES
_MAX_MEMBERS = 1000
_MAX_PADDING = 2**24
_TOO_MUCH = "it holds far more than a snapshot"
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


def read_tar(stream: io.BufferedReader) -> Files:
    """Accept the files in any one directory of the archive, compressed or not."""
    files: dict[str, bytes] = {}
    try:
        # tarfile's own decompression of a stream checks no checksum.
        plain = _decompressed(stream)
        with tarfile.open(fileobj=plain, mode="r|") as archive:
            for count, member in enumerate(archive):
                name = next((n for n in FILE_NAMES if f"/{member.name}".endswith(f"/{n}")), None)
                if member.size > MAX_FILE_BYTES:
                    raise DamagedError(name or member.name, _TOO_LARGE)
                if count >= _MAX_MEMBERS or member.offset > _MAX_ARCHIVE_BYTES:
                    raise DamagedError("the archive", _TOO_MUCH)
                if name in files:
                    raise DamagedError(name, "the archive has it twice")
                if name and member.isfile() and (file := archive.extractfile(member)):
                    files[name] = file.read()
            # tarfile takes a cut between two files for the end.
            if not archive.fileobj or archive.fileobj.tell() < archive.offset + tarfile.BLOCKSIZE:
                raise EOFError("the end marker is missing")
        if len(plain.read(_MAX_PADDING)) == _MAX_PADDING:  # The checksum comes last.
            raise DamagedError("the archive", _TOO_MUCH)
    except (tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, ValueError, OSError) as error:
        raise DamagedError(
            "the archive", f"it is damaged, or not tar, tar.gz, tar.bz2 or tar.xz ({error})"
        ) from None
    return files


def _decompressed(stream: io.BufferedReader) -> io.BufferedIOBase:
    start = stream.peek()
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=stream)
    if start.startswith(b"BZh"):
        return bz2.BZ2File(stream)
    return lzma.LZMAFile(stream) if start.startswith(b"\xfd7zXZ") else stream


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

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
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from shim.base import limits
from shim.base.errors import TooLargeError
from shim.snapshots.snapshot_format import FILE_NAMES, TWINS, DamagedError, Files, max_bytes

MAX_BYTES = 160 * limits.MIB  # All the files that are read, together.
_MAX_ARCHIVE_BYTES = 256 * limits.MIB
_MAX_MEMBERS = 1000
_MAX_PADDING = 2**24
_MAX_HEADER = 2**20
_GZIP = 16 + zlib.MAX_WBITS
_TOO_MUCH = "it holds far more than a snapshot"


def read_directory(directory: Path) -> Files:
    files: dict[str, bytes] = {}
    for name in FILE_NAMES:
        path = directory / name
        if not os.path.lexists(path) or _is_spare(name, files):
            continue
        if not path.is_file():
            raise DamagedError(name, "it is not a regular file")
        _check_size(name, path.stat().st_size, files)
        files[name] = path.read_bytes()
    return files


def _is_spare(name: str, files: Files) -> bool:
    return any(name == twin and wire in files for wire, twin in TWINS.items())


def _check_size(name: str, size: int, files: Files) -> None:
    fix = "take the snapshot with 'podresources-shim snapshot', which keeps only what is needed"
    if size > max_bytes(name):
        raise DamagedError(name, TooLargeError(max_bytes(name)), fix)
    if size + sum(map(len, files.values())) > MAX_BYTES:
        raise DamagedError(name, TooLargeError(MAX_BYTES, "with it, the snapshot"), fix)


class _Member(tarfile.TarInfo):
    """tarfile reads a long name or an extended header whole, whatever size that claims."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        member = super().frombuf(buf, encoding, errors)
        if member.type not in tarfile.REGULAR_TYPES and member.size > _MAX_HEADER:
            raise DamagedError("the archive", _TOO_MUCH)
        return member


def read_tar(stream: io.BufferedReader) -> Files:
    """Accept the files in any one directory of the archive, compressed or not."""
    files: dict[str, bytes] = {}
    try:
        # tarfile's own decompression of a stream checks no checksum.
        plain = _decompressed(stream)
        with tarfile.open(fileobj=plain, mode="r|", tarinfo=_Member) as archive:
            for count, member in enumerate(archive):
                name = next((n for n in FILE_NAMES if f"/{member.name}".endswith(f"/{n}")), None)
                if count >= _MAX_MEMBERS or member.offset + member.size > _MAX_ARCHIVE_BYTES:
                    raise DamagedError("the archive", _TOO_MUCH)
                if name in files:
                    raise DamagedError(name, "the archive has it twice")
                if name and member.isfile() and not _is_spare(name, files):
                    _check_size(name, member.size, files)
                    files[name] = _extract(archive, member)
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


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    """Copy a member out in pieces. Read whole, a file is in memory three times."""
    buffer = io.BytesIO()
    shutil.copyfileobj(archive.extractfile(member) or io.BytesIO(), buffer)
    return buffer.getvalue()


def _decompressed(stream: io.BufferedReader) -> io.BufferedIOBase:
    start = stream.peek()
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=stream)
    if start.startswith(b"BZh"):
        return bz2.BZ2File(stream)
    return lzma.LZMAFile(stream) if start.startswith(b"\xfd7zXZ") else stream


def write_directory(files: Files, target: Path) -> None:
    with staged(target) as staging:
        for name, data in files.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).write_bytes(data)


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """The directory appears whole or not at all: rename refuses one that holds anything."""
    target.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".snapshot-", dir=target.parent))
    try:
        yield staging
        staging.rename(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def as_tar(files: Files) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            archive.addfile(_member(name, len(data)), io.BytesIO(data))
    return buffer.getvalue()


def as_compressed_tar(files: Mapping[str, Iterable[bytes]]) -> list[bytes]:
    """Parts of a tar.gz. No file is ever in memory whole.

    A header has its file's size, so it is compressed last. gzip streams can be concatenated.
    """
    result = []
    for name, parts in files.items():
        compressor, size, body = zlib.compressobj(level=1, wbits=_GZIP), 0, []
        for part in parts:
            size += len(part)
            body.append(compressor.compress(part))
        body += [compressor.compress(bytes(-size % tarfile.BLOCKSIZE)), compressor.flush()]
        result += [gzip.compress(_member(name, size).tobuf()), *filter(None, body)]
    return [*result, gzip.compress(bytes(tarfile.RECORDSIZE))]


def _member(name: str, size: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.size, member.mtime = size, int(time.time())
    return member

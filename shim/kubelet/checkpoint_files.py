"""The two ways to the bytes of the kubelet's checkpoints: the files, or the checkpoint reader."""

import asyncio
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from shim.base import limits
from shim.base.kubelet_files import CHECKPOINTS, CheckpointFile
from shim.base.settings import Settings
from shim.kubelet.checkpoint_reader import MISSING, OK, UNREADABLE, Reading, read, stamp_of

# File times move in kernel ticks and inodes are reused, so a file this young can change unseen.
_SETTLED_NS = 50_000_000
_SMALL = 2**17  # Handing such a read to a thread costs many times the read itself.


Readings = Mapping[CheckpointFile, Reading]


class Source(Protocol):
    away: bool  # There may be checkpoints, and nothing is there to ask.

    async def read(self) -> Readings:
        """The files as they are now."""

    def name(self, file: CheckpointFile) -> str: ...

    def close(self) -> None: ...


def source_for(settings: Settings, *, timeout: float) -> Source | None:
    if not settings.checkpoints:
        return None
    if settings.checkpoint_socket and not settings.kubelet_dir:
        return Reader(settings.checkpoint_socket, timeout=timeout)
    root = settings.kubelet_root
    return Files(settings.checkpoint_paths(root)) if root else None


class Files:
    away = False

    def __init__(self, paths: Mapping[CheckpointFile, Path]) -> None:
        self._paths = paths
        self._settled: dict[CheckpointFile, Reading] = {}
        self._turn = asyncio.Lock()

    async def read(self) -> Readings:
        async with self._turn:  # Calls that overlap should not each hold a copy.
            return {file: await self._read(file) for file in CHECKPOINTS}

    def name(self, file: CheckpointFile) -> str:
        return str(self._paths[file])

    def close(self) -> None:
        pass

    async def _read(self, file: CheckpointFile) -> Reading:
        path = self._paths[file]
        try:
            found = path.lstat()
        except OSError:
            return read(path)  # The read says why the file cannot be had.
        if (known := self._settled.get(file)) and known.stamp == stamp_of(found):
            return known
        is_settled = abs(time.time_ns() - found.st_ctime_ns) > _SETTLED_NS
        reading = read(path) if found.st_size <= _SMALL else await asyncio.to_thread(read, path)
        if is_settled and reading.state == OK and reading.stamp == stamp_of(found):
            self._settled[file] = reading
        return reading


class Reader:
    """A client of `serve-checkpoints`. Its open connection keeps the reader up until we stop."""

    def __init__(self, socket: Path, *, timeout: float) -> None:
        self.away = False
        self._socket = socket
        self._timeout = timeout
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._turn = asyncio.Lock()

    async def read(self) -> Readings:
        try:
            async with asyncio.timeout(self._timeout), self._turn:
                if self._streams and self._streams[0].at_eof():  # The reader has restarted.
                    self.close()
                readings = await self._ask()
            self.away = False
            return readings
        except (OSError, EOFError, ValueError) as error:
            self.away = True
            why = getattr(error, "strerror", None) or "no whole answer came in time"
            stamp = str(time.monotonic_ns())  # For all that we know, each file has been written.
            reading = Reading(
                UNREADABLE, stamp, error=f"the checkpoint reader does not answer ({why})"
            )
            return dict.fromkeys(CHECKPOINTS, reading)

    def name(self, file: CheckpointFile) -> str:
        return f"{file.path} from {self._socket}"

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
            self._streams = None

    async def _ask(self) -> Readings:
        self._streams = self._streams or await asyncio.open_unix_connection(self._socket)
        answers, requests = self._streams
        try:
            requests.write(b"?")
            return {file: await _next_reading(answers) for file in CHECKPOINTS}
        except BaseException:
            self.close()  # A late answer would be taken for the next request's.
            raise


async def _next_reading(answers: asyncio.StreamReader) -> Reading:
    state, stamp, size = (await answers.readline()).decode().split()
    if state not in (OK, MISSING, UNREADABLE) or int(size) > limits.OBJECT_BYTES:
        raise ValueError
    data = await answers.readexactly(int(size))
    return (
        Reading(state, stamp, data) if state == OK else Reading(state, stamp, error=data.decode())
    )

"""The two ways to the bytes of the kubelet's checkpoints: the files, or the checkpoint reader."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

from shim.base import limits
from shim.base.kubelet_files import CHECKPOINTS, CheckpointFile
from shim.base.settings import Settings
from shim.kubelet import checkpoint_reader
from shim.kubelet.checkpoint_reader import MISSING, NO_STAMP, OK, UNCHANGED, UNREADABLE, Reading

# File times move in kernel ticks and inodes are reused, so a file this young can change unseen.
_SETTLED_NS = 50_000_000

Readings = Mapping[CheckpointFile, Reading]


class Source(ABC):
    away = False  # There may be checkpoints, and nothing is there to ask.

    def __init__(self) -> None:
        self._settled: dict[CheckpointFile, Reading] = {}
        self._turn = asyncio.Lock()

    async def read(self) -> Readings:
        """The files as they are now."""
        async with self._turn:  # Calls that overlap should not each hold a copy.
            known, now = self._settled, time.time_ns()
            stamps = [known[file].stamp if file in known else NO_STAMP for file in CHECKPOINTS]
            readings = zip(CHECKPOINTS, await self._read(stamps), strict=True)
            found = {f: known[f] if each.state == UNCHANGED else each for f, each in readings}
            self._settled = {f: each for f, each in found.items() if _is_settled(each, now)}
            return found

    @abstractmethod
    async def _read(self, stamps: list[str]) -> list[Reading]:
        """Each file, unless it still has that stamp."""

    @abstractmethod
    def name(self, file: CheckpointFile) -> str: ...

    def close(self) -> None:
        self._settled = {}


def _is_settled(reading: Reading, now: int) -> bool:
    return reading.state == OK and now - reading.written_at > _SETTLED_NS


def source_for(settings: Settings, *, timeout: float) -> Source | None:
    if not settings.checkpoints:
        return None
    if settings.checkpoint_socket and not settings.kubelet_dir:
        return Reader(settings.checkpoint_socket, timeout=timeout)
    root = settings.kubelet_root
    return Files(settings.checkpoint_paths(root)) if root else None


class Files(Source):
    def __init__(self, paths: Mapping[CheckpointFile, Path]) -> None:
        super().__init__()
        self._paths = paths

    def name(self, file: CheckpointFile) -> str:
        return str(self._paths[file])

    async def _read(self, stamps: list[str]) -> list[Reading]:
        paths = (self._paths[file] for file in CHECKPOINTS)
        return [*map(checkpoint_reader.read, paths, stamps)]


class Reader(Source):
    """A client of `serve-checkpoints`. Its open connection keeps the reader up until we stop."""

    def __init__(self, socket: Path, *, timeout: float) -> None:
        super().__init__()
        self._socket = socket
        self._timeout = timeout
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def read(self) -> Readings:
        try:
            async with asyncio.timeout(self._timeout):
                readings = await super().read()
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

    async def _read(self, stamps: list[str]) -> list[Reading]:
        if self._streams and self._streams[0].at_eof():  # The reader has restarted.
            self.close()
        self._streams = self._streams or await asyncio.open_unix_connection(self._socket)
        answers, requests = self._streams
        try:
            requests.write(f"{' '.join(stamps)}\n".encode())
            words = (await answers.readline()).decode().split()
            heads = zip(stamps, words[::3], words[1::3], words[2::3], strict=True)
            return [await _reading(answers, *head) for _, *head in heads]
        except BaseException:
            self.close()  # A late answer would be taken for the next request's.
            raise


async def _reading(answers: asyncio.StreamReader, state: str, stamp: str, size: str) -> Reading:
    if state not in (OK, MISSING, UNREADABLE, UNCHANGED) or int(size) > limits.OBJECT_BYTES:
        raise ValueError
    data = await answers.readexactly(int(size))
    return (
        Reading(state, stamp, data) if state == OK else Reading(state, stamp, error=data.decode())
    )

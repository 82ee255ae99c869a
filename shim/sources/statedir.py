"""The kubelet's checkpoint files. A bad one turns off its own correction and no other."""

import asyncio
import logging
import stat
import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path

import aiofiles

from shim.core import checkpoints
from shim.core.checkpoints import KINDS, Books, Kind
from shim.core.documents import ShapeError

log = logging.getLogger(__name__)

# File times move in kernel ticks and inodes are reused, so a file this young can change unseen.
_SETTLED_NS = 50_000_000

_Stamp = tuple[int, ...]


async def read_checkpoint(path: Path) -> bytes:
    """Read at most one byte more than a parser accepts."""
    if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe would never return.
        raise ShapeError("it is not a regular file")
    async with aiofiles.open(path, "rb") as file:
        return await file.read(checkpoints.MAX_BYTES + 1)


@dataclass(slots=True)
class _File:
    kind: Kind
    path: Path
    stamp: _Stamp | None = None
    books: Books = field(default_factory=Books)
    state: str = "missing"
    unreadable_at: _Stamp | None = None

    def current_stamp(self) -> _Stamp:
        # Not through aiofiles: handing a stat to a thread costs many times the stat itself.
        try:
            found = self.path.stat()
        except OSError as error:
            return (0, error.errno or 0)
        return found.st_ctime_ns, found.st_mtime_ns, found.st_ino, found.st_size

    async def refresh(self) -> None:
        stamp = self.current_stamp()
        if stamp == self.stamp:
            return
        settled = abs(time.time_ns() - stamp[0]) > _SETTLED_NS
        try:
            self.books, state = self.kind.parse(await read_checkpoint(self.path)), "ok"
        except FileNotFoundError:
            self.books, state = Books(), "missing"
        except (OSError, ShapeError) as error:
            self.books, state = Books(), "unreadable"
            settled &= isinstance(error, ShapeError)  # An I/O error can pass with no change.
            if self.state != state:
                log.warning(
                    "cannot use %s: %s; hidden %s is not added until it can be read",
                    *(self.path, error, self.kind.name),
                )
        if self.state == "unreadable" != state:
            log.info("%s is no longer unreadable", self.path)
        self.state = state
        self.stamp = stamp if settled else None
        self.unreadable_at = stamp if state == "unreadable" else None


class StateDirectory:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._files = [_File(kind, root / kind.path) for kind in KINDS]
        self._books = Books()
        self._reading = asyncio.Lock()

    @property
    def states(self) -> dict[str, str]:
        return {file.kind.name: file.state for file in self._files}

    @property
    def epoch(self) -> Hashable:
        """Changes when a pod may have been admitted: any write to an unreadable file may be one."""
        return self._books.uids, *(file.unreadable_at for file in self._files)

    async def read(self) -> Books:
        """The checkpoints as they are now. A file is parsed again only when it has changed."""
        async with self._reading:
            if any(file.stamp != file.current_stamp() for file in self._files):
                for file in self._files:
                    await file.refresh()
                self._books = checkpoints.merge(file.books for file in self._files)
                if all(file.state == "missing" for file in self._files):
                    log.info("no checkpoint is in %s; is that the kubelet's root?", self._root)
            return self._books

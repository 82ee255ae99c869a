"""Hands the kubelet's three checkpoints to a shim that may see nothing else of the kubelet's root.

A client sends a line with the stamp at which it knows each file, and can name no file. The answer
is a line with `STATE STAMP SIZE` for each of the three, and then that many bytes of each. This runs
in a container of its own on every node, so it loads nothing beyond the standard library.
"""

import os
import signal
import socketserver
import stat
from collections.abc import Iterable
from contextlib import suppress
from itertools import starmap
from pathlib import Path
from threading import Thread
from typing import NamedTuple

from shim.base import limits
from shim.base.errors import TooLargeError

OK, MISSING, UNREADABLE, UNCHANGED = "ok", "missing", "unreadable", "unchanged"
NO_STAMP = "-"
_REQUEST_BYTES = 1024


class Reading(NamedTuple):
    state: str
    stamp: str = NO_STAMP
    data: bytes = b""
    error: str = ""

    @property
    def written_at(self) -> int:
        return int(self.stamp.partition(":")[0])


def stamp_of(found: os.stat_result) -> str:
    """A stamp that changes whenever the file is written."""
    return f"{found.st_ctime_ns}:{found.st_mtime_ns}:{found.st_ino}:{found.st_size}"


def serve(socket: Path, files: Iterable[Path]) -> None:
    """Serve until SIGTERM, and on until the last client goes: a stopping shim still answers."""
    paths = list(files)

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            with suppress(ConnectionError, ValueError):
                while line := self.rfile.readline(_REQUEST_BYTES):
                    self.wfile.writelines(_answer(zip(paths, line.decode().split(), strict=True)))

    stops = {signal.SIGTERM, signal.SIGINT}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    if socket.is_socket():
        socket.unlink()
    os.umask(0o177)
    with socketserver.ThreadingUnixStreamServer(str(socket), Handler) as server:
        Thread(target=server.serve_forever, args=(3600,), daemon=True).start()
        signal.sigwait(stops)


def _answer(known: Iterable[tuple[Path, str]]) -> list[bytes]:
    found = [(each, each.data or each.error.encode()) for each in starmap(read, known)]
    line = " ".join(f"{each.state} {each.stamp} {len(body)}" for each, body in found)
    return [f"{line}\n".encode(), *(body for _, body in found if body)]


def read(path: Path, known: str) -> Reading:
    """A link could lead to any file of the kubelet's root, so none is followed."""
    stamp = NO_STAMP
    try:
        stamp = stamp_of(found := path.lstat())
        if stamp == known:
            return Reading(UNCHANGED, stamp)
        if not stat.S_ISREG(found.st_mode):
            return Reading(UNREADABLE, stamp, error="it is not a regular file")
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            stamp = stamp_of(found := os.fstat(file.fileno()))
            if found.st_size > limits.OBJECT_BYTES:
                return Reading(UNREADABLE, stamp, error=str(TooLargeError(limits.OBJECT_BYTES)))
            return Reading(OK, stamp, file.read(found.st_size))
    except FileNotFoundError:
        return Reading(MISSING)
    except PermissionError:
        return Reading(UNREADABLE, stamp, error="it is root's alone; run as root")
    except OSError as error:
        return Reading(UNREADABLE, stamp, error=str(error.strerror))

"""Hands the kubelet's three checkpoints to a shim that may see nothing else of the kubelet's root.

For each byte that a client sends, it answers with the three files in order, each as a line
`STATE STAMP SIZE` and that many bytes. A client can name no file. This runs in a container of its
own on every node, so it loads nothing beyond the standard library.
"""

import errno
import os
import signal
import socketserver
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from threading import Thread

from shim.base import limits

OK, MISSING, UNREADABLE = "ok", "missing", "unreadable"


def stamp_of(found: os.stat_result) -> str:
    """Changes whenever the file is written."""
    return f"{found.st_ctime_ns}-{found.st_mtime_ns}-{found.st_ino}-{found.st_size}"


def serve(socket: Path, files: Iterable[Path]) -> None:
    """Until SIGTERM, and then until the last client has gone: a shim that stops still answers."""
    paths = list(files)

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            with suppress(ConnectionError):
                while self.rfile.read(1):
                    for path in paths:
                        state, stamp, data = _read(path)
                        self.wfile.write(f"{state} {stamp} {len(data)}\n".encode())
                        self.wfile.write(data)

    stops = {signal.SIGTERM, signal.SIGINT}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    if socket.is_socket():
        socket.unlink()
    os.umask(0o177)
    with socketserver.ThreadingUnixStreamServer(str(socket), Handler) as server:
        Thread(target=server.serve_forever, args=(3600,), daemon=True).start()
        signal.sigwait(stops)


def _read(path: Path) -> tuple[str, str, bytes]:
    """A link could lead to any file of the root, so none is followed."""
    stamp = "-"
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            stamp = stamp_of(found := os.fstat(descriptor))
            if not stat.S_ISREG(found.st_mode):
                return UNREADABLE, stamp, b"it is not a regular file"
            if found.st_size > limits.OBJECT_BYTES:
                return (
                    UNREADABLE,
                    stamp,
                    b"it is past the limit of %d MiB" % (limits.OBJECT_BYTES >> 20),
                )
            return OK, stamp, os.read(descriptor, found.st_size)
        finally:
            os.close(descriptor)
    except OSError as error:
        state = MISSING if error.errno == errno.ENOENT else UNREADABLE
        return state, stamp, (error.strerror or "").encode()

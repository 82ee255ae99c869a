"""The listening socket: it appears whole, comes back when deleted, and yields to a successor.

grpc replaces whatever is at a path when it binds and unlinks the path when it stops. So it is only
ever given a temporary name, which is then renamed into place.
"""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import grpc

from shim.errors import FaultError
from shim.timing import Timing

log = logging.getLogger(__name__)

_TEMPORARY = ".podresources-shim-"


@dataclass(frozen=True, slots=True)
class Address:
    path: Path
    mode: int = 0o600
    group: int | None = None


def is_listening(path: Path | str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(os.fspath(path))
        except (ConnectionRefusedError, FileNotFoundError, NotADirectoryError):
            return False
        except OSError:  # Busy, or not ours to dial: someone is there.
            pass
    return True


class Listener:
    def __init__(
        self, address: Address, new_server: Callable[[], grpc.aio.Server], timing: Timing
    ) -> None:
        self._address = address
        self._new_server = new_server
        self._timing = timing
        self._server: grpc.aio.Server | None = None
        self._identity: os.stat_result | None = None

    @property
    def serving(self) -> bool:
        return self._identity is not None

    async def publish(self) -> None:
        previous, self._server = self._server, self._new_server()
        try:
            await self._bind(self._server)
        except (OSError, RuntimeError) as error:
            raise FaultError(
                f"cannot listen on {self._address.path}: {error}; make its directory writable,"
                " or choose another --listen"
            ) from None
        finally:
            if previous:
                await self._retire(previous)

    async def keep(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._timing.socket_check)
            if not self._owns_path() and not is_listening(self._address.path):
                log.warning("nothing listens on %s any more; listening again", self._address.path)
                await self.publish()

    async def close(self) -> None:
        if not self._server:
            return
        if self._owns_path():
            self._address.path.unlink(missing_ok=True)
        elif self.serving and is_listening(self._address.path):
            await self._let_clients_move()
        self._identity = None
        await self._server.stop(self._timing.call)

    async def _retire(self, server: grpc.aio.Server) -> None:
        try:
            await self._let_clients_move()
        finally:
            await server.stop(self._timing.call)

    async def _let_clients_move(self) -> None:
        """Even a graceful stop cancels calls that arrive during it, so outwait every connection."""
        await asyncio.sleep(1.5 * self._timing.connection_age)

    async def _bind(self, server: grpc.aio.Server) -> None:
        path = self._address.path
        path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        if os.path.lexists(path) and not path.is_socket():
            raise FileExistsError("something other than a socket is there")
        descriptor = os.open(path.parent, os.O_PATH)
        directory = Path(f"/proc/self/fd/{descriptor}")  # Short, however long the real name is.
        temporary = directory / (_TEMPORARY + secrets.token_hex(4))
        try:
            for leftover in directory.glob(f"{_TEMPORARY}*"):
                if leftover.is_socket() and not is_listening(leftover):
                    leftover.unlink(missing_ok=True)
            umask = os.umask(0o177)
            try:
                server.add_insecure_port(f"unix:{temporary}")
            finally:
                os.umask(umask)
            await server.start()
            if self._address.group is not None:
                os.chown(temporary, -1, self._address.group)
            temporary.chmod(self._address.mode)
            identity = temporary.stat()
            temporary.rename(directory / path.name)
            self._identity = identity
        finally:
            temporary.unlink(missing_ok=True)
            os.close(descriptor)

    def _owns_path(self) -> bool:
        with suppress(OSError):
            found = self._address.path.lstat()
            return self._identity is not None and os.path.samestat(found, self._identity)
        return False

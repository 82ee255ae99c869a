"""The listening socket: it appears whole, comes back when deleted, and passes between instances.

A socket is bound under a temporary name, given its mode, and then renamed into place.
"""

import asyncio
import logging
import os
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import grpc

from shim.base.errors import FaultError
from shim.base.timing import Timing
from shim.server import standby
from shim.server.connections import Connections

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Address:
    path: Path
    mode: int = 0o600
    group: int | None = None


class Listener:
    def __init__(
        self,
        address: Address,
        new_server: Callable[[Connections], grpc.aio.Server],
        timing: Timing,
        *,
        on_publish: Callable[[], object],
    ) -> None:
        self._address = address
        self._path = address.path
        self._new_server = new_server
        self._timing = timing
        self._on_publish = on_publish
        self._connections = Connections(timing)
        self._socket: asyncio.Server | None = None
        self._identity: os.stat_result | None = None

    @property
    def serving(self) -> bool:
        return self._identity is not None

    async def publish(self) -> None:
        """Listen on the path. Clients that are connected to an earlier socket stay connected."""
        self._on_publish()
        try:
            if not self.serving:
                server = self._new_server(self._connections)
                await self._connections.start(server, self._path.parent)
            await self._bind()
        except (OSError, RuntimeError) as error:
            raise FaultError(
                f"cannot listen on {self._path}: {error}; make its directory writable,"
                " or choose another --listen"
            ) from None

    async def keep(self) -> NoReturn:
        has_standbys = True
        while True:
            await asyncio.sleep(self._timing.socket_check)
            if self._owns_path():
                pass
            elif await self._answers(self._path):
                self._connections.ask_to_leave()
            else:
                await self._take_back()
                has_standbys = True
            has_standbys = has_standbys and bool(standby.listening(self._path))

    async def close(self) -> None:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._timing.handover):
                    await self._hand_over()
            if self._owns_path():
                self._path.unlink(missing_ok=True)
        except (OSError, FaultError) as error:
            log.warning("cannot clear %s: %s; the next start replaces it", self._path, error)
        finally:
            self._identity = None
            if self._socket:
                self._socket.close()
            await self._connections.stop(self._timing.call)

    async def _hand_over(self) -> None:
        """Go on serving until another instance does, or until there is none to wait for."""
        while self.serving:
            if self._owns_path():
                if not (others := standby.listening(self._path)):
                    return
                await self._give_path_to(others)
            elif await self._answers(self._path):
                await self._connections.drain()
                if not self._owns_path() and await self._answers(self._path):
                    return
            elif standby.is_listening(self._path):
                await self._take_back()
            else:
                return

    async def _give_path_to(self, others: list[Path]) -> None:
        for other in others:
            if self._is_ours(other):
                other.unlink()
            elif await self._answers(other):
                other.rename(self._path)
                return
        await asyncio.sleep(self._timing.socket_check / 10)

    async def _take_back(self) -> None:
        if not self._owns_path():  # The path may have been given back meanwhile.
            log.warning("nothing answers on %s any more; listening again", self._path)
            await self.publish()

    async def _answers(self, path: Path) -> bool:
        return await standby.answers(path, timeout=self._timing.successor_answer)

    async def _bind(self) -> None:
        self._path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        if os.path.lexists(self._path) and not self._path.is_socket():
            raise FileExistsError("something other than a socket is there")
        if self._socket:
            self._socket.close()
        standby.listening(self._path)
        with standby.temporary_socket(self._path.parent) as temporary:
            bound = socket.socket(socket.AF_UNIX)
            with standby.for_owner_only():
                bound.bind(os.fspath(temporary))
            self._socket = await asyncio.start_server(
                self._connections.accept, sock=bound, backlog=socket.SOMAXCONN
            )
            if self._address.group is not None:
                os.chown(temporary, -1, self._address.group)
            temporary.chmod(self._address.mode)
            identity = temporary.stat()
            standby.link(self._path)
            temporary.rename(temporary.with_name(self._path.name))
            self._identity = identity

    def _is_ours(self, path: Path) -> bool:
        with suppress(OSError):
            return self._identity is not None and os.path.samestat(path.lstat(), self._identity)
        return False

    def _owns_path(self) -> bool:
        return self._is_ours(self._path)


async def keep_all(listeners: Iterable[Listener]) -> None:
    try:
        async with asyncio.TaskGroup() as group:
            for listener in listeners:
                group.create_task(listener.keep())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None

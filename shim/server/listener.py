"""The listening socket: it appears whole, comes back when deleted, and passes between instances.

grpc replaces whatever is at a path when it binds and unlinks the path when it stops. So it is only
ever given a temporary name, which is then renamed into place.
"""

import asyncio
import logging
import os
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import grpc

from shim.base.errors import FaultError
from shim.base.timing import Timing
from shim.server import standby

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Address:
    path: Path
    mode: int = 0o600
    group: int | None = None


class Listener:
    def __init__(
        self, address: Address, new_server: Callable[[], grpc.aio.Server], timing: Timing
    ) -> None:
        self._address = address
        self._path = address.path
        self._new_server = new_server
        self._timing = timing
        self._server: grpc.aio.Server | None = None
        self._identity: os.stat_result | None = None
        self._retiring: dict[asyncio.Task[None], os.stat_result] = {}

    @property
    def serving(self) -> bool:
        return self._identity is not None

    async def publish(self) -> None:
        if self._server and self._identity:
            task = asyncio.create_task(self._retire(self._server))
            self._retiring[task] = self._identity
            task.add_done_callback(self._retiring.pop)
        self._server = self._new_server()
        try:
            await self._bind(self._server)
        except (OSError, RuntimeError) as error:
            raise FaultError(
                f"cannot listen on {self._path}: {error}; make its directory writable,"
                " or choose another --listen"
            ) from None

    async def keep(self) -> NoReturn:
        has_standbys = True
        while True:
            await asyncio.sleep(self._timing.socket_check)
            if not self._owns_path() and not await self._answers(self._path):
                await self._take_back()
                has_standbys = True
            has_standbys = has_standbys and bool(standby.listening(self._path))

    async def close(self) -> None:
        if not self._server:
            return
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
            await asyncio.gather(self._server.stop(self._timing.call), *self._retiring)

    async def _hand_over(self) -> None:
        """Go on serving until another instance does, or until there is none to wait for."""
        while self.serving:
            if self._owns_path():
                if not (others := standby.listening(self._path)):
                    return
                await self._give_path_to(others)
            elif await self._answers(self._path):
                await self._let_clients_move()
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

    async def _retire(self, server: grpc.aio.Server) -> None:
        await self._let_clients_move()
        await server.stop(self._timing.call)

    async def _let_clients_move(self) -> None:
        """Even a graceful stop cancels calls that arrive during it, so outwait every connection."""
        await asyncio.sleep(1.5 * self._timing.connection_age)

    async def _bind(self, server: grpc.aio.Server) -> None:
        self._path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        if os.path.lexists(self._path) and not self._path.is_socket():
            raise FileExistsError("something other than a socket is there")
        standby.listening(self._path)
        with standby.short_name(self._path.parent) as directory:
            temporary = directory / (standby.TEMPORARY + secrets.token_hex(4))
            try:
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
                standby.link(self._path)
                temporary.rename(directory / self._path.name)
                self._identity = identity
            finally:
                temporary.unlink(missing_ok=True)

    def _is_ours(self, link: Path) -> bool:
        found, ours = link.lstat(), (self._identity, *self._retiring.values())
        return any(each and os.path.samestat(found, each) for each in ours)

    def _owns_path(self) -> bool:
        with suppress(OSError):
            found = self._path.lstat()
            return self._identity is not None and os.path.samestat(found, self._identity)
        return False


async def keep_all(listeners: Iterable[Listener]) -> None:
    try:
        async with asyncio.TaskGroup() as group:
            for listener in listeners:
                group.create_task(listener.keep())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None

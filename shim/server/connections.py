"""Relays a gRPC server's connections, since grpc cannot drain or close a single one.

grpc asks clients to leave only by age or as it stops, and a stop cancels the calls that arrive
during it. Nor can it close the connection of one client. So it listens on a socket that only this
process can reach, and each client's bytes are copied to and from there.
"""

import asyncio
import os
import secrets
import socket
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

import grpc

from shim.base.timing import Timing
from shim.server import standby

_CHUNK = 2**16
_FRAME_HEADER = 9
# In HTTP/2 this asks for a new connection, and refuses no call that is already on its way.
_GOAWAY = bytes.fromhex("000008 07 00 00000000 7fffffff 00000000")


@dataclass(eq=False)
class _Connection:
    client: asyncio.StreamWriter
    timing: Timing
    opened: float = field(default_factory=monotonic)
    _is_between_frames: bool = False
    _goaway: bytes = _GOAWAY

    @property
    def address(self) -> object:
        return self.client.get_extra_info("peername")[0]

    def ask_to_leave(self) -> None:
        """Ask the client to leave, but only once it has used the connection: else it fails."""
        if self._is_between_frames and monotonic() > self.opened + self.timing.first_call:
            self.client.write(self._goaway)
            self._goaway = b""

    def close(self) -> None:
        self.client.transport.abort()

    async def copy_replies(self, server: asyncio.StreamReader) -> None:
        self.client.transport.set_write_buffer_limits(0)
        with closing(self), suppress(OSError, EOFError):
            while True:
                header = await server.readexactly(_FRAME_HEADER)
                self._is_between_frames = False
                left = int.from_bytes(header[:3])
                while header or left:
                    chunk = await server.readexactly(min(left, _CHUNK))
                    await self._send(header + chunk)
                    header, left = b"", left - len(chunk)
                self._is_between_frames = True

    async def _send(self, data: bytes) -> None:
        self.client.write(data)
        is_sent = not self.client.transport.get_write_buffer_size()  # That spares a timer.
        async with asyncio.timeout(None if is_sent else self.timing.unread_connection):
            await self.client.drain()


class Connections:
    """At the `limit`, a new connection closes the oldest one of the busiest address."""

    def __init__(self, timing: Timing, *, limit: int | None = None) -> None:
        self._timing = timing
        self._limit = limit
        self._open: dict[str, _Connection] = {}  # By grpc's name for the peer, the oldest first.
        self._tasks: set[asyncio.Task[None]] = set()
        self._server: tuple[grpc.aio.Server, int] | None = None

    async def start(self, server: grpc.aio.Server, directory: Path) -> None:
        """Start the server on a socket whose name is removed as soon as it is open."""
        directory.mkdir(mode=0o755, parents=True, exist_ok=True)
        with standby.temporary_socket(directory) as path:
            with standby.for_owner_only():
                server.add_insecure_port(f"unix:{path}")
            self._server = server, os.open(path, os.O_PATH)
        await server.start()

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._limit and len(self._open) >= self._limit:
            counts = Counter(each.address for each in self._open.values())
            self.close(max(self._open, key=lambda peer: counts[self._open[peer].address]))
        name = secrets.token_hex(8)
        connection = self._open[f"unix-abstract:{name}"] = _Connection(writer, self._timing)
        task = asyncio.create_task(self._copy(name, reader, connection))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def close(self, peer: str) -> None:
        if connection := self._open.pop(peer, None):
            connection.close()

    def ask_to_leave(self) -> None:
        for connection in self._open.values():
            connection.ask_to_leave()

    async def drain(self) -> None:
        """Wait until the clients have left, which they do once their calls are answered."""
        deadline = monotonic() + self._timing.call
        await asyncio.sleep(self._timing.first_call)  # A client may be about to be accepted.
        while self._open and monotonic() < deadline:
            self.ask_to_leave()
            await asyncio.sleep(self._timing.first_call / 4)

    async def stop(self, grace: float) -> None:
        if self._server:
            (server, descriptor), self._server = self._server, None
            await server.stop(grace)
            os.close(descriptor)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=self._timing.first_call)
        for peer in list(self._open):
            self.close(peer)
        await asyncio.gather(*self._tasks)

    async def _copy(self, name: str, client: asyncio.StreamReader, connection: _Connection) -> None:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as inner:
            inner.setblocking(False)
            inner.bind(f"\0{name}")
            if self._server:
                inner.connect(f"/proc/self/fd/{self._server[1]}")
                replies, server = await asyncio.open_connection(sock=inner, limit=_CHUNK)
                await asyncio.gather(
                    _copy_requests(client, server), connection.copy_replies(replies)
                )
        self.close(f"unix-abstract:{name}")


async def _copy_requests(client: asyncio.StreamReader, server: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await client.read(_CHUNK):
            server.write(data)
            await server.drain()
    server.transport.abort()

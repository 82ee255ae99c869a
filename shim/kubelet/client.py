"""The kubelet's podresources socket, in raw bytes."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from urllib.parse import quote

import grpc

from shim.base import limits
from shim.base.errors import QuotingError

log = logging.getLogger(__name__)

USER_AGENT = "podresources-shim"
_OPTIONS = (
    ("grpc.primary_user_agent", USER_AGENT),
    ("grpc.max_receive_message_length", limits.REPLY_BYTES),
    ("grpc.default_authority", "localhost"),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
    # A connection must begin and end where we can see it, and for no reason but the kubelet's.
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.client_idle_timeout_ms", 2**31 - 1),
)


class CallError(QuotingError):
    """A status for the caller: the kubelet's own, or the shim's account of a fault."""

    def __init__(self, code: grpc.StatusCode, details: str, *, cause: str = "") -> None:
        """`cause` is needed where the details are not in the shim's words."""
        super().__init__(cause or details, quote=details if cause else "")
        self.code = code
        self.details = details

    @property
    def rate_limited(self) -> bool:
        return self.code is grpc.StatusCode.RESOURCE_EXHAUSTED and "rate limit" in self.details


@dataclass(slots=True, eq=False)
class Connection:
    """One connection, and so at most one life of the kubelet."""

    kubelet_started: float | None = None  # On the monotonic clock. Known from the first answer on.
    kubelet_start_time: float = 0.0  # `kubelet_started` as a Unix time.

    @property
    def kubelet_age(self) -> float:
        return 0.0 if self.kubelet_started is None else monotonic() - self.kubelet_started


class Kubelet:
    def __init__(self, socket: Path) -> None:
        self._socket = socket
        self._channel = grpc.aio.insecure_channel(f"unix:{quote(bytes(socket))}", _OPTIONS)
        self._connection = Connection()
        self._socket_created: float | None = None
        self._away = False

    async def __aenter__(self) -> "Kubelet":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._channel.close()

    def connection(self) -> Connection:
        """The connection that a call made now will use.

        A channel that loses its connection stays idle until the next call, so looking before each
        call misses no restart. The socket's inode would: there may be a relay in between.
        """
        if not self._ready() and self._connection.kubelet_started is not None:
            self._connection = Connection()
        return self._connection

    async def call(
        self, method: str, request: bytes, *, timeout: float
    ) -> tuple[bytes, Connection]:
        connection = self.connection()
        send: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes | None]
        send = self._channel.unary_unary(method)
        try:
            reply = await send(request, timeout=timeout)
        except grpc.aio.AioRpcError as error:
            if self._ready():
                self._note_answer(connection)
            raise self.explain(error) from None
        self._note_answer(connection)
        if reply is None:
            raise CallError(grpc.StatusCode.INTERNAL, f"{self._socket} answered OK with no reply")
        return reply, connection

    def stream(self, method: str) -> "grpc.aio.StreamStreamMultiCallable[bytes, bytes]":
        """On the wire, every kind of method is a stream in both directions."""
        self.connection()
        return self._channel.stream_stream(method)

    def explain(self, error: grpc.aio.AioRpcError) -> CallError:
        """Keep the kubelet's own errors, and reword those that grpc made up on this side."""
        code, details = error.code(), error.details() or ""
        if code is grpc.StatusCode.UNAVAILABLE and not self._ready():
            cause = f"nothing answers at {self._socket}"
            details = f"{cause}: {details.rpartition('last error: ')[2]}"
            if not self._away:
                self._away = True
                log.warning("%s; waiting for the kubelet", details)
            return CallError(code, details, cause=cause)
        if code is grpc.StatusCode.DEADLINE_EXCEEDED and details == "Deadline Exceeded":
            return CallError(code, f"no answer came from {self._socket} in time")
        if code is grpc.StatusCode.RESOURCE_EXHAUSTED and f"vs. {limits.REPLY_BYTES}" in details:
            return CallError(
                code,
                f"the kubelet's reply is larger than the limit of {limits.REPLY_BYTES >> 20} MiB;"
                " delete finished pods from this node",
            )
        return CallError(code, details, cause=f"{self._socket} answered {code.name}")

    def _ready(self) -> bool:
        return self._channel.get_state() is grpc.ChannelConnectivity.READY

    def _note_answer(self, connection: Connection) -> None:
        if connection.kubelet_started is None:
            age = self._age_of_socket()
            connection.kubelet_started = monotonic() - age
            connection.kubelet_start_time = time.time() - age
        if self._away:
            self._away = False
            log.info("the kubelet answers")

    def _age_of_socket(self) -> float:
        """The kubelet's age by its socket. A socket that has outlived a kubelet is a relay's."""
        previous = self._socket_created
        with suppress(OSError):
            self._socket_created = created = self._socket.stat().st_mtime
            if created != previous:
                return max(0.0, time.time() - created)
        return 0.0


async def call_once(socket: Path, method: str, *, timeout: float = 10.0) -> bytes:
    """One call, repeated a few times if the kubelet's rate limit is in the way."""
    async with Kubelet(socket) as kubelet:
        for _ in range(20):
            try:
                return (await kubelet.call(method, b"", timeout=timeout))[0]
            except CallError as error:
                if not error.rate_limited:
                    raise
                refusal = error
            await asyncio.sleep(0.05)
    raise refusal

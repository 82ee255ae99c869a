"""Keeps the socket of an instance reachable after another has taken its path.

Whoever takes the path first links the socket that is there under a standby name. So it can give
the path back in one rename, with no moment at which nobody listens.
"""

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote
from zlib import crc32

import grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

_TEMPORARY = ".podresources-shim-"
_STANDBY = f"{_TEMPORARY}standby-"
_PROBE = f"/{reflection.SERVICE_NAME}/ServerReflectionInfo"


@contextmanager
def short_name(directory: Path) -> Iterator[Path]:
    """A socket's path is limited to 107 bytes, however long the directory's real name is."""
    descriptor = os.open(directory, os.O_PATH)
    try:
        yield Path(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


@contextmanager
def temporary_socket(directory: Path) -> Iterator[Path]:
    """A name to bind, which is gone afterwards."""
    with short_name(directory) as short:
        path = short / (_TEMPORARY + secrets.token_hex(4))
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)


@contextmanager
def for_owner_only() -> Iterator[None]:
    umask = os.umask(0o177)
    try:
        yield
    finally:
        os.umask(umask)


def is_listening(path: Path | str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(os.fspath(path))
        except (ConnectionRefusedError, FileNotFoundError, NotADirectoryError):
            return False
        except OSError:  # A socket that is busy or forbidden has a listener too.
            pass
    return True


async def answers(path: Path, *, timeout: float) -> bool:
    """Ask by reflection, which needs the event loop and no kubelet: a stalled shim listens too."""
    request = reflection_pb2.ServerReflectionRequest(list_services="").SerializeToString()
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.default_authority", "localhost")]
    with suppress(OSError, grpc.aio.AioRpcError), short_name(path.parent) as directory:
        target = f"unix:{quote(bytes(directory / path.name))}"
        async with grpc.aio.insecure_channel(target, options) as channel:
            probe: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_PROBE)
            await probe(request, timeout=timeout)
        return True
    return False


def link(path: Path) -> None:
    if is_listening(path):
        with suppress(OSError):  # Without the link, the socket comes back only a second later.
            os.link(path, path.with_name(f"{_STANDBY}{_tag(path)}{secrets.token_hex(4)}"))


def listening(path: Path) -> list[Path]:
    """The standbys for this path. Whatever earlier instances left behind is removed on the way."""
    found = []
    with suppress(OSError), short_name(path.parent) as directory:
        for each in directory.glob(f"{_TEMPORARY}*"):
            if each.is_socket() and not is_listening(each):
                each.unlink(missing_ok=True)
            elif each.name.startswith(_STANDBY + _tag(path)):
                found.append(path.with_name(each.name))
    return found


def _tag(path: Path) -> str:
    """A tag of the socket's name: two shims with different sockets may share a directory."""
    return f"{crc32(os.fsencode(path.name)):08x}-"

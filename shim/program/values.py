"""Readers for the values of flags. Each raises ValueError with what it expected."""

import ipaddress
import json
import os
import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import durationpy

from shim.base.errors import UsageError

_MAX_SOCKET_PATH = 107

T = TypeVar("T")


def for_argparse(read: Callable[[str], T]) -> Callable[[str], T]:
    def convert(text: str) -> T:
        try:
            return read(text)
        except ValueError as error:
            raise ArgumentTypeError(f"it cannot be {text[:120]!r}: {error}") from None

    return convert


_A_DAY = 86400.0


def duration(text: str) -> float:
    with suppress(durationpy.DurationError):
        if not text.startswith("-"):
            return durationpy.from_str(text).total_seconds()
    raise ValueError("write a duration such as 500ms, 30s or 5m")


def count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise ValueError("write a whole number such as 4")
    return int(text)


def timeout(text: str) -> float:
    """A timeout as kubectl reads it: a bare number is seconds, and 0 is no limit."""
    return duration(f"{text}s" if text.isdecimal() else text) or _A_DAY


def path(text: str) -> Path:
    if not text or len(os.fsencode(text)) > 1024:
        raise ValueError("give a path of 1 to 1024 bytes")
    if any(len(os.fsencode(part)) > 255 for part in text.split("/")):
        raise ValueError("no part of a path can be longer than 255 bytes")
    return Path(text).absolute()


def socket_path(text: str) -> Path:
    if "://" in text and not text.startswith("unix://"):
        raise ValueError("give a path or a unix:// URL")
    if text.endswith("/"):
        raise ValueError("name the socket, not its directory")
    result = path(re.sub(r"^unix:(//)?", "", text))
    if (length := len(bytes(result))) > _MAX_SOCKET_PATH:
        raise ValueError(
            f"{length} bytes is too long for a socket; use a path of at most {_MAX_SOCKET_PATH}"
        )
    return result


def mode(text: str) -> int:
    if not re.fullmatch(r"(0o?)?[0-7]{3}", text):
        raise ValueError("write octal permissions such as 0600 or 0660")
    return int(text, 8)


def group(text: str) -> int:
    if re.fullmatch(r"[0-9]{1,10}", text) and int(text) < 2**32 - 1:
        return int(text)
    import grp  # Windows has none, and the commands for a workstation never get here.

    try:
        return grp.getgrnam(text).gr_gid
    except KeyError:
        raise ValueError("there is no such group; give its name or its number") from None


def node_name(text: str) -> str:
    if len(text) > 253 or not re.fullmatch(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?", text):
        raise ValueError("give the name that 'kubectl get nodes' shows: a-z, 0-9, - and .")
    return text


def namespaced_name(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch("([-a-z0-9]{1,63})/([-a-z0-9.]{1,253})", text)):
        raise ValueError("write NAMESPACE/NAME, as 'kubectl get' shows them with -A")
    return match[1], match[2]


def name(text: str) -> str:
    if not text or not text.isprintable():
        raise ValueError("give a name without control characters")
    return text


def port(text: str) -> int:
    if not re.fullmatch("[0-9]{1,5}", text) or not 0 < int(text) < 2**16:
        raise ValueError("write a port from 1 to 65535")
    return int(text)


def ip_address(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        raise ValueError("write the node's IP address, such as its pods' status.hostIP") from None


def json_object(text: str) -> str:
    with suppress(ValueError, RecursionError):
        if isinstance(json.loads(text), dict):
            return text
    raise ValueError('write a JSON object, such as {"topologyManagerPolicy": "restricted"}')


def host_port(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[(.+)\]|([^:]*)):([0-9]+)", text)
    if not match:
        raise ValueError("write HOST:PORT, such as 127.0.0.1:9440, or :9440 for every address")
    return match[1] or match[2], port(match[3])


def switch(text: str) -> bool:
    return one_of("true", "false", "1", "0", "yes", "no")(text.lower()) in ("true", "1", "yes")


def chosen(flag: str, given: Sequence[str], choices: Sequence[str]) -> list[str]:
    """The names given to a flag that can be repeated, and takes lists with commas."""
    names = [name.strip() for name in ",".join(given).split(",")] if given else []
    for name in names:
        if name not in choices:
            raise UsageError(f"{flag} cannot be {name[:60]!r}: choose from {', '.join(choices)}")
    return list(dict.fromkeys(names))


def one_of(*choices: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text not in choices:
            raise ValueError(f"choose from {', '.join(choices)}")
        return text

    return read

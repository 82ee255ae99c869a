"""One event of a watch of pods."""

from typing import Literal, NamedTuple

from msgspec import Raw

from shim.base.limits import OBJECT_BYTES
from shim.kube import pods
from shim.kube.documents import Camel, decode
from shim.model.pods import Pod


class Event(NamedTuple):
    type: str
    version: str = ""
    pod: Pod | None = None
    code: int = 0
    message: str = ""


class Status(Camel):
    """How the API server tells of a failure."""

    code: int | None = None
    reason: str | None = None
    message: str | None = None


class _Event(Camel):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: Raw


class _Version(Camel):
    resource_version: str


class _Versioned(Camel):
    metadata: _Version


def parse_event(line: bytes) -> Event:
    event = decode(line, _Event, max_values=OBJECT_BYTES)
    if event.type == "ERROR":
        status = decode(event.object, Status)
        return Event(event.type, code=status.code or 0, message=status.message or "")
    version = decode(event.object, _Versioned, max_values=OBJECT_BYTES).metadata.resource_version
    pod = None if event.type == "BOOKMARK" else pods.parse_pod(event.object)
    return Event(event.type, version, pod)

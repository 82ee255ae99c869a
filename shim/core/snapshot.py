"""The snapshot format: named files, to and from a Node. docs/snapshots.md describes it."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from google.protobuf import json_format
from google.protobuf.message import Message

from shim.api import v1_pb2 as v1
from shim.core import cgroups, checkpoints, documents, pods, zones
from shim.core.documents import Document, ShapeError, expect, optional, required
from shim.core.node import (
    ALLOCATABLE,
    CGROUPS,
    LIST,
    NODE,
    PODS,
    TOPOLOGY,
    Machine,
    Node,
    Problem,
    checkpoint_file,
)
from shim.core.reply import ReplyReader, read_allocatable

FORMAT_VERSION = 1
MANIFEST = "snapshot.json"

_REPLIES: dict[str, tuple[str, type[Message]]] = {
    LIST: ("list.json", v1.ListPodResourcesResponse),
    ALLOCATABLE: ("allocatable.json", v1.AllocatableResourcesResponse),
}
_CHECKPOINTS = {checkpoint_file(kind): kind for kind in checkpoints.KINDS}
FILE_NAMES = (
    MANIFEST,
    *(name for wire, (twin, _) in _REPLIES.items() for name in (wire, twin)),
    *(NODE, PODS, TOPOLOGY, CGROUPS, *_CHECKPOINTS),
)

Files = Mapping[str, bytes]


class DamagedError(Exception):
    def __init__(self, file: str, why: object, fix: str | None = None) -> None:
        super().__init__(f"{file}: {why}; {fix or 'copy the snapshot again'}")
        self.file = file


@contextmanager
def _reading(file: str) -> Iterator[None]:
    try:
        yield
    except ShapeError as error:
        raise DamagedError(file, error, error.fix) from None
    except json_format.ParseError as error:
        raise DamagedError(file, error) from None


def parse(files: Files) -> Node:
    """Read a snapshot. Any file may be absent; none may be damaged."""
    node = Node()
    digests: Document = {}
    if MANIFEST in files:
        with _reading(MANIFEST):
            digests = _read_manifest(documents.load(files[MANIFEST]), node)
    for name, data in _with_wire_forms(files).items():
        with _reading(name):
            # Protobuf that is cut between two pods still parses.
            if name in files and digests.get(name, _digest(data)) != _digest(data):
                raise ShapeError(f"it does not match its checksum in {MANIFEST}")
            _read_file(name, data, node)
    return node


def _read_manifest(manifest: Document, node: Node) -> Document:
    version = required(manifest, "format_version", int)
    if version > FORMAT_VERSION:
        raise ShapeError(
            f"its format version is {version} and this release reads up to {FORMAT_VERSION}",
            fix="upgrade podresources-shim",
        )
    if version < 1:
        raise ShapeError(f"there is no format version {version}")
    node.name = optional(manifest, "node", str)
    missing = optional(manifest, "missing", dict)
    node.missing = {name: required(missing, name, str) for name in missing}
    unconfirmed = optional(manifest, "unconfirmed", list)
    node.unconfirmed = frozenset(expect(key, str, "a pod's name") for key in unconfirmed)
    if manifest.get("problems") is not None:
        node.problems = [
            Problem(*(required(problem, name, str) for name in Problem._fields))
            for problem in required(manifest, "problems", list)
        ]
    return optional(manifest, "sha256", dict)


def _read_file(name: str, data: bytes, node: Node) -> None:
    if name == LIST:
        node.reply = ReplyReader().read(data)
    elif name == ALLOCATABLE:
        node.allocatable = read_allocatable(data)
    elif name == NODE:
        node.machine = Machine.parse(documents.load(data))
        node.name = node.machine.name
    elif name == PODS:
        node.pods = pods.parse_pods(pods.load(data), node.name)
    elif name == TOPOLOGY:
        node.topology = zones.parse_topology(documents.load(data))
    elif name == CGROUPS:
        node.cgroups = cgroups.parse(documents.decode(data))
    elif kind := _CHECKPOINTS.get(name):
        node.checkpoints[kind] = kind.parse(data)


def _with_wire_forms(files: Files) -> dict[str, bytes]:
    """The files in reading order, with a reply's JSON twin standing in where the reply is gone."""
    found = dict(files)
    for wire, (twin, message) in _REPLIES.items():
        if wire not in files and twin in files:
            with _reading(twin):
                parsed = json_format.ParseDict(documents.load(files[twin]), message())
                found[wire] = parsed.SerializeToString()
    return {name: found[name] for name in FILE_NAMES if name in found}


def manifest(node: Node, files: Files) -> bytes:
    return encode(
        {
            "format_version": FORMAT_VERSION,
            "node": node.name,
            "missing": node.missing,
            "unconfirmed": sorted(node.unconfirmed),
            "problems": node.problems and [problem._asdict() for problem in node.problems],
            "sha256": {name: _digest(files[name]) for name in _REPLIES if name in files},
        }
    )


def for_sharing(files: Files) -> dict[str, bytes]:
    """The same snapshot with nothing but what the commands read."""
    node, result = parse(files), _with_wire_forms(files)
    result[MANIFEST] = manifest(node, result)
    for wire, (twin, message) in _REPLIES.items():
        if wire in result:
            reply = message.FromString(result[wire])
            result[twin] = encode(
                json_format.MessageToDict(reply, preserving_proto_field_name=True)
            )
    if node.pods is not None:
        result[PODS] = encode_pods(node.pods)
    if node.machine:
        result[NODE] = encode(node.machine.as_document())
    if (devices := checkpoint_file(checkpoints.DEVICES)) in result:
        result[devices] = encode(checkpoints.without_allocation_responses(result[devices]))
    return {name: result[name] for name in FILE_NAMES if name in result}


def encode_pods(found: pods.Pods) -> bytes:
    return encode({"kind": "PodList", "items": [pods.as_document(pod) for pod in found.values()]})


def encode(document: Document) -> bytes:
    return json.dumps(document, indent=1).encode() + b"\n"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()

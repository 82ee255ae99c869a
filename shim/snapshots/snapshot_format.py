"""The snapshot format: named files, to and from a Snapshot. docs/snapshots.md describes it."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

import msgspec
from google.protobuf import json_format
from google.protobuf.message import Message

from shim.api import v1_pb2 as v1
from shim.base import limits
from shim.base.errors import FormatError
from shim.base.kubelet_files import CHECKPOINTS, DEVICES, CheckpointFile
from shim.base.modes import CHOICES, OFF, Mode
from shim.base.text import without_credentials
from shim.kube import documents, node, pods
from shim.kube.documents import Document, decode
from shim.kubelet import cgroups, checkpoint_format, kubelet_config, sysfs
from shim.kubelet.replies import parse_holdings, parse_reply
from shim.model.cache import check_count
from shim.model.checkpoints import Checkpoints
from shim.model.holdings import Holdings
from shim.model.pods import Pods
from shim.snapshots import rejection_format
from shim.snapshots.snapshot import (
    ALLOCATABLE,
    CGROUPS,
    CPU_LAYOUT,
    DISTANCES,
    KNOWN_DEVICES,
    KUBELET_CONFIG,
    LIST,
    MEMORY_SIZES,
    NODE,
    PODS,
    PUBLISHED,
    REJECTIONS,
    SERVED,
    TOPOLOGY,
    Problem,
    Snapshot,
    checkpoint_name,
)

FORMAT_VERSION = 1
MANIFEST = "snapshot.json"
URL_PATH = "/snapshot"  # On a shim's --snapshot-port.

# Each of the kubelet's replies has a twin for people, which is read only if the reply is gone.
TWINS = {LIST: "list.json", ALLOCATABLE: "allocatable.json"}
_MESSAGES: dict[str, type[Message]] = {
    LIST: v1.ListPodResourcesResponse,
    ALLOCATABLE: v1.AllocatableResourcesResponse,
}
_MAX_TWINNED_BYTES = limits.MIB  # Nobody reads more, and as JSON it is ten times as large.
_WIRE_FILES = (LIST, ALLOCATABLE, SERVED, KNOWN_DEVICES)
FILE_NAMES = (
    *(MANIFEST, LIST, TWINS[LIST], ALLOCATABLE, TWINS[ALLOCATABLE], NODE, PODS, TOPOLOGY, CGROUPS),
    *map(checkpoint_name, CHECKPOINTS),
    *(CPU_LAYOUT, PUBLISHED, SERVED, DISTANCES, MEMORY_SIZES, KUBELET_CONFIG, REJECTIONS),
    KNOWN_DEVICES,
)

Files = Mapping[str, bytes]
T = TypeVar("T")


class DamagedError(Exception):
    def __init__(self, file: str, why: object, fix: str | None = None) -> None:
        super().__init__(f"{file}: {why}; {fix or 'copy the snapshot again'}")


class _Version(msgspec.Struct):
    format_version: int


class _Problem(msgspec.Struct):
    summary: str
    evidence: str
    remedy: str


class _Manifest(_Version):
    node: str | None = None
    missing: dict[str, str] | None = None
    unconfirmed: list[str] | None = None
    deleted: list[str] | None = None
    pods_outdated: str | None = None
    just_bound: bool = False
    pods_expired: bool = False
    kubelet_started: float = 0.0
    running_again: list[str] | None = None
    problems: list[_Problem] | None = None
    settings: dict[str, str] | None = None
    sha256: dict[str, str] | None = None


def max_bytes(name: str) -> int:
    if name in _WIRE_FILES:
        return limits.REPLY_BYTES
    return 64 * limits.MIB if name in (PODS, *TWINS.values()) else limits.OBJECT_BYTES


def parse(files: Files) -> Snapshot:
    """Any file may be absent; none may be damaged."""
    saved = _read(files, MANIFEST, _parse_manifest)
    manifest = saved or _Manifest(FORMAT_VERSION)
    for name, digest in (manifest.sha256 or {}).items():
        # Protobuf that is cut between two pods still parses.
        if name in files and digest != _digest(files[name]):
            raise DamagedError(name, f"it does not match its checksum in {MANIFEST}")
    files = _with_wire_forms(files)
    node_object = _read(files, NODE, node.parse_node)
    name = node_object.name if node_object else manifest.node or ""
    deleted = frozenset(manifest.deleted or ())
    return Snapshot(
        name=name,
        reply=_read(files, LIST, parse_reply),
        allocatable=_read(files, ALLOCATABLE, parse_holdings),
        known_devices=(_read(files, KNOWN_DEVICES, parse_holdings) or Holdings()).devices,
        just_bound=manifest.just_bound,
        pods_expired=manifest.pods_expired,
        kubelet_started=manifest.kubelet_started,
        running_again=frozenset(manifest.running_again or ()),
        served=_read(files, SERVED, parse_reply),
        pods=_read(files, PODS, lambda data: _parse_pods(data, name, deleted)),
        pods_outdated=manifest.pods_outdated or "",
        node=node_object,
        published=_read(files, PUBLISHED, node.parse_published),
        topology=_read(files, TOPOLOGY, sysfs.parse_zones),
        cpu_layout=_read(files, CPU_LAYOUT, sysfs.parse_layout),
        memory_sizes=_read(files, MEMORY_SIZES, sysfs.parse_memory_sizes),
        rejections=_read(files, REJECTIONS, rejection_format.parse) or (),
        distances=_read(files, DISTANCES, sysfs.parse_distances),
        kubelet_config=_read(files, KUBELET_CONFIG, kubelet_config.parse_saved),
        cgroups=_read(files, CGROUPS, lambda data: cgroups.parse(data.decode())),
        checkpoints={file: found for file in CHECKPOINTS if (found := _checkpoint(files, file))},
        unconfirmed=frozenset(manifest.unconfirmed or ()),
        problems=(
            None if manifest.problems is None else [_problem(each) for each in manifest.problems]
        ),
        settings=_settings(saved) if saved else {},
        missing={name: without_credentials(why) for name, why in (manifest.missing or {}).items()},
    )


def _checkpoint(files: Files, file: CheckpointFile) -> Checkpoints | None:
    return _read(files, checkpoint_name(file), partial(checkpoint_format.parse, file))


def _settings(manifest: _Manifest) -> dict[str, str]:
    """The shim's settings. A manifest with none means: drop pods, and match no scheduler."""
    saved = {"terminated": Mode.OMIT, "match_scheduler": OFF} | (manifest.settings or {})
    for name, choices in CHOICES.items():
        if saved[name] not in choices:
            raise DamagedError(MANIFEST, f"its setting {name} is none of {', '.join(choices)}")
    return {name: saved[name] for name in CHOICES}


def _problem(saved: _Problem) -> Problem:
    """A stored snapshot can have a proxy's password in its causes, and may be shared again."""
    return Problem(saved.summary, without_credentials(saved.evidence), saved.remedy)


def encode_manifest(snapshot: Snapshot, files: Files) -> bytes:
    known = snapshot.pods or {}
    problems = snapshot.problems
    manifest = _Manifest(
        FORMAT_VERSION,
        node=snapshot.name,
        missing=dict(snapshot.missing),
        unconfirmed=sorted(snapshot.unconfirmed),
        deleted=sorted(str(key) for key, pod in known.items() if pod.deleted),
        pods_outdated=snapshot.pods_outdated,
        just_bound=snapshot.just_bound,
        pods_expired=snapshot.pods_expired,
        kubelet_started=snapshot.kubelet_started,
        running_again=sorted(snapshot.running_again),
        problems=None if problems is None else [_Problem(*each) for each in problems],
        settings=dict(snapshot.settings),
        sha256={name: _digest(files[name]) for name in _WIRE_FILES if name in files},
    )
    return documents.encode(manifest)


def for_sharing(files: Files, snapshot: Snapshot) -> dict[str, bytes]:
    """The files of that snapshot, with nothing but what the commands read."""
    result = _with_wire_forms(files)
    result[MANIFEST] = encode_manifest(snapshot, result)
    for wire, twin in TWINS.items():
        if wire in result and len(result[wire]) <= _MAX_TWINNED_BYTES:
            reply = _MESSAGES[wire].FromString(result[wire])
            document = json_format.MessageToDict(reply, preserving_proto_field_name=True)
            result[twin] = documents.encode(document)
    if snapshot.pods is not None:
        result[PODS] = pods.encode_list(snapshot.pods)
    if snapshot.node:
        result[NODE] = node.encode_node(snapshot.node)
    if snapshot.kubelet_config:
        result[KUBELET_CONFIG] = kubelet_config.encode(snapshot.kubelet_config)
    if snapshot.published:
        result[PUBLISHED] = node.encode_published(snapshot.published)
    if devices := _read(
        files, checkpoint_name(DEVICES), checkpoint_format.without_allocation_responses
    ):
        result[checkpoint_name(DEVICES)] = devices
    return {name: result[name] for name in FILE_NAMES if name in result}


def _read(files: Files, name: str, parser: Callable[[bytes], T]) -> T | None:
    if name not in files:
        return None
    with _blaming(name):
        return parser(files[name] if name in _WIRE_FILES else documents.as_utf8(files[name]))


@contextmanager
def _blaming(file: str) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise DamagedError(file, error, error.fix) from None
    except (json_format.ParseError, UnicodeError) as error:
        raise DamagedError(file, error) from None


def _parse_manifest(data: bytes) -> _Manifest:
    version = decode(data, _Version).format_version
    if version > FORMAT_VERSION:
        raise FormatError(
            f"its format version is {version} and this release reads up to {FORMAT_VERSION}",
            fix="upgrade podresources-shim",
        )
    if version < 1:
        raise FormatError(f"there is no format version {version}")
    return decode(data, _Manifest)


def _parse_pods(data: bytes, node_name: str, deleted: Set[str]) -> Pods:
    found = {}
    for pod in pods.parse_list(data, node_name).pods:
        found[pod.key] = replace(pod, deleted=True) if str(pod.key) in deleted else pod
        check_count(len(found))
    return found


def _with_wire_forms(files: Files) -> dict[str, bytes]:
    found = {name: data for name, data in files.items() if name not in TWINS.values()}
    for wire, twin in TWINS.items():
        if wire not in files and twin in files:
            with _blaming(twin):
                document = decode(documents.as_utf8(files[twin]), Document)
                found[wire] = json_format.ParseDict(document, _MESSAGES[wire]()).SerializeToString()
    return found


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()

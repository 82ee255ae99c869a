"""Pages of the two lists by which the shim's pods are found: nodes' names, and those pods."""

from pathlib import PurePosixPath
from typing import NamedTuple, TypeVar

from shim.base.limits import POD_LIST_PAGE_BYTES
from shim.core.model.pods import PodKey
from shim.formats.documents import Camel, Source, decode
from shim.formats.pods import ListMetadata

T = TypeVar("T")
Page = tuple[list[T], str]  # With the token for the next one, or "".


class ShimPod(NamedTuple):
    key: PodKey
    node: str
    container: str
    running: bool
    ready: bool
    mounts_podresources: bool  # Anyone can copy a label. This takes the right to mount the host.


class _Labels(Camel, rename={"container": "podresources-shim/container"}):
    container: str = "shim"


class _Metadata(Camel):
    name: str
    namespace: str = ""
    labels: _Labels | None = None
    deletion_timestamp: str | None = None


class _HostPath(Camel):
    path: str


class _Volume(Camel):
    host_path: _HostPath | None = None


class _Spec(Camel):
    node_name: str = ""
    volumes: list[_Volume] | None = None


class _Condition(Camel):
    type: str
    status: str


class _Status(Camel):
    phase: str = ""
    conditions: list[_Condition] | None = None


class _Item(Camel):
    metadata: _Metadata
    spec: _Spec | None = None
    status: _Status | None = None


class _List(Camel):
    items: list[_Item] | None
    metadata: ListMetadata


def parse_names(data: Source) -> Page[str]:
    items, token = _page(data)
    return [item.metadata.name for item in items], token


def parse_shim_pods(data: Source) -> Page[ShimPod]:
    items, token = _page(data)
    return list(map(_shim_pod, items)), token


def _page(data: Source) -> Page[_Item]:
    found = decode(data, _List, max_values=POD_LIST_PAGE_BYTES)
    return found.items or [], found.metadata.token or ""


def _shim_pod(item: _Item) -> ShimPod:
    metadata, status = item.metadata, item.status or _Status()
    spec = item.spec or _Spec()
    paths = [volume.host_path.path for volume in spec.volumes or () if volume.host_path]
    return ShimPod(
        PodKey(metadata.namespace, metadata.name),
        spec.node_name,
        (metadata.labels or _Labels()).container,
        running=status.phase == "Running",
        ready=_Condition("Ready", "True") in (status.conditions or ())
        and not metadata.deletion_timestamp,
        mounts_podresources=any(PurePosixPath(path).name == "pod-resources" for path in paths),
    )

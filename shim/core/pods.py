"""The few facts about a pod that the shim needs.

A pod is terminated when its phase is Succeeded or Failed and none of its containers runs.
Reasons and deletion timestamps never decide it, and a status that cannot be read means live.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from shim.core import documents
from shim.core.documents import Document, ShapeError, optional, required

_MIRROR = "kubernetes.io/config.mirror"
_CONFIG_HASH = "kubernetes.io/config.hash"
_REJECTIONS = ("OutOf", "TopologyAffinityError", "UnexpectedAdmissionError")
_USED_KEYS = frozenset(
    {
        *("type", "object", "kind", "code", "items", "metadata", "resourceVersion"),
        *("name", "namespace", "uid", "deletionTimestamp", "annotations", _MIRROR, _CONFIG_HASH),
        *("spec", "nodeName", "initContainers", "status", "phase", "reason", "message"),
        *("containerStatuses", "initContainerStatuses", "containerID", "state", "running"),
    }
)


class PodKey(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class ContainerStatus(NamedTuple):
    name: str
    id: str
    running: bool


@dataclass(frozen=True, slots=True)
class Pod:
    key: PodKey
    uid: str
    phase: str = "Unknown"
    deleting: bool = False
    config_hash: str | None = None
    init_containers: tuple[str, ...] = ()
    statuses: tuple[ContainerStatus, ...] = ()
    rejection: str = ""
    rejection_message: str = ""

    @property
    def terminal_phase(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def terminated(self) -> bool:
        return self.terminal_phase and not any(status.running for status in self.statuses)

    @property
    def under_way(self) -> bool:
        """Running, or admitted and still starting: only then has a Pending pod any statuses."""
        return self.phase == "Running" or (self.phase == "Pending" and bool(self.statuses))

    @property
    def mirror(self) -> bool:
        return self.config_hash is not None

    @property
    def kubelet_uid(self) -> str:
        """What checkpoints and cgroups call this pod."""
        return self.config_hash or self.uid


Pods = Mapping[PodKey, Pod]


def load(data: documents.Source) -> Document:
    """Parse a pod, a list or an event, dropping unused keys on the way to keep memory low."""
    return documents.load(data, lambda found: {k: found[k] for k in found.keys() & _USED_KEYS})


def parse_pod(document: object) -> Pod:
    metadata = required(document, "metadata", dict)
    key = PodKey(required(metadata, "namespace", str), required(metadata, "name", str))
    uid = ""
    try:
        uid = required(metadata, "uid", str)
        annotations = optional(metadata, "annotations", dict)
        status = optional(document, "status", dict)
        init_containers = optional(optional(document, "spec", dict), "initContainers", list)
        statuses = optional(status, "initContainerStatuses", list) + optional(
            status, "containerStatuses", list
        )
        reason = optional(status, "reason", str)
        rejected = reason.startswith(_REJECTIONS)
        return Pod(
            key,
            uid,
            phase=optional(status, "phase", str) or "Unknown",
            deleting=metadata.get("deletionTimestamp") is not None,
            # Anyone may write the hash; the API server guards the mirror annotation.
            config_hash=(
                optional(annotations, _CONFIG_HASH, str) or optional(annotations, _MIRROR, str)
                if _MIRROR in annotations
                else None
            ),
            init_containers=tuple(required(each, "name", str) for each in init_containers),
            statuses=tuple(map(_parse_status, statuses)),
            rejection=reason if rejected else "",
            rejection_message=optional(status, "message", str)[:500] if rejected else "",
        )
    except ShapeError:
        return Pod(key, uid)


def _parse_status(document: object) -> ContainerStatus:
    return ContainerStatus(
        optional(document, "name", str),
        optional(document, "containerID", str),
        running=optional(document, "state", dict).get("running") is not None,
    )


def parse_pods(document: Document, node: str = "") -> dict[PodKey, Pod]:
    """Read a pod list. Pods without a name cannot match a reply and are passed over."""
    if "items" not in document:
        raise ShapeError("it is not a list of pods: it has no items")
    pods = {}
    for item in optional(document, "items", list):
        try:
            pod = parse_pod(item)
            if not node or optional(item, "spec", dict).get("nodeName", node) == node:
                pods[pod.key] = pod
        except ShapeError:
            continue
    return pods


def as_document(pod: Pod) -> Document:
    """The inverse of parse_pod, and so all that a snapshot tells about a pod."""
    metadata: Document = {"namespace": pod.key.namespace, "name": pod.key.name, "uid": pod.uid}
    if pod.deleting:
        metadata["deletionTimestamp"] = "1970-01-01T00:00:00Z"
    if pod.mirror:
        metadata["annotations"] = {_MIRROR: pod.config_hash, _CONFIG_HASH: pod.config_hash}
    status: Document = {"phase": pod.phase}
    if pod.rejection:
        status |= {"reason": pod.rejection, "message": pod.rejection_message}
    for name, container_id, running in pod.statuses:
        field = "initContainerStatuses" if name in pod.init_containers else "containerStatuses"
        status.setdefault(field, []).append(
            {"name": name, "containerID": container_id, "state": {"running": {}} if running else {}}
        )
    spec = {"initContainers": [{"name": name} for name in pod.init_containers]}
    return {"metadata": metadata, "spec": spec, "status": status}

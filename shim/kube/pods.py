"""Pods as the API server sends them. One odd pod counts as live, and spoils no list."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from itertools import count
from operator import attrgetter
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Raw

from shim.base import limits
from shim.base.errors import FormatError, TooLargeError
from shim.kube import constraints, documents, specs
from shim.kube.documents import EMPTY, Camel, Document, Quantities, Source, decode
from shim.model.pods import (
    CONFIG_HASH,
    MIRROR,
    NO_RESOURCES,
    REJECTIONS,
    Binding,
    ContainerStatus,
    Pod,
    PodKey,
    Pods,
    PodSpec,
)
from shim.model.units import first_few

_MAX_MESSAGE = 500
_DEFAULT_SCHEDULER = "default-scheduler"
_OWN_FIELDS = attrgetter(*specs.Spec.__struct_fields__)
_MAX_ITEMS = 4 * limits.PODS  # A list from kubectl has other nodes' pods too.

T = TypeVar("T")


class _Name(Camel):
    namespace: str
    name: str


class Annotations(Camel, rename={"mirror": MIRROR, "config_hash": CONFIG_HASH}):
    mirror: str | None = None
    config_hash: str | None = None


class Owner(Camel, omit_defaults=True):
    kind: str | None = None
    name: str | None = None
    controller: bool | None = None


class Metadata(_Name):
    uid: str
    creation_timestamp: datetime | None = None
    owner_references: list[Owner] | None = None
    deletion_timestamp: str | None = None
    annotations: Annotations | None = None


class _Placement(Camel):
    node_name: str | None = None
    scheduler_name: str | None = None


class _Terminated(Camel, omit_defaults=True):
    finished_at: datetime | None = None
    exit_code: int = 0


class _State(Camel):
    running: Camel | None = None
    terminated: _Terminated | None = None


class StatusOfContainer(Camel):
    name: str | None = None
    container_id: str | None = msgspec.field(default=None, name="containerID")
    state: _State | None = None
    allocated_resources: Quantities | None = None
    ready: bool | None = None


class _Mapping(Camel):
    resource_name: str


class _ExtendedClaim(Camel):
    request_mappings: list[_Mapping] | None = None


class Condition(Camel):
    type: str = ""
    reason: str | None = None
    message: str | None = None


class _Conditions(Camel):
    conditions: list[Condition] | None = None


class Status(Camel):
    phase: str | None = None
    qos_class: str | None = None
    reason: str | None = None
    message: str | None = None
    init_container_statuses: list[StatusOfContainer] | None = None
    container_statuses: list[StatusOfContainer] | None = None
    extended_resource_claim_status: _ExtendedClaim | None = None


class _Pod(Camel):
    """A pod whose parts are decoded one by one, so that an odd part spoils no other pod."""

    metadata: Raw = EMPTY
    spec: Raw = EMPTY
    status: Raw = EMPTY


class ListMetadata(Camel, rename={"resource_version": "resourceVersion", "token": "continue"}):
    resource_version: str | None = None
    token: str | None = None


class PodList(NamedTuple):
    metadata: ListMetadata
    pods: Iterator[Pod]


def parse_pod(data: Source) -> Pod:
    return _pod(_decode(data, _Pod))


def parse_pod_on(node: str, data: Source) -> Pod | None:
    """The pod, unless it is bound to another node."""
    parts = _decode(data, _Pod)
    return None if _is_elsewhere(parts, node) else _pod(parts)


def parse_binding(data: Source) -> Binding:
    parts = _decode(data, _Pod)
    placement, spec = _decode(parts.spec, _Placement), _decode(parts.spec, constraints.Spec)
    answer = answer_of_scheduler(_decode(parts.status, _Conditions).conditions)
    message = (answer and answer.message) or ""
    return Binding(
        replace(_pod(parts), scheduler=placement.scheduler_name or ""),
        placement.node_name or "",
        message[: 4 * _MAX_MESSAGE],
        constraints.of_spec(spec),
        _waits_for(placement, spec, is_answered=answer is not None),
    )


def answer_of_scheduler(conditions: list[Condition] | None) -> Condition | None:
    return next((each for each in conditions or () if each.type == "PodScheduled"), None)


def _waits_for(placement: _Placement, spec: constraints.Spec, *, is_answered: bool) -> str:
    if gates := [gate.name for gate in spec.scheduling_gates or ()]:
        return f"its scheduling gates to be removed: {first_few(gates, 3)}"
    if placement.node_name or is_answered or placement.scheduler_name in (None, _DEFAULT_SCHEDULER):
        return ""
    return f"a scheduler named {placement.scheduler_name}, and none has answered to that name"


def _is_elsewhere(pod: _Pod, node: str) -> bool:
    return bool(node) and _decode(pod.spec, _Placement).node_name not in (None, node)


def parse_list(data: Source, node: str = "") -> PodList:
    """Pods without a name cannot match a reply, and are passed over."""
    counter = count(1)

    class Item(_Pod):
        def __post_init__(self) -> None:  # Stops the decoder, where a check afterwards could not.
            if next(counter) > _MAX_ITEMS:
                raise ValueError(f"it is past the limit of {_MAX_ITEMS} items")

    class List(Camel):
        items: list[Item | None] | msgspec.UnsetType | None = msgspec.UNSET
        metadata: ListMetadata | None = None

    found = decode(data, List, max_values=len(data))
    if found.items is msgspec.UNSET:
        raise FormatError("it is not a list of pods: it has no items")

    def pods(items: list[Item | None]) -> Iterator[Pod]:
        for item in filter(None, items):
            with suppress(FormatError):
                if not _is_elsewhere(item, node):
                    yield _pod(item)

    return PodList(found.metadata or ListMetadata(), pods(found.items or []))


def _decode(data: Source, shape: type[T]) -> T:
    """Decode within a size limit only: a limit on values would count commas in a pod's args."""
    if len(data) > limits.OBJECT_BYTES:
        raise TooLargeError(limits.OBJECT_BYTES)
    return decode(data, shape, max_values=len(data))


def _pod(parts: _Pod) -> Pod:
    uid = ""
    try:
        metadata = _decode(parts.metadata, Metadata)
        uid = metadata.uid
        spec, status = _decode(parts.spec, specs.Spec), _decode(parts.status, Status)
        pod = to_model(metadata, spec, status)
        return _with_senders(pod, metadata, parts.spec) if pod.rejected else pod
    except FormatError:
        name = _decode(parts.metadata, _Name)
        return Pod(PodKey(sys.intern(name.namespace), name.name), uid)


def _with_senders(pod: Pod, metadata: Metadata, spec: Raw) -> Pod:
    owners = (f"{o.kind}/{o.name}" for o in metadata.owner_references or () if o.controller)
    scheduler, controller = _decode(spec, _Placement).scheduler_name or "", next(owners, "")
    return replace(pod, scheduler=sys.intern(scheduler), controller=sys.intern(controller))


def to_model(metadata: Metadata, spec: specs.Spec, status: Status) -> Pod:
    """Each part may be of a subclass with more fields. Raises FormatError for a bad quantity."""
    annotations = metadata.annotations or Annotations()
    rejected = (status.reason or "").startswith(REJECTIONS)
    statuses = [*(status.init_container_statuses or ()), *(status.container_statuses or ())]
    model = _shared_spec(msgspec.json.encode(specs.Spec(*_OWN_FIELDS(spec))))
    if spec.resources and status.qos_class:
        model = model._replace(qos_class=sys.intern(status.qos_class))
    claim = status.extended_resource_claim_status
    pod = Pod(
        PodKey(sys.intern(metadata.namespace), metadata.name),
        metadata.uid,
        phase=sys.intern(status.phase or "Unknown"),
        deleting=metadata.deletion_timestamp is not None,
        # Anyone may write the hash; the API server guards the mirror annotation.
        config_hash=(
            None if annotations.mirror is None else annotations.config_hash or annotations.mirror
        ),
        spec=model,
        qos_class=sys.intern(status.qos_class or ""),
        statuses=tuple([_container_status(each, model) for each in statuses]),
        finished_at=0.0 if annotations.mirror is None else max(map(_end, statuses), default=0.0),
        rejection=sys.intern(status.reason or "") if rejected else "",
        rejection_message=sys.intern((status.message or "")[:_MAX_MESSAGE]) if rejected else "",
        created_at=metadata.creation_timestamp.timestamp() if metadata.creation_timestamp else 0.0,
        of_daemon_set=any(each.kind == "DaemonSet" for each in metadata.owner_references or ()),
    )
    if claim and claim.request_mappings:
        pod = replace(pod, dra_backed=frozenset(m.resource_name for m in claim.request_mappings))
    # Terminated pods come by the thousand, and their containers are of no further interest.
    return replace(pod, statuses=()) if pod.statuses and pod.terminated else pod


def _container_status(status: StatusOfContainer, spec: PodSpec) -> ContainerStatus:
    name = sys.intern(status.name or "")
    running = status.state is not None and status.state.running is not None
    allocated = documents.resources(status.allocated_resources)
    requests = (each.requests for each in spec.containers if each.name == name)
    if allocated and allocated.items() <= next(requests, allocated).items():
        allocated = NO_RESOURCES
    return ContainerStatus(name, status.container_id or "", running, allocated)


def _end(status: StatusOfContainer) -> float:
    ended = status.state and status.state.terminated
    return ended.finished_at.timestamp() if ended and ended.finished_at else 0.0


@lru_cache(maxsize=64)
def _shared_spec(data: bytes) -> PodSpec:
    """The pods of one controller share one object."""
    return specs.to_model(_decode(data, specs.Spec))


def encode_list(pods: Pods) -> bytes:
    return b"".join(list_parts(pods))


def list_parts(pods: Pods) -> Iterator[bytes]:
    """The encoded list in parts, one pod on each line, since there may be tens of thousands."""
    yield b'{"kind": "PodList", "items": [\n'
    for number, pod in enumerate(pods.values()):
        yield b",\n" + encode_pod(pod) if number else encode_pod(pod)
    yield b"\n]}\n"


def encode_pod(pod: Pod) -> bytes:
    return msgspec.json.encode(_as_document(pod))


def _as_document(pod: Pod) -> Document:
    """The inverse of parse_pod, and so all that a snapshot tells about a pod."""
    metadata: Document = {"namespace": pod.key.namespace, "name": pod.key.name, "uid": pod.uid}
    if pod.deleting:
        metadata["deletionTimestamp"] = "1970-01-01T00:00:00Z"
    if pod.mirror:
        metadata["annotations"] = {MIRROR: pod.config_hash, CONFIG_HASH: pod.config_hash}
    if pod.created_at:
        metadata["creationTimestamp"] = datetime.fromtimestamp(pod.created_at, UTC)
    if pod.controller:
        kind, _, name = pod.controller.partition("/")
        metadata["ownerReferences"] = [Owner(kind, name, controller=True)]
    elif pod.of_daemon_set:
        metadata["ownerReferences"] = [Owner("DaemonSet")]
    status: Document = {"phase": pod.phase}
    if pod.dra_backed:
        status["extendedResourceClaimStatus"] = _ExtendedClaim(
            [*map(_Mapping, sorted(pod.dra_backed))]
        )
    if pod.qos_class:
        status["qosClass"] = pod.qos_class
    if pod.rejection:
        status |= {"reason": pod.rejection, "message": pod.rejection_message}
    inits = {container.name for container in pod.spec.containers if container.role != "app"}
    for name, container_id, running, allocated in pod.statuses:
        each: Document = {
            "name": name,
            "containerID": container_id,
            "state": {"running": {}} if running else {},
        }
        if allocated:
            each["allocatedResources"] = documents.quantities(allocated)
        field = "initContainerStatuses" if name in inits else "containerStatuses"
        status.setdefault(field, []).append(each)
    if pod.finished_at and pod.terminated:
        ended = _State(terminated=_Terminated(datetime.fromtimestamp(pod.finished_at, UTC)))
        status["containerStatuses"] = [{"state": ended}]
    spec = specs.as_document(pod.spec) | ({"schedulerName": pod.scheduler} if pod.scheduler else {})
    return {"metadata": metadata, "spec": spec, "status": status}

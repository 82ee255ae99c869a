"""What init containers and sidecars hold and the kubelet does not list.

It is added to a live, listed pod as one more container each. No id is added that any entry
lists already, since exporters would subtract it twice.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from shim.api import v1_pb2 as v1
from shim.core import holdings
from shim.core.checkpoints import Books
from shim.core.holdings import ExclusiveId, Holdings
from shim.core.pods import Pod, PodKey, Pods
from shim.core.reply import Entry, listed_ids

Containers = tuple[tuple[str, Holdings], ...]
Additions = Mapping[PodKey, Containers]


@dataclass(frozen=True, slots=True)
class _Completion:
    pod: Pod
    booked: Mapping[str, Holdings]
    containers: Containers
    ids: frozenset[ExclusiveId]
    entry: Entry | None


# What each entry would gain if it were alone on the node. Only speed depends on this.
_remembered: WeakKeyDictionary[Entry, _Completion] = WeakKeyDictionary()


def complete(
    entries: list[Entry], live: Mapping[PodKey, Entry], pods: Pods, books: Books
) -> tuple[list[Entry], Additions]:
    """`live` holds those of the entries whose pod is beyond doubt."""
    candidates = [
        (pod.key, entry, completion)
        for pod in pods.values()
        if pod.init_containers
        and (entry := live.get(pod.key))
        and (booked := books.held.get(pod.kubelet_uid))
        and (completion := _alone(entry, pod, booked)).entry
    ]
    if not candidates:
        return entries, {}
    taken = listed_ids(entries)
    completed, additions = {}, {}
    for key, entry, completion in sorted(candidates):
        if not taken.isdisjoint(completion.ids):
            completion = _complete(entry, completion.pod, completion.booked, taken)
        if completion.entry:
            taken |= completion.ids
            completed[entry], additions[key] = completion.entry, completion.containers
    return list(map(completed.get, entries, entries)), additions


def _alone(entry: Entry, pod: Pod, booked: Mapping[str, Holdings]) -> _Completion:
    known = _remembered.get(entry)
    if not known or (known.pod, known.booked) != (pod, booked):
        known = _remembered[entry] = _complete(entry, pod, booked, listed_ids([entry]))
    return known


def _complete(
    entry: Entry, pod: Pod, booked: Mapping[str, Holdings], taken: Set[ExclusiveId]
) -> _Completion:
    """Memory stays whole: reuse shrinks an init container's block in the checkpoint itself."""
    message = entry.message()
    listed = {container.name for container in message.containers}
    covered = {block.memory_type for block in message.memory}
    ids: frozenset[ExclusiveId] = frozenset()
    containers: Containers = ()
    for name in () if pod.terminated else pod.init_containers:
        if name in listed or not (held := booked.get(name)):
            continue
        new = held.ids() - taken - ids
        if unlisted := Holdings(
            tuple(cpu for cpu in held.cpus if cpu in new),
            tuple(device for device in held.devices if device[:2] in new),
            tuple(block for block in held.memory if block.resource not in covered),
        ):
            ids |= new
            containers += ((name, unlisted),)
    return _Completion(
        pod, booked, containers, ids, extend(entry, containers) if containers else None
    )


def extend(entry: Entry, containers: Containers) -> Entry:
    """Concatenated protobuf messages merge, so the kubelet's bytes stay as they are."""
    more = v1.PodResources(containers=[holdings.as_container(*each) for each in containers])
    return Entry(entry.raw + more.SerializeToString())


def devices_only(containers: Containers) -> Containers:
    """What v1alpha1 can say of them: devices, without zones."""
    return tuple(
        (name, Holdings(devices=tuple(sorted({d._replace(zones=()) for d in held.devices}))))
        for name, held in containers
        if held.devices
    )

"""What init containers and sidecars hold and the kubelet does not list.

It is added to a live, listed pod as one more container each. No id is added that any entry
lists already, since exporters would subtract it twice.
"""

from collections.abc import Mapping, Set
from functools import lru_cache

from shim.api import v1_pb2 as v1
from shim.core import holdings
from shim.core.checkpoints import Books
from shim.core.holdings import ExclusiveId, Holdings
from shim.core.pods import Pod, PodKey, Pods
from shim.core.reply import Entry

Containers = tuple[tuple[str, Holdings], ...]
Additions = Mapping[PodKey, Containers]


def find(entries: list[Entry], pods: Pods, books: Books, *, ambiguous: Set[PodKey]) -> Additions:
    candidates = {
        entry.key: unlisted
        for entry in entries
        if (pod := pods.get(entry.key))
        and pod.init_containers
        and entry.key not in ambiguous
        and (unlisted := _unlisted_containers(entry, pod, books))
    }
    if not candidates:
        return {}
    taken: set[ExclusiveId] = set().union(*[entry.ids for entry in entries])
    additions = {}
    for key in sorted(candidates):  # The kubelet's order is random; ours should not be.
        claimed = [(name, _claim(held, taken)) for name, held in candidates[key]]
        if containers := tuple((name, held) for name, held in claimed if held):
            additions[key] = containers
    return additions


def _unlisted_containers(entry: Entry, pod: Pod, books: Books) -> list[tuple[str, Holdings]]:
    booked = books.held.get(pod.kubelet_uid)
    if not booked or pod.terminated:
        return []
    listed = dict(entry.containers)
    covered = {block.resource for block in entry.pod_level.memory}
    unlisted = []
    for name in pod.init_containers:
        if name not in listed and (held := booked.get(name)):
            if covered:
                memory = tuple(block for block in held.memory if block.resource not in covered)
                held = held._replace(memory=memory)
            unlisted.append((name, held))
    return unlisted


def _claim(held: Holdings, taken: set[ExclusiveId]) -> Holdings:
    """Memory stays whole: reuse shrinks an init container's block in the checkpoint itself."""
    cpus = tuple(cpu for cpu in held.cpus if cpu not in taken)
    devices = tuple(device for device in held.devices if device[:2] not in taken)
    taken |= held.ids()
    return Holdings(cpus, devices, held.memory)


def add(entries: list[Entry], additions: Additions) -> list[Entry]:
    if not additions:
        return entries
    return [
        _extended(entry, additions[entry.key]) if entry.key in additions else entry
        for entry in entries
    ]


@lru_cache(maxsize=512)
def _extended(entry: Entry, containers: Containers) -> Entry:
    """Concatenated protobuf messages merge, so the kubelet's bytes stay as they are."""
    more = v1.PodResources(containers=[holdings.as_container(*each) for each in containers])
    return Entry(entry.raw + more.SerializeToString())


def devices_only(additions: Additions) -> Additions:
    """What v1alpha1 can say of the additions: devices, without zones."""
    return {
        key: tuple(
            (name, Holdings(devices=tuple(sorted({d._replace(zones=()) for d in held.devices}))))
            for name, held in containers
            if held.devices
        )
        for key, containers in additions.items()
    }

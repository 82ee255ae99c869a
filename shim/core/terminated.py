"""Which entries may be dropped.

Showing a dead pod wastes room; hiding a live one gets pods rejected. In doubt an entry stays.
"""

from collections.abc import Set
from enum import StrEnum

from shim.core import holdings
from shim.core.checkpoints import Books
from shim.core.pods import Pod, PodKey, Pods
from shim.core.reply import Entry, Reply


class Mode(StrEnum):
    OMIT = "omit"
    EMPTY = "empty"
    KEEP = "keep"


def suspects(reply: Reply, terminated: Pods, books: Books) -> dict[PodKey, Pod]:
    """The listed pods that are terminated, unless a live pod has taken the name since."""
    return {
        key: pod
        for key, pod in terminated.items()
        if key in reply.by_key
        and key not in reply.listed_twice
        and not (pod.mirror and _outdated_mirror(pod, reply.by_key[key], books))
    }


def _outdated_mirror(pod: Pod, entry: Entry, books: Books) -> bool:
    """An edited static pod runs before its old mirror goes, so even a GET would mislead.

    It shows in that the entry lists what is not booked under the mirror's hash.
    """
    if not books.uids or not entry.holds_anything:
        return False
    if pod.kubelet_uid not in books.uids:
        return True
    booked = holdings.combine(books.held.get(pod.kubelet_uid, {}).values())
    blocks = {block for block in entry.holdings.memory if block.size}
    return not (entry.holdings.ids() <= booked.ids() and blocks <= set(booked.memory))


def confirms(suspect: Pod, current: Pod | None) -> bool:
    """Whether a GET made after the kubelet's reply shows that no live pod has this name."""
    return not suspect.mirror if current is None else current.terminated


def remove(entries: list[Entry], dead: Set[Entry], mode: Mode) -> list[Entry]:
    if not dead or mode is Mode.KEEP:
        return entries
    if mode is Mode.EMPTY:
        return [entry.emptied if entry in dead else entry for entry in entries]
    return [entry for entry in entries if entry not in dead]


def missing_running_pods(reply: Reply, pods: Pods) -> list[PodKey]:
    """What a kubelet that has only just started still has to list."""
    absent = pods.keys() - reply.by_key.keys()
    return [key for key in absent if pods[key].under_way and not pods[key].deleting]


def is_another_node(reply: Reply, pods: Pods) -> bool:
    return bool(reply.entries) and reply.by_key.keys().isdisjoint(pods.keys())

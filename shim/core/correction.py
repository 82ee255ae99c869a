"""The corrections in their order. `serve` and the commands that inspect a node both end here."""

from collections.abc import Iterable
from dataclasses import dataclass

from shim.core import hidden, terminated
from shim.core.checkpoints import Books
from shim.core.pods import PodKey, Pods
from shim.core.reply import Entry, Reply
from shim.core.split import split_memory
from shim.core.terminated import Mode


@dataclass(frozen=True, slots=True)
class Correction:
    reply: Reply
    dead: dict[PodKey, Entry]
    additions: hidden.Additions
    entries: list[Entry]
    data: bytes


def correct(
    reply: Reply, *, dead: Iterable[PodKey], pods: Pods, books: Books, mode: Mode, split: bool
) -> Correction:
    dead_entries = {key: reply.by_key[key] for key in dead}
    entries = terminated.remove(reply.entries, set(dead_entries.values()), mode)
    additions: hidden.Additions = {}
    if books.held:
        live = reply.by_key.copy()
        for key in reply.listed_twice.union(dead_entries):
            del live[key]
        entries, additions = hidden.complete(entries, live, pods, books)
    if split:
        entries = split_memory(entries, books)
    return Correction(reply, dead_entries, additions, entries, reply.encode(entries))


def follow(alpha: Reply, later: Correction, *, ended: Pods, mode: Mode) -> bytes:
    """Correct a v1alpha1 reply as a later v1 reply was corrected.

    Its own entries show no CPUs or memory, so they cannot tell a pod from its namesake.
    """
    dead = {
        alpha.by_key[key]
        for key in terminated.suspects(alpha, ended, Books())
        if key in later.dead or key not in later.reply.by_key
    }
    devices = {key: hidden.devices_only(added) for key, added in later.additions.items()}
    return alpha.encode(
        [
            hidden.extend(entry, devices[entry.key]) if devices.get(entry.key) else entry
            for entry in terminated.remove(alpha.entries, dead, mode)
        ]
    )

"""A List reply as entries that keep the kubelet's bytes.

An entry never changes. A correction makes a new one, so the others go out exactly as they came.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from shim.api import v1_pb2 as v1
from shim.api.envelope_pb2 import Envelope, Ids
from shim.base import limits
from shim.model import holdings
from shim.model.holdings import Block, Containers, Device, ExclusiveId, Holdings
from shim.model.pods import PodKey

T = TypeVar("T")


class Entry:
    """One pod of a reply. What it holds is worked out only when someone asks."""

    _within: Holdings | None = None

    def __init__(self, raw: bytes, key: PodKey | None = None) -> None:
        self.raw = raw
        if key is None:
            message = self.message()
            key = PodKey(sys.intern(message.namespace), message.name)
        self.key = key
        self._derived: tuple[object, object, Entry | None] | None = None

    @classmethod
    def from_message(cls, message: v1.PodResources) -> "Entry":
        return cls(message.SerializeToString())

    @classmethod
    def empty(cls, key: PodKey, containers: Iterable[str]) -> "Entry":
        names = [v1.ContainerResources(name=name) for name in containers]
        message = v1.PodResources(name=key.name, namespace=key.namespace, containers=names)
        return cls(message.SerializeToString(), key)

    def message(self) -> v1.PodResources:
        return v1.PodResources.FromString(self.raw)

    @property
    def containers(self) -> Containers:
        containers = self.message().containers[:]
        return tuple([(each.name, holdings.from_message(each)) for each in containers])

    @cached_property
    def container_names(self) -> tuple[str, ...]:
        return tuple([sys.intern(each.name) for each in self.message().containers[:]])

    @property
    def container_total(self) -> Holdings:
        """What an exporter sees: it reads containers only."""
        return holdings.combine([held for _, held in self.containers])

    @cached_property
    def pod_level(self) -> Holdings:
        message = self.message()
        if not (message.cpu_ids or message.memory):
            return holdings.NOTHING
        memory = sorted(map(holdings.block_from_message, message.memory))
        return Holdings(cpus=tuple(sorted(message.cpu_ids)), memory=tuple(memory))

    def read_holdings(self) -> Holdings:
        """The holdings, uncached: decoded, a whole reply can take five times its size."""
        return holdings.with_pod_level(self.container_total, self.pod_level)

    holdings = cached_property(read_holdings)

    @cached_property
    def is_in_a_zone(self) -> bool:
        return any(map(_is_in_a_zone, self.message().containers))

    @cached_property
    def devices_in_zones(self) -> tuple[Device, ...]:
        """The devices that have a zone. Some plugins have an id with none for each MiB of a GPU."""
        groups = (group for each in self.message().containers for group in each.devices)
        in_zones = v1.ContainerResources(devices=[g for g in groups if g.topology.nodes])
        return holdings.from_message(in_zones).devices

    @cached_property
    def wide_blocks(self) -> tuple[Block, ...]:
        return tuple([block for block in self.read_holdings().memory if len(block.zones) > 1])

    @cached_property
    def holds_anything(self) -> bool:
        """Whether the entry has more than names. Unknown fields count: they may be a resource."""
        return len(self.raw) > len(Entry.empty(self.key, self.container_names).raw)

    @property
    def holds_resources(self) -> bool:
        """Whether the entry holds a known resource. Memory blocks of size 0 do not count."""
        held = self.holdings
        return bool(held._replace(memory=())) or any(block.size for block in held.memory)

    def is_within(self, saved: Holdings) -> bool:
        """Most pods keep what they have, so the latest yes is remembered."""
        if saved != self._within and not self.read_holdings().is_within(saved):
            return False
        self._within = saved
        return True

    @cached_property
    def emptied(self) -> "Entry":
        return Entry.empty(self.key, self.container_names)

    def extended(self, containers: Containers) -> "Entry":
        return self.derived(_extended, containers)

    def derived(self, make: Callable[["Entry", T], bytes], argument: T) -> "Entry":
        """The entry that `make` encodes. Most entries do not change, so the latest is cached."""
        if self._derived is None or self._derived[:2] != (make, argument):
            raw = make(self, argument)
            self._derived = make, argument, None if raw == self.raw else type(self)(raw, self.key)
        return self._derived[2] or self


class DecodedEntry(Entry):
    """An entry of a reply that is small enough to be kept decoded."""

    @cached_property
    def containers(self) -> Containers:
        return super().containers

    @cached_property
    def container_total(self) -> Holdings:
        return super().container_total

    @cached_property
    def holds_anything(self) -> bool:
        return bool(self.container_total) or super().holds_anything

    def read_holdings(self) -> Holdings:
        return self.holdings


def _is_in_a_zone(container: v1.ContainerResources) -> bool:
    return (
        bool(container.cpu_ids)
        or any(block.topology.nodes for block in container.memory)
        or any(group.device_ids and group.topology.nodes for group in container.devices)
    )


def _extended(entry: Entry, containers: Containers) -> bytes:
    """Concatenated protobuf messages merge, so the kubelet's bytes stay as they are."""
    more = v1.PodResources(containers=[holdings.as_container(*each) for each in containers])
    return entry.raw + more.SerializeToString()


def _batches(raws: list[bytes]) -> Iterator[list[bytes]]:
    """Protobuf copies what it works on, so a large reply goes through it in parts."""
    size = max(1, len(raws) * limits.MIB // max(limits.MIB, sum(map(len, raws))))
    return (raws[start : start + size] for start in range(0, len(raws), size))


def listed_ids(entries: Sequence[Entry]) -> Iterator[ExclusiveId]:
    for batch in _batches([entry.raw for entry in entries]):
        found = Ids.FromString(b"".join(batch))
        yield from found.cpu_ids[:]
        yield from found.containers.cpu_ids[:]
        for group in found.containers.devices:
            resource = group.resource_name
            yield from ((resource, id_) for id_ in group.device_ids)


@dataclass(frozen=True)
class Reply:
    """Replies of one reader are equal if they differ only in the order of pods and of ids."""

    entries: list[Entry] = field(compare=False)
    reordered: dict[Entry, bytes] = field(compare=False)  # Entries whose ids have a new order.
    unordered: frozenset[Entry]
    unknown_fields: bytes

    @cached_property
    def by_key(self) -> dict[PodKey, Entry]:
        return {entry.key: entry for entry in self.entries}

    @cached_property
    def listed_twice(self) -> frozenset[PodKey]:
        if len(self.by_key) == len(self.entries):
            return frozenset()
        counts = Counter(entry.key for entry in self.entries)
        return frozenset(key for key, count in counts.items() if count > 1)

    def raw(self, entry: Entry) -> bytes:
        return self.reordered.get(entry, entry.raw)

    def parts(
        self, replaced: Mapping[Entry, Entry | None], inserted: Iterable[Entry]
    ) -> Iterator[bytes]:
        """This reply encoded, with each entry that is not replaced in its own bytes and place."""
        kept = filter(None, [replaced.get(entry, entry) for entry in self.entries])
        for batch in _batches([self.raw(entry) for entry in (*kept, *inserted)]):
            yield Envelope(pod_resources=batch).SerializeToString()
        yield self.unknown_fields

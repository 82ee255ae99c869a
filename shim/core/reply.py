"""A List reply as entries that keep the kubelet's bytes.

An entry never changes. A correction makes a new one, so the others go out exactly as they came.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from google.protobuf.message import DecodeError

from shim.api import v1_pb2 as v1
from shim.api.envelope_pb2 import Envelope
from shim.core import holdings
from shim.core.documents import ShapeError
from shim.core.holdings import ExclusiveId, Holdings
from shim.core.pods import PodKey

_NO_IDS: frozenset[ExclusiveId] = frozenset()


class Entry:
    """One pod of a reply. What it holds is worked out only when someone asks."""

    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        message = self.message()
        self.key = PodKey(message.namespace, message.name)

    def message(self) -> v1.PodResources:
        return v1.PodResources.FromString(self.raw)

    @cached_property
    def containers(self) -> list[tuple[str, Holdings]]:
        return [(each.name, holdings.from_message(each)) for each in self.message().containers]

    @cached_property
    def pod_level(self) -> Holdings:
        message = self.message()
        memory = sorted(map(holdings.block_from_message, message.memory))
        return Holdings(cpus=tuple(sorted(message.cpu_ids)), memory=tuple(memory))

    @cached_property
    def holdings(self) -> Holdings:
        total = holdings.combine(held for _, held in self.containers)
        if not self.pod_level:
            return total
        covered = {block.resource for block in self.pod_level.memory}
        others = tuple(block for block in total.memory if block.resource not in covered)
        cpus = tuple(sorted({*total.cpus, *self.pod_level.cpus}))
        return total._replace(cpus=cpus, memory=self.pod_level.memory + others)

    @cached_property
    def ids(self) -> frozenset[ExclusiveId]:
        """Asked of every entry, and so read directly: `holdings` costs several times more."""
        message = self.message()
        found: list[ExclusiveId] = [*message.cpu_ids]
        for container in message.containers:
            found += container.cpu_ids
            for group in container.devices:
                found += [(group.resource_name, id_) for id_ in group.device_ids]
        return frozenset(found) if found else _NO_IDS

    @cached_property
    def emptied(self) -> "Entry":
        message = self.message()
        names = [v1.ContainerResources(name=each.name) for each in message.containers]
        bare = v1.PodResources(name=message.name, namespace=message.namespace, containers=names)
        return Entry(bare.SerializeToString())

    @cached_property
    def holds_anything(self) -> bool:
        """True for unknown fields too: they may be a new kind of resource."""
        return len(self.raw) > len(self.emptied.raw)


@dataclass(frozen=True, slots=True)
class Reply:
    data: bytes
    entries: list[Entry]
    by_key: dict[PodKey, Entry]
    listed_twice: frozenset[PodKey]
    unknown_fields: bytes

    def encode(self, entries: Sequence[Entry]) -> bytes:
        """This reply with other entries."""
        if entries == self.entries:
            return self.data
        envelope = Envelope(pod_resources=[entry.raw for entry in entries])
        return envelope.SerializeToString() + self.unknown_fields


class ReplyReader:
    """Parses replies, reusing recent entries: most of a node is the same from call to call."""

    def __init__(self) -> None:
        self._recent: dict[bytes, Entry] = {}

    def read(self, data: bytes) -> Reply:
        recent = self._recent
        try:
            envelope = Envelope.FromString(data)
            entries = [
                recent.get(raw) or recent.setdefault(raw, Entry(raw))
                for raw in envelope.pod_resources[:]
            ]
        except DecodeError as error:
            recent.clear()
            raise ShapeError(f"it is not a podresources reply: {error}") from None
        # The kubelet shuffles CPU ids, so one pod comes in several spellings.
        if len(recent) > 6 * len(entries) + 256:
            self._recent = {entry.raw: entry for entry in entries}

        by_key = {entry.key: entry for entry in entries}
        twice: frozenset[PodKey] = frozenset()
        if len(by_key) < len(entries):
            counts = Counter(entry.key for entry in entries)
            twice = frozenset(key for key, count in counts.items() if count > 1)
        envelope.ClearField("pod_resources")
        return Reply(data, entries, by_key, twice, envelope.SerializeToString())


def read_allocatable(data: bytes) -> Holdings:
    try:
        return holdings.from_message(v1.AllocatableResourcesResponse.FromString(data))
    except DecodeError as error:
        raise ShapeError(f"it is not a podresources reply: {error}") from None

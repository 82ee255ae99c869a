"""A List reply as entries that keep the kubelet's bytes.

An entry never changes. A correction makes a new one, so the others go out exactly as they came.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from google.protobuf.message import DecodeError

from shim.api import v1_pb2 as v1
from shim.api.envelope_pb2 import Envelope, Ids
from shim.core import holdings
from shim.core.documents import ShapeError
from shim.core.holdings import ExclusiveId, Holdings
from shim.core.pods import PodKey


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
    def emptied(self) -> "Entry":
        message = self.message()
        names = [v1.ContainerResources(name=each.name) for each in message.containers]
        bare = v1.PodResources(name=message.name, namespace=message.namespace, containers=names)
        return Entry(bare.SerializeToString())

    @cached_property
    def holds_anything(self) -> bool:
        """True for unknown fields too: they may be a new kind of resource."""
        return len(self.raw) > len(self.emptied.raw)


def listed_ids(entries: Sequence[Entry]) -> set[ExclusiveId]:
    found = Ids.FromString(b"".join([entry.raw for entry in entries]))
    groups = found.containers.devices
    devices = [(group.resource_name, id_) for group in groups for id_ in group.device_ids]
    return {*found.cpu_ids[:], *found.containers.cpu_ids[:], *devices}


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


class _Recent(dict[bytes, tuple[PodKey, Entry]]):
    """Parses on a miss, so that looking up a whole reply needs no loop in Python."""

    def __missing__(self, raw: bytes) -> tuple[PodKey, Entry]:
        entry = Entry(raw)
        pair = self[raw] = entry.key, entry
        return pair


class ReplyReader:
    """Parses replies, reusing recent entries: most of a node is the same from call to call."""

    def __init__(self) -> None:
        self._recent = _Recent()

    def read(self, data: bytes) -> Reply:
        try:
            envelope = Envelope.FromString(data)
            pairs = list(map(self._recent.__getitem__, envelope.pod_resources[:]))
        except DecodeError as error:
            self._recent.clear()
            raise ShapeError(f"it is not a podresources reply: {error}") from None
        # The kubelet shuffles CPU ids, so one pod comes in several spellings.
        if len(self._recent) > 6 * len(pairs) + 256:
            self._recent = _Recent((entry.raw, (key, entry)) for key, entry in pairs)

        by_key = dict(pairs)
        entries = list(by_key.values())
        twice: frozenset[PodKey] = frozenset()
        if len(by_key) < len(pairs):
            entries = [entry for _, entry in pairs]
            counts = Counter(key for key, _ in pairs)
            twice = frozenset(key for key, count in counts.items() if count > 1)
        envelope.ClearField("pod_resources")
        return Reply(data, entries, by_key, twice, envelope.SerializeToString())


def read_allocatable(data: bytes) -> Holdings:
    try:
        return holdings.from_message(v1.AllocatableResourcesResponse.FromString(data))
    except DecodeError as error:
        raise ShapeError(f"it is not a podresources reply: {error}") from None

"""The kubelet's replies.

Most of a node is the same from call to call, but its bytes are not: the kubelet takes pods, CPUs
and devices from Go's maps, which have no order. A reader gives the same Entry for each order.
"""

from google.protobuf.message import DecodeError

from shim import limits
from shim.api import v1_pb2 as v1
from shim.api.envelope_pb2 import Envelope
from shim.core.model.cache import check_count
from shim.core.model.reply import Entry, Reply
from shim.errors import FormatError

_SPARE_ENTRIES, _SPARE_BYTES = 4096, 2 * limits.MIB
_MAX_SORTED_BYTES = 2**13  # Sorting makes a copy. This is over a hundred devices.


class _Recent(dict[bytes, Entry]):
    """Parses on a miss, so that looking up a whole reply needs no loop in Python."""

    size = 0

    def __missing__(self, raw: bytes) -> Entry:
        return self.add(raw)

    def add(self, raw: bytes, known: Entry | None = None) -> Entry:
        in_order = _with_ids_in_order(raw) if len(raw) <= _MAX_SORTED_BYTES else raw
        entry = self[raw] = self[in_order] = known or self.get(in_order) or Entry(raw)
        self.size += len(raw)
        return entry


def _with_ids_in_order(raw: bytes) -> bytes:
    message = v1.PodResources.FromString(raw)
    message.cpu_ids.sort()
    for container in message.containers:
        container.cpu_ids.sort()
        container.devices.sort(key=v1.ContainerDevices.SerializeToString)
    in_order = message.SerializeToString()
    return raw if in_order == raw else in_order


class ReplyReader:
    def __init__(self) -> None:
        self._recent = _Recent()

    def read(self, data: bytes) -> Reply:
        recent = self._recent
        try:
            envelope = Envelope.FromString(data)
            check_count(len(envelope.pod_resources))
            raws = envelope.pod_resources[:]
            entries = list(map(recent.__getitem__, raws))
        except DecodeError as error:
            self._recent = _Recent()
            raise _not_a_reply(error) from None
        if len(recent) > 2 * len(raws) + _SPARE_ENTRIES or recent.size > len(data) + _SPARE_BYTES:
            self._recent = _Recent()
            for entry in entries:
                self._recent.add(entry.raw, entry)
        if len(unordered := frozenset(entries)) < len(entries):
            entries = list(map(Entry, raws))  # Two that are alike may be corrected differently.
            unordered = frozenset(entries)
        envelope.ClearField("pod_resources")
        return Reply(entries, raws, unordered, envelope.SerializeToString())


def parse_allocatable(data: bytes) -> v1.AllocatableResourcesResponse:
    try:
        return v1.AllocatableResourcesResponse.FromString(data)
    except DecodeError as error:
        raise _not_a_reply(error) from None


def _not_a_reply(error: DecodeError) -> FormatError:
    return FormatError(f"it is not a podresources reply: {error}")

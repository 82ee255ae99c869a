"""The kubelet's replies."""

from collections.abc import Callable, Iterable

from google.protobuf.message import DecodeError

from shim.api import v1_pb2 as v1
from shim.api.envelope_pb2 import Envelope
from shim.base import limits
from shim.base.errors import FormatError
from shim.model import holdings
from shim.model.cache import check_count
from shim.model.holdings import Device, Holdings
from shim.model.reply import DecodedEntry, Entry, Reply

_SPARE_ENTRIES, _SPARE_BYTES = 4096, 2 * limits.MIB
_SMALL_REPLY = limits.MIB  # Thousands of pods. Up to this, sorted and decoded copies are kept.


def parse_reply(data: bytes, entry_for: Callable[[bytes], Entry] | None = None) -> Reply:
    entry_for = entry_for or _kind_of_entry(data)
    try:
        envelope = Envelope.FromString(data)
        check_count(len(envelope.pod_resources))
        raws = envelope.pod_resources[:]
        entries = list(map(entry_for, raws))
    except DecodeError as error:
        raise _not_a_reply(error) from None
    if len(unordered := frozenset(entries)) < len(entries):
        return parse_reply(data)  # Two entries that are alike may be corrected differently.
    reordered = {entry: raw for entry, raw in zip(entries, raws, strict=True) if raw != entry.raw}
    envelope.ClearField("pod_resources")
    return Reply(entries, reordered, unordered, envelope.SerializeToString())


def _kind_of_entry(reply: bytes) -> type[Entry]:
    return DecodedEntry if len(reply) <= _SMALL_REPLY else Entry


class ReplyReader:
    """Gives the same Entry for a pod for as long as the pod is listed with the same holdings.

    Most of a node does not change from call to call, but its bytes do: the kubelet takes CPUs and
    devices from Go's maps, which have no order.
    """

    def __init__(self) -> None:
        self._recent = _Recent()

    def read(self, data: bytes) -> Reply:
        recent = self._recent
        recent.kind = _kind_of_entry(data)
        try:
            reply = parse_reply(data, recent.__getitem__)
        except FormatError:
            recent.keep_only([])
            raise
        too_many = len(recent) > 2 * len(reply.entries) + _SPARE_ENTRIES
        if too_many or recent.size > len(data) + _SPARE_BYTES:
            recent.keep_only(reply.entries)
        return reply


class _Recent(dict[bytes, Entry]):
    """Parses on a miss, so that looking up a whole reply needs no loop in Python."""

    size = 0
    kind: type[Entry] = DecodedEntry

    def __missing__(self, raw: bytes) -> Entry:
        in_order = self._in_order(raw)
        entry = self.get(in_order) or self.kind(raw)
        self[raw] = self[in_order] = entry
        self.size += len(raw)
        return entry

    def keep_only(self, entries: list[Entry]) -> None:
        self.clear()
        for entry in entries:
            self[entry.raw] = self[self._in_order(entry.raw)] = entry
        self.size = sum(len(entry.raw) for entry in entries)

    def _in_order(self, raw: bytes) -> bytes:
        if self.kind is not DecodedEntry:
            return raw
        message = v1.PodResources.FromString(raw)
        message.cpu_ids.sort()
        for container in message.containers:
            container.cpu_ids.sort()
            container.devices.sort(key=v1.ContainerDevices.SerializeToString)
        return message.SerializeToString()


def parse_allocatable(data: bytes) -> v1.AllocatableResourcesResponse:
    try:
        return v1.AllocatableResourcesResponse.FromString(data)
    except DecodeError as error:
        raise _not_a_reply(error) from None


def parse_holdings(data: bytes) -> Holdings:
    return holdings.from_message(parse_allocatable(data))


def parse_small_allocatable(data: bytes) -> Holdings | None:
    """Allocatable as holdings, or None if too large: some plugins have a device per MiB of GPU."""
    return None if len(data) > limits.DECODED_ALLOCATABLE_BYTES else parse_holdings(data)


def encode_devices(devices: Iterable[Device]) -> bytes:
    messages = map(holdings.device_as_message, devices)
    return v1.AllocatableResourcesResponse(devices=messages).SerializeToString()


def _not_a_reply(error: DecodeError) -> FormatError:
    return FormatError(f"it is not a podresources reply: {error}")

"""The shim's records of rejected pods, as it hands them over and as snapshots keep them."""

from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta, Raw

from shim.kube import documents, pods
from shim.model.pods import PodKey
from shim.model.rejections import Holder, Rejection, ZonesSeen
from shim.model.tally import Tally

_Seconds = Annotated[float, Meta(ge=0, le=1e10)]


class _Amount(msgspec.Struct):
    zone: int
    resource: str
    amount: Annotated[int, Meta(ge=0)]


class _Holder(msgspec.Struct):
    namespace: str
    name: str
    held: list[_Amount]
    hidden: list[_Amount]


class _Zones(msgspec.Struct):
    free: list[_Amount]
    holders: list[_Holder]


class _Record(msgspec.Struct):
    pod: Raw
    time: _Seconds
    zones: _Zones | None
    zones_age: _Seconds
    pods: int
    first_time: _Seconds


def parse(data: bytes) -> list[Rejection]:
    return [
        Rejection(
            pods.parse_pod(each.pod),
            each.time,
            _zones_seen(each.zones) if each.zones else None,
            each.zones_age,
            each.pods,
            each.first_time,
        )
        for each in documents.decode(data, list[_Record])
    ]


def encode(rejections: Iterable[Rejection]) -> bytes:
    records = [
        _Record(
            Raw(pods.encode_pod(each.pod)),
            each.time,
            _zones(each.zones) if each.zones else None,
            each.zones_age,
            each.pods,
            each.first_time,
        )
        for each in rejections
    ]
    return msgspec.json.encode(records) + b"\n"


def _zones_seen(zones: _Zones) -> ZonesSeen:
    holders = (
        Holder(PodKey(h.namespace, h.name), _tally(h.held), _tally(h.hidden)) for h in zones.holders
    )
    return ZonesSeen(_tally(zones.free), tuple(holders))


def _zones(seen: ZonesSeen) -> _Zones:
    holders = [_Holder(*h.key, _amounts(h.held), _amounts(h.hidden)) for h in seen.holders]
    return _Zones(_amounts(seen.free), holders)


def _tally(amounts: list[_Amount]) -> Tally:
    return Tally({(each.zone, each.resource): each.amount for each in amounts})


def _amounts(tally: Tally) -> list[_Amount]:
    return [
        _Amount(zone, name, amount) for (zone, name), amount in tally.items() if zone is not None
    ]

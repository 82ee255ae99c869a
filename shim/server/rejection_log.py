"""Keeps the zones as they were when the kubelet rejected a pod. The commands explain them."""

import logging
import re
import time
from collections import defaultdict, deque
from heapq import nlargest
from time import monotonic

from shim.corrections import balances
from shim.corrections.decision import Decision
from shim.model.pods import Pod, PodKey
from shim.model.rejections import Holder, Rejection, ZonesSeen, kind_of
from shim.model.tally import Slot, Tally, describe, tally
from shim.model.units import first_few, format_requests
from shim.server.decision_log import DecisionLog
from shim.server.podwatch import PodWatch

log = logging.getLogger(__name__)

_MAX_RECORDS = 50
_HOLDERS_OF_EACH = 8  # How many holders are kept for one resource in one zone.
_MAX_REQUESTS = 200  # A larger pod is only logged.
_LINES_A_MINUTE = 30
_RECOUNT_GAP = 1.0  # In a flood of rejections, the zones are counted again only this often.


class Rejections:
    def __init__(self, watch: PodWatch, decisions: DecisionLog) -> None:
        self._watch = watch
        self._decisions = decisions
        self._records: dict[tuple[str, ...], Rejection] = {}  # The least recent first.
        self._counted: tuple[float, ZonesSeen | None] = (0.0, None)  # When that state was seen.
        self._counted_at = 0.0
        self._logged_at = deque[float](maxlen=_LINES_A_MINUTE)
        self._unlogged = 0

    @property
    def records(self) -> list[Rejection]:
        return list(self._records.values())

    def note(self, pod: Pod) -> None:
        if not self._watch.synced.is_set():  # Rejections in the first list predate the shim.
            return
        key, now = kind_of(pod), time.time()
        earlier = self._records.pop(key, None)
        seen_at, seen = self._zones(is_repeat=earlier is not None)
        record = Rejection(
            pod,
            now,
            seen,
            zones_age=monotonic() - seen_at if seen else 0.0,
            pods=earlier.pods + 1 if earlier else 1,
            first_time=earlier.first_time if earlier else now,
        )
        if sum(1 + len(each.requests) for each in pod.spec.containers) <= _MAX_REQUESTS:
            self._records[key] = record
        if len(self._records) > _MAX_RECORDS:
            del self._records[next(iter(self._records))]
        if re.fullmatch("10*", str(record.pods)):
            self._log(record)

    def _log(self, record: Rejection) -> None:
        now, pod = monotonic(), record.pod
        if len(self._logged_at) == _LINES_A_MINUTE and now - self._logged_at[0] < 60:
            self._unlogged += 1
            return
        skipped = (
            f"; before this, {self._unlogged} such lines were left out" if self._unlogged else ""
        )
        log.warning("%s%s", _line(record), skipped, extra={"pod": str(pod.key), "uid": pod.uid})
        self._logged_at.append(now)
        self._unlogged = 0

    def _zones(self, *, is_repeat: bool) -> tuple[float, ZonesSeen | None]:
        """The zones as last seen. None in an outage: that state may be from after the rejection."""
        latest, seen_at = self._decisions.latest, self._decisions.latest_at
        if not latest or not self._watch.fresh:
            return 0.0, None
        may_keep = is_repeat and monotonic() < self._counted_at + _RECOUNT_GAP
        if self._counted[0] != seen_at and not may_keep:
            self._counted, self._counted_at = (seen_at, _count(latest)), monotonic()
        return self._counted


def _count(decision: Decision) -> ZonesSeen | None:
    allocatable, topology = decision.state.allocatable, decision.state.topology
    if allocatable is None:
        return None
    rows = balances.of(allocatable, decision, topology)
    free = Tally({(row.zone, row.resource): row.free for row in rows if row.zone is not None})
    by_slot = defaultdict[Slot, list[Holder]](list)
    for outcome in decision.holders:
        held, hidden = tally([outcome.held], topology), tally([outcome.hidden], topology)
        holder = Holder(outcome.key, +held, hidden)
        for slot in holder.held.keys() & free.keys():
            by_slot[slot].append(holder)
    kept: dict[PodKey, Holder] = {}
    for slot, holders in by_slot.items():
        largest = nlargest(_HOLDERS_OF_EACH, holders, key=lambda holder: holder.held[slot])
        kept |= {holder.key: holder for holder in largest}
    return ZonesSeen(free, tuple(kept[key] for key in sorted(kept)))


def _line(record: Rejection) -> str:
    pod, seen = record.pod, record.zones
    which = f", the last of {record.pods} like it," if record.pods > 1 else ""
    requests = [f"{each.name} ({format_requests(each.requests)})" for each in pod.spec.containers]
    line = f"the kubelet rejected {pod.key}{which} with {pod.rejection} ({pod.rejection_message})"
    line += f"; it requests [{first_few(requests, 10)}]"
    if not seen:
        return f"{line}; the zones were not seen"
    holders = [f"{each.key} ({'; '.join(describe(each.held))})" for each in seen.holders]
    free = "; ".join(describe(seen.free)) or "nothing"
    line += f"; {record.zones_age:.1f} s before, free: [{free}]"
    return f"{line}, held by: [{first_few(holders, 20)}]"

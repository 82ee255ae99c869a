"""One node: its shim's report, the pods that are assumed on top of it, and its reservations.

Only pods that may take from a zone are tracked. Each is in one of these stages:

    assume() ─▶ BINDING ─ no answer ─▶ UNSURE      forget() takes back a binding that was refused.
                   │                     │
                   ▼  the watch has it   │
    observe() ─▶ BOUND ◀─────────────────┘
                   │  it is being deleted, or its containers have exited
                   ▼
                 ENDING ─ it has terminated or gone ─▶ ENDED ─ a report lacks it ─▶ dropped

A pod is *assumed* until the confirmed report has it. A report is confirmed only if no admission
was under way when it was read, and it accounts for every tracked pod. Assumed pods are never
replayed on a later report, since room that has come free since could lead them to another zone.
"""

import sys
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from math import inf
from typing import NamedTuple

from shim.admission.state import Report
from shim.base.sharing import Memo, shared
from shim.model.pods import NO_RESOURCES, PodSpec, Resources
from shim.model.release import Release
from shim.scheduler import causes
from shim.scheduler.causes import Cause
from shim.scheduler.forecast import Forecast
from shim.scheduler.rejections import Rejections
from shim.scheduler.replay import Judgement, UnforeseenError
from shim.scheduler.reservations import Kind, Rank, Reservation
from shim.scheduler.shapes import Shape

_MEMO_SIZE = 32
_MAX_AHEAD = 32  # A pod behind more reservations waits until some of them are bound.


class Stage(Enum):
    BINDING = auto()
    UNSURE = auto()
    BOUND = auto()
    ENDING = auto()
    ENDED = auto()


class TrackedPod(NamedTuple):
    spec: PodSpec
    stage: Stage
    version: float = inf  # The resourceVersion at which the watch first had it on this node.
    is_resized: bool = False  # The kubelet may have admitted it with this spec or an earlier one.
    is_foreign: bool = False  # Another scheduler has placed the pod.


class NodeStatus(NamedTuple):
    capacity: Resources  # How many of each device the node has, healthy or not.
    allocatable: Resources
    release: Release | None = None


class Node:
    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        """`on_change` is called after each change that may alter a pod's verdict."""
        self.pods: dict[str, TrackedPod] = {}  # By UID.
        self.reservations: dict[str, Reservation] = {}  # By the pod's UID.
        # The UIDs of pods that are ending, tracked or not, until they are gone or overdue.
        self.leaving: frozenset[str] = frozenset()
        self.rejections = Rejections()
        self.allocatable: Resources = NO_RESOURCES
        # While the node has no reservation, a judgement's key is that of the pod's shape.
        self.judged = Memo[Hashable, Judgement](_MEMO_SIZE)
        self.victims = Memo[Hashable, list[str] | None](_MEMO_SIZE)  # From preemption.estimate.
        self._on_change = on_change
        self._lost: Cause | None = causes.NO_SHIM
        self._is_stalled = False
        self._capacity: Resources | None = None
        self._release: Release | None = None
        self._confirmed: Report | None = None
        self._latest: Report | None = None
        self._forecast: Forecast | Cause | None = None

    @property
    def trouble(self) -> Cause | None:
        """Why the node has no report that the extender can use, if it has none."""
        return self._lost or (causes.STALLED if self._is_stalled else None)

    @property
    def is_settled(self) -> bool:
        """Whether the latest report is confirmed, and no pod has been bound since."""
        latest = self._latest
        return bool(latest and latest is self._confirmed and self.pods.keys() <= latest.uids)

    @property
    def pins_memory(self) -> bool:
        return bool(self._latest and self._latest.state.allocatable.memory)

    @property
    def is_blank(self) -> bool:
        return self.trouble == causes.NO_SHIM and not self.pods and not self.reservations

    @property
    def foreign_holders(self) -> int:
        pods = self._latest.state.active_pods if self._latest else ()
        holders = (each.key.name for each in pods if each.held)
        return sum(uid in self.pods and self.pods[uid].is_foreign for uid in holders)

    def is_unseen(self, uid: str) -> bool:
        return uid in self.pods and self.pods[uid].version == inf

    def assume(self, uid: str, spec: PodSpec) -> None:
        self.pods[uid] = TrackedPod(spec, Stage.BINDING)
        self.changed()

    def forget(self, uid: str) -> None:
        if self.is_unseen(uid):
            del self.pods[uid]
            self.changed()

    def doubt(self, uid: str) -> None:
        """Note that the pod's Binding has had no answer, and so may still go through."""
        if self.is_unseen(uid):
            self.pods[uid] = self.pods[uid]._replace(stage=Stage.UNSURE)
            self.changed()

    def observe(
        self, uid: str, spec: PodSpec, stage: Stage, version: int, *, is_foreign: bool = False
    ) -> None:
        """Note that the API server has, or has had, the pod on this node at that version."""
        known = self.pods.get(uid)
        if known.stage is Stage.ENDED if known else stage is Stage.ENDED:
            return
        known = known or TrackedPod(spec, Stage.BINDING)
        is_resized = spec != known.spec
        if known.stage is not stage or is_resized:
            first_seen, is_resized = min(known.version, version), known.is_resized or is_resized
            self.pods[sys.intern(uid)] = TrackedPod(spec, stage, first_seen, is_resized, is_foreign)
            self.changed()

    def set_leaving(self, uid: str, *, is_leaving: bool) -> None:
        if (uid in self.leaving) != is_leaving:
            self.leaving ^= {uid}
            self.changed()

    def set_status(self, status: NodeStatus) -> None:
        self.allocatable = status.allocatable
        if (status.capacity, status.release) != (self._capacity, self._release):
            self._capacity, self._release = status.capacity, status.release
            self.changed()

    def receive(self, report: Report) -> None:
        self.rejections.note_kubelet(report.kubelet_started)
        self._latest, self._lost = report, None
        self.changed()

    def lose(self, trouble: Cause) -> None:
        self._latest, self._confirmed, self._lost = None, None, trouble
        self.changed()

    def stall(self) -> None:
        """Put the node in trouble until a report is confirmed, since none has been for long."""
        self._is_stalled, self._confirmed = True, None
        self.changed()

    def reserve(self, uid: str, reservation: Reservation) -> None:
        self.reservations[uid] = reservation
        self.judged.clear()

    def unreserve(self, uid: str) -> None:
        del self.reservations[uid]
        self._on_change()

    def ahead_of(self, uid: str, rank: Rank) -> tuple[Reservation, ...]:
        """The reservations ahead of the pod's own, or ahead of `rank` if it has none here."""
        own = self.reservations.get(uid)
        ahead = (r for r in self.reservations.values() if r.rank < (own.rank if own else rank))
        return tuple(sorted(ahead, key=lambda each: each.rank))

    def judge(
        self, shape: Shape, ahead: tuple[Reservation, ...] = (), kind: Kind = Kind.CHOSEN
    ) -> Judgement:
        """Whether a pod can reserve room here as that kind. CHOSEN means to be bound now."""
        key = (shape.key, kind, ahead) if self.reservations else shape.key
        if key not in self.judged:
            self.judged[key] = shared(self._judge(shape, ahead, kind))
        return self.judged[key]

    def forecast_for(self, shape: Shape) -> Forecast | Cause:
        """The node's forecast, or the cause for which a pod of that shape cannot use it."""
        if self._forecast is None:
            self._forecast = self.trouble or self._make_forecast() or causes.ADMITTING
        if isinstance(self._forecast, Cause):
            return self._forecast
        if reason := self.rejections.reason_to_refuse(shape):
            return causes.rejecting(reason)
        return self._forecast.unmodelled(shape) or self._forecast

    def lacks_room_for(self, shape: Shape) -> bool:
        """True if a forecast that exists already rules the pod out. False decides nothing."""
        return isinstance(self._forecast, Forecast) and self._forecast.lacks_room_for(shape)

    def changed(self) -> None:
        self._forecast = None
        self.judged.clear()
        self.victims.clear()
        if self.trouble:  # No replay needs the pods that have ended, and they would pile up.
            self.pods = {uid: pod for uid, pod in self.pods.items() if pod.stage is not Stage.ENDED}
        if self._latest and not self._latest.admitting:
            self._try_to_confirm(self._latest)
        self._on_change()

    def _try_to_confirm(self, report: Report) -> None:
        absent = self.pods.keys() - report.uids
        pods = map(self.pods.__getitem__, absent)
        if all(p.stage is Stage.ENDED and p.version <= report.pods_version for p in pods):
            self._confirmed, self._is_stalled = report, False
            self.leaving -= absent
            for uid in absent:
                del self.pods[uid]

    def _judge(self, shape: Shape, ahead: tuple[Reservation, ...], kind: Kind) -> Judgement:
        forecast = self.forecast_for(shape)
        if isinstance(forecast, Cause):
            return Judgement(forecast)
        judgement = forecast.judge(shape)
        if judgement.cause or not ahead:
            return judgement
        if len(ahead) < _MAX_AHEAD and forecast.has_place_for(Reservation(kind, shape), ahead):
            return judgement
        have_preempted = all(each.kind is Kind.PREEMPTED for each in ahead)
        return Judgement(causes.NOMINATED if have_preempted else causes.RESERVED)

    def _make_forecast(self) -> Forecast | None:
        """The forecast, or None if only the next report can tell what the kubelet has done."""
        confirmed, latest = self._confirmed, self._latest
        if not confirmed or not latest or not latest.has_same_kubelet_as(confirmed):
            return None
        if latest.uids - confirmed.uids - self.pods.keys():
            return None  # The shim has heard of a pod before the extender has.
        assumed = [(uid, pod) for uid, pod in self.pods.items() if uid not in confirmed.uids]
        if any(pod.stage is Stage.UNSURE or pod.is_resized for _, pod in assumed):
            return None
        assumed.sort(key=lambda each: each[1].version)
        leaving = (self.leaving & self.pods.keys()) | (confirmed.uids - latest.uids)
        untracked = confirmed.uids - self.pods.keys()
        state = replace(
            confirmed.state,
            capacity=self._capacity,
            release=self._release,
            has_passed_scheduler=True,
        )
        with suppress(UnforeseenError):
            return Forecast(
                confirmed.config,
                state,
                {uid: pod.spec for uid, pod in assumed},
                releasable=(leaving | untracked) - {""},
                leaving=leaving - {""},
            )
        return None

"""One node: its shim's report, the pods that are assumed on top of it, and whether one more fits.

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

For the same reason more room is not always better: an init container that gets a zone which has
just come free can tie its pod to one that is too small. So a pod that is ENDING or ENDED may or may
not have been released at each step of the replay, and a new pod has to fit in every such state.
"""

import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto
from itertools import chain, combinations
from math import inf
from typing import NamedTuple

from shim.admission.admit import admit
from shim.admission.hints import Budget, SearchLimitError
from shim.admission.state import KubeletState, Report, key_of
from shim.admission.verdict import Verdicts
from shim.base.sharing import shared
from shim.model.pods import Pod, PodKey, PodSpec, Resources
from shim.scheduler import causes, scores
from shim.scheduler.causes import Cause

_MAX_STATES = 64  # With more, the next pod waits for a report. That takes about a second.
_MAX_LEAVING = 4  # Of more pods than this, only each alone and all together are tried as gone.
_MAX_SHAPES = 32  # Whose judgements are remembered.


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
    is_ours: bool = False


class Shape(NamedTuple):
    """A pod's spec, with a key that is equal for specs that are."""

    key: str
    spec: PodSpec
    needs_zones: bool

    @classmethod
    def of(cls, spec: PodSpec) -> "Shape":
        return cls(shared(repr(spec)), spec, spec.may_take_from_zones)


class Judgement(NamedTuple):
    cause: Cause | None  # Why the kubelet may reject the pod if it is bound now. None if it cannot.
    score: int = 0


class _UnforeseenError(Exception):
    """What an admission leads to cannot be listed."""


class Node:
    def __init__(self) -> None:
        self.pods: dict[str, TrackedPod] = {}  # By UID.
        self.trouble: Cause | None = causes.NO_SHIM  # Why there is no report to go by.
        self._nominees: dict[str, PodSpec] = {}  # Pods that have preempted here, and wait.
        self._capacity: Resources | None = None
        self._confirmed: Report | None = None
        self._latest: Report | None = None
        self._states: list[KubeletState] | None = None
        self._judgements: dict[str, Judgement] = {}

    def assume(self, uid: str, spec: PodSpec) -> None:
        self.pods[uid] = TrackedPod(spec, Stage.BINDING, is_ours=True)
        self._changed()

    def forget(self, uid: str) -> None:
        if self.is_unseen(uid):
            del self.pods[uid]
            self._changed()

    def doubt(self, uid: str) -> None:
        """The request for this pod's binding has had no answer, and may still go through."""
        if self.is_unseen(uid):
            self.pods[uid] = self.pods[uid]._replace(stage=Stage.UNSURE)
            self._changed()

    @property
    def is_blank(self) -> bool:
        return self.trouble == causes.NO_SHIM and not self.pods and not self._nominees

    def is_unseen(self, uid: str) -> bool:
        return uid in self.pods and self.pods[uid].version == inf

    def observe(self, uid: str, spec: PodSpec, stage: Stage, version: int) -> None:
        """The API server has the pod on this node at that version, or has had it."""
        known = self.pods.get(uid)
        if not known and stage is Stage.ENDED:
            return
        known = known or TrackedPod(spec, Stage.BINDING)
        if known.stage not in (stage, Stage.ENDED):
            self.pods[sys.intern(uid)] = known._replace(
                stage=stage, version=min(known.version, version)
            )
            self._changed()

    def nominate(self, uid: str, spec: PodSpec | None) -> None:
        """None takes the nomination back."""
        self._nominees.pop(uid, None)
        self._nominees |= {uid: spec} if spec else {}
        self._changed()

    def set_capacity(self, capacity: Resources) -> None:
        if capacity != self._capacity:
            self._capacity = capacity
            self._changed()

    def receive(self, report: Report) -> None:
        self._latest, self.trouble = report, None
        self._changed()

    def lose(self, trouble: Cause) -> None:
        self._latest, self._confirmed, self.trouble = None, None, trouble
        self._changed()

    def judged(self, shape: Shape) -> Judgement | None:
        """The judgement that `judge` has made since the node last changed, if it has."""
        return self._judgements.get(shape.key)

    def judge(self, shape: Shape) -> Judgement:
        if shape.key not in self._judgements:
            if len(self._judgements) >= _MAX_SHAPES:
                self._judgements.clear()
            self._judgements[shape.key] = shared(self.judge_without((), shape.spec))
        return self._judgements[shape.key]

    def judge_without(self, victims: Collection[str], spec: PodSpec) -> Judgement:
        if self.trouble or not self._confirmed or not self.states:
            return Judgement(self.trouble or causes.ADMITTING)
        config, gone = self._confirmed.config, set(map(key_of, victims))
        if setting := next(config.unmodelled(with_cpus=spec.pinned), None):
            return Judgement(causes.unmodelled(setting))
        as_reported, *others = (state.without(gone) for state in self.states)
        try:
            verdict = self._admit(as_reported, spec).worst
            if not verdict.admitted:
                return Judgement(causes.of(verdict, spec, config))
            if not all(self._admit(state, spec).worst.admitted for state in others):
                return Judgement(causes.CHANGING)
            if not self._leaves_room_for_nominees(as_reported, spec):
                return Judgement(causes.NOMINATED)
        except _UnforeseenError:
            return Judgement(causes.TOO_MANY_WAYS)
        return Judgement(None, scores.of(verdict, as_reported))

    @property
    def states(self) -> list[KubeletState]:
        """Each that the kubelet may be in for the next pod. Empty if they cannot be listed."""
        if self._states is None:
            try:
                self._states = self._replay()
            except _UnforeseenError:
                self._states = []
        return self._states

    def _changed(self) -> None:
        self._states = None
        self._judgements.clear()
        latest = self._latest
        if not latest:  # Then no replay needs those that have ended, and no report may ever come.
            self.pods = {uid: pod for uid, pod in self.pods.items() if pod.stage is not Stage.ENDED}
        if not latest or latest.admitting:
            return
        reported = latest.uids
        absent = {uid: pod for uid, pod in self.pods.items() if uid not in reported}
        if all(
            p.stage is Stage.ENDED and p.version <= latest.pods_version for p in absent.values()
        ):
            self._confirmed = latest
            for uid in absent:
                del self.pods[uid]

    def _replay(self) -> list[KubeletState]:
        confirmed, latest = self._confirmed, self._latest
        if not confirmed or not latest or not latest.has_same_kubelet_as(confirmed):
            return []
        if latest.uids - confirmed.uids - self.pods.keys():
            return []  # The shim has heard of a pod before the extender has.
        assumed = [(uid, pod) for uid, pod in self.pods.items() if uid not in confirmed.uids]
        if any(pod.stage is Stage.UNSURE for _, pod in assumed):
            return []  # Nor is its place in the order known.
        states = [replace(confirmed.state, capacity=self._capacity)]
        for uid, pod in sorted(assumed, key=lambda each: each[1].version):
            before = self._with_releases(states)
            if len(before) > _MAX_STATES:
                return []
            states = _distinct(
                after for each in before for after in self._after(each, uid, pod.spec)
            )
        states = self._with_releases(states)
        return [] if assumed and len(states) > _MAX_STATES else states

    def _with_releases(self, states: list[KubeletState]) -> list[KubeletState]:
        """The first state stays the first."""
        return _distinct(
            state.without(gone) for state in states for gone in _subsets(self._leaving(state))
        )

    def _leaving(self, state: KubeletState) -> list[PodKey]:
        """The holders that the kubelet may have released, by the watch or by a later report."""
        reported = self._latest.uids if self._latest else ()
        confirmed = self._confirmed.uids if self._confirmed else ()

        def is_leaving(uid: str) -> bool:
            pod = self.pods.get(uid)
            is_no_longer_reported = uid in confirmed and uid not in reported
            return not pod or pod.stage in (Stage.ENDING, Stage.ENDED) or is_no_longer_reported

        return [
            p.key for p in state.active_pods if p.held and p.key.name and is_leaving(p.key.name)
        ]

    def _after(self, state: KubeletState, uid: str, spec: PodSpec) -> Iterator[KubeletState]:
        for verdict in self._admit(state, spec).possible:
            if not verdict.admitted:
                yield state
            for allocation in verdict.allocations:
                if allocation.by_chance:
                    raise _UnforeseenError
                yield state.with_pod(allocation.held_by(Pod(key_of(uid), uid)))

    def _admit(self, state: KubeletState, spec: PodSpec) -> Verdicts:
        assert self._confirmed
        try:
            verdicts = admit(state, spec, self._confirmed.config, Budget())
        except SearchLimitError:
            raise _UnforeseenError from None
        if not verdicts.complete and verdicts.worst.admitted:
            raise _UnforeseenError
        return verdicts

    def _leaves_room_for_nominees(self, state: KubeletState, spec: PodSpec) -> bool:
        """kube-scheduler keeps only the node's totals for a pod whose victims are on their way.

        A nominee with the same spec is the pod itself, or a replica that may as well have the room.
        """
        ahead = [n for n in self._nominees.values() if n.priority >= spec.priority and n != spec]
        emptied = state.without(self._leaving(state)) if ahead else state
        return all(
            self._admit(after, nominee).worst.admitted
            for nominee in ahead
            if self._admit(emptied, nominee).worst.admitted
            for after in self._after(emptied, "", spec)
        )


def _subsets(keys: list[PodKey]) -> Iterable[tuple[PodKey, ...]]:
    sizes = range(len(keys) + 1) if len(keys) <= _MAX_LEAVING else (0, 1, len(keys))
    return chain.from_iterable(combinations(keys, size) for size in sizes)


def _distinct(states: Iterable[KubeletState]) -> list[KubeletState]:
    found: dict[object, KubeletState] = {}
    for state in states:
        found.setdefault(
            tuple((p.key, p.held, p.memory_affinities) for p in state.active_pods), state
        )
    return list(found.values())

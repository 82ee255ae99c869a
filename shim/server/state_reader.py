"""Reads the state in which this node's kubelet will admit the next pod, for the extender.

The kubelet allocates to a pod step by step, and reports the pod's status afterwards. So a List
and the checkpoints have all of a pod only if the watch had its status before they were read.
"""

import logging
from dataclasses import dataclass, field, replace
from math import inf
from time import monotonic

from shim.admission.state import ActivePod, Report
from shim.base import limits
from shim.base.timing import Timing
from shim.corrections import kubelet_state, unread
from shim.corrections.decision import EVERY_CORRECTION, Decision, decide
from shim.feed import state_format
from shim.kube.watch import as_number
from shim.kubelet.checkpoint_cache import CheckpointCache, Current
from shim.kubelet.client import CallError
from shim.model.holdings import NOTHING
from shim.model.kubelet_config import PREFER_CLOSEST
from shim.model.pods import Pod, Pods
from shim.server.kubelet_facts import KubeletFacts
from shim.server.podwatch import PodWatch
from shim.server.service import PodResourcesService

log = logging.getLogger(__name__)


class _DoubtError(Exception):
    """Why the state cannot be relied on. The text goes into pods' events, and names no node."""


@dataclass(eq=False, kw_only=True)
class StateReader:
    facts: KubeletFacts
    service: PodResourcesService
    watch: PodWatch
    checkpoints: CheckpointCache | None
    timing: Timing
    _unsettled_since: float = inf  # A state with a pod in doubt can change with no event.
    _read_again_at: float = inf
    _seen: Current | None = None
    _doubt: str = ""
    _encoder: state_format.Encoder = field(default_factory=state_format.Encoder)

    async def read(self) -> bytes:
        self._unsettled_since = min(self._unsettled_since, monotonic())
        try:
            data = self._encoder.encode(await self._report())
            if len(data) > limits.STATE_BYTES:
                raise _DoubtError(f"its state is past the limit of {limits.STATE_BYTES >> 20} MiB")
            doubt = ""
        except _DoubtError as error:
            data, doubt = state_format.encode_doubt(str(error)), str(error)
        if doubt and doubt != self._doubt:
            log.warning("the scheduler sends no pinned pod to this node: %s", doubt)
        elif self._doubt and not doubt:
            log.info("the scheduler has this node's state again")
        self._doubt = doubt
        waited = monotonic() - self._unsettled_since
        self._read_again_at = monotonic() + waited / 2 if waited >= 0 else inf
        return data

    async def may_have_changed(self) -> bool:
        if monotonic() >= self._read_again_at:
            return True
        if self._doubt or not self.checkpoints:
            return False
        has_lost_kubelet = self.service.upstream.kubelet.connection().kubelet_started is None
        return (
            has_lost_kubelet or not self.watch.fresh or await self.checkpoints.read() != self._seen
        )

    async def _report(self) -> Report:
        if not self.checkpoints:
            raise _DoubtError("its shim reads no checkpoints")
        known, version = self.watch.cache.pods, as_number(self.watch.version)
        self._seen = await self.checkpoints.read()
        try:
            decision = await self.service.decision(monotonic() + self.timing.call)
        except CallError:
            raise _DoubtError("its kubelet does not answer, or has just started") from None
        if doubt := _doubt_about(decision, pods_are_fresh=self.watch.fresh):
            raise _DoubtError(doubt)
        seen = decision.state
        facts = await self.facts.learn(seen.kubelet_started)
        if not facts:
            raise _DoubtError("its kubelet's settings are not known")
        if not decision.options.split_memory or seen.reserved_cpus != facts.reserved_cpus:
            decision = decide(replace(seen, reserved_cpus=facts.reserved_cpus), EVERY_CORRECTION)
        state, config = kubelet_state.of(decision, facts.layout, facts.distances), facts.config
        if not state.cpu_layout or (PREFER_CLOSEST in config.options and not state.distances):
            raise _DoubtError("its cores, or the distances of its zones, are not known")
        pods = _pods_for_zones(decision)
        active = [each for each in state.active_pods if each.held]
        idle = pods.keys() - {each.pod.uid for each in active if each.pod}
        active += [ActivePod(pods[uid].key, pods[uid], NOTHING) for uid in idle]
        admitting = not all(_was_admitted(pod, known) for pod in pods.values())
        if all(each.status.is_surely_live for each in decision.holders):
            self._unsettled_since = inf
        state = replace(state, active_pods=tuple(active))
        return Report(state, config, version, admitting, round(seen.kubelet_started))


def bearing_of(pod: Pod | None) -> object:
    """All of a pod that bears on the state. An event that leaves this alone needs no new one."""
    if not pod or pod.terminated or pod.deleted or not pod.may_take_from_zones:
        return None
    has_init = any(each.role == "init" for each in pod.spec.containers)  # It gives memory back.
    return pod.uid, pod.spec, pod.admitted, pod.terminal_phase, has_init and pod.statuses


def _doubt_about(decision: Decision, *, pods_are_fresh: bool) -> str:
    state = decision.state
    if not pods_are_fresh or not state.knows_phases:
        return "its shim cannot watch the pods"
    if state.allocatable is None or state.health_unknown:
        return "its kubelet has not told what it has to give"
    if not state.topology.keys() >= set(state.allocatable.cpus):
        return "the zones of its CPUs are not known"
    if (state.checkpoints and state.checkpoints.stale) or any(unread.files(state)):
        return "a checkpoint of its kubelet cannot be read"
    if any(o.is_unknown_in(state) and o.held for o in decision.holders):
        return "its kubelet lists a pod that its shim does not know yet"
    return ""


def _pods_for_zones(decision: Decision) -> dict[str, Pod]:
    watched = (decision.state.pods or {}).values()
    unwatched = (o.pod for o in decision.holders if o.pod and o.key in decision.state.lookups)
    pods = (*watched, *unwatched)
    return {p.uid: p for p in pods if p.may_take_from_zones and not (p.terminated or p.deleted)}


def _was_admitted(pod: Pod, known: Pods) -> bool:
    before = known.get(pod.key)
    return before is not None and before.uid == pod.uid and not before.awaits_admission

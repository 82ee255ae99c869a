"""Admissions on one kubelet, within a budget of steps, so that none holds up the extender."""

from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from shim.admission.admit import admit
from shim.admission.demand import Demand
from shim.admission.hints import Budget, SearchLimitError
from shim.admission.state import KubeletState, key_of
from shim.admission.verdict import Allocation, Verdicts
from shim.base.sharing import Memo, shared
from shim.model.kubelet_config import KubeletConfig, Policy
from shim.model.pods import Pod, PodKey, PodSpec
from shim.scheduler import causes, scores
from shim.scheduler.causes import Cause
from shim.scheduler.scores import Score
from shim.scheduler.shapes import Shape

_MAX_SUCCESSORS = 256
_MAX_DEVICES_KEPT = 256  # The memo would keep a copy of a larger machine for each failed device.
_UNNAMED = Pod(key_of(""), "")


class Judgement(NamedTuple):
    cause: Cause | None  # Why the pod may not be bound to the node now. None if it may.
    score: Score = Score()


class UnforeseenError(Exception):
    """The outcomes of an admission cannot all be listed, or not within the budget."""


# Many nodes of a fleet have the same room, such as its empty ones, and so share their judgements.
_judgements = Memo[Hashable, Judgement](20_000)
# An allocation also depends on which ids are free. Its key has the spec's id, so it keeps the spec.
_allocations = Memo[Hashable, tuple[PodSpec, list[Allocation | None]]](2_000)


class Replay:
    def __init__(self, config: KubeletConfig, budget: Budget) -> None:
        self._config = config
        self._budget = budget
        # A key has a state's id and a step from that state, so the entry keeps the state alive.
        self._successors = Memo[Hashable, tuple[KubeletState, list[KubeletState]]](_MAX_SUCCESSORS)

    def under(self, policy: Policy) -> "Replay":
        """A replay under another topology policy, on the same budget."""
        return Replay(replace(self._config, policy=policy), self._budget)

    def renew(self) -> None:
        """Start a new budget of steps, for the next judgement."""
        self._budget = Budget()

    def judge(self, state: KubeletState, shape: Shape) -> Judgement:
        """The kubelet's verdict on a pod of that shape, if the kubelet is in that state."""
        self.charge(state)
        key = state.room, self._config.key, shape.key
        if key not in _judgements:
            _judgements[key] = shared(self._judge(state, shape))
        return _judgements[key]

    def outcomes(self, state: KubeletState, spec: PodSpec, pod: Pod) -> Iterator[KubeletState]:
        """Each state that the pod's admission can lead to. A rejection changes nothing."""
        for allocation in self._allocations(state, spec):
            if allocation and allocation.by_chance:
                raise UnforeseenError
            yield state.with_pod(allocation.held_by(pod)) if allocation else state

    def after(self, state: KubeletState, shape: Shape) -> list[KubeletState]:
        """The states that a reserved pod can lead to, cached for replays that begin alike."""
        key = id(state), shape.key
        if key not in self._successors:
            self._successors[key] = state, list(self.outcomes(state, shape.spec, _UNNAMED))
        return self._successors[key][1]

    def without(self, state: KubeletState, gone: Collection[PodKey]) -> KubeletState:
        key = id(state), frozenset(gone)
        if key not in self._successors:
            self._successors[key] = state, [state.without(gone)]
        return self._successors[key][1][0]

    def verdicts(self, state: KubeletState, spec: PodSpec) -> Verdicts:
        with _within_the_budget():
            verdicts = admit(state, spec, self._config, self._budget)
        if not verdicts.complete and verdicts.worst.admitted:
            raise UnforeseenError
        return verdicts

    def charge(self, state: KubeletState) -> None:
        """Spend steps for reading the state, which is slow on a node with thousands of devices."""
        held = sum(len(each.held.devices) for each in state.active_pods)
        with _within_the_budget():
            self._budget.spend(1 + (len(state.allocatable.devices) + 4 * held) // 16)

    def _allocations(self, state: KubeletState, spec: PodSpec) -> list[Allocation | None]:
        """Each allocation that the kubelet may make for the pod. None stands for a rejection."""
        self.charge(state)
        taken = state.taken
        ids = frozenset(taken.cpus), frozenset(device.key for device in taken.devices)
        key = state.machine, state.room, ids, self._config.key, id(spec)
        if key not in _allocations:
            verdicts = self.verdicts(state, spec)
            if not verdicts.complete:
                raise UnforeseenError
            found = [each for one in verdicts.possible for each in one.allocations or [None]]
            if len(state.allocatable.devices) > _MAX_DEVICES_KEPT:
                return found
            _allocations[key] = spec, found
        return _allocations[key][1]

    def _judge(self, state: KubeletState, shape: Shape) -> Judgement:
        verdicts = self.verdicts(state, shape.spec)
        if not verdicts.worst.admitted:
            return Judgement(causes.of(verdicts.worst, shape.spec, self._config))
        with _within_the_budget():
            demand = Demand.of(shape.spec, state, self._config)
            score = min(scores.of(v, demand, state, self._budget) for v in verdicts.possible)
        if shape.must_be_aligned and not score.grade.pins_cpus:
            return Judgement(causes.NOT_PINNED)
        if shape.must_be_aligned and not score.grade.is_aligned:
            return Judgement(causes.NOT_ALIGNED)
        return Judgement(None, shared(score))


@contextmanager
def _within_the_budget() -> Iterator[None]:
    try:
        yield
    except SearchLimitError:
        raise UnforeseenError from None

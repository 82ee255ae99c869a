"""The states that a kubelet may be in when its next pod comes, and what follows for that pod.

More room is not always better: an init container that gets a zone which has just come free can tie
its pod to one that is too small. So each pod that is ending may or may not have been released at
each step of the replay, and a new pod has to fit in every state that results.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import combinations

from shim.admission.demand import Demand
from shim.admission.hints import Budget
from shim.admission.state import KubeletState, key_of
from shim.base.sharing import Memo
from shim.model.kubelet_config import KubeletConfig, Policy
from shim.model.pods import Pod, PodKey, PodSpec
from shim.model.units import is_extended
from shim.scheduler import causes
from shim.scheduler.causes import Cause
from shim.scheduler.replay import Judgement, Replay, UnforeseenError
from shim.scheduler.reservations import Kind, Reservation, Room
from shim.scheduler.shapes import Shape

_MAX_STATES = 64
_REPLAY_STEPS = 6_000  # A judgement's own steps come on top, and the sum has to stay short.

_empty_nodes = Memo[bytes, KubeletState](16)  # By room. The nodes of one kind share one.


class Forecast:
    def __init__(
        self,
        config: KubeletConfig,
        state: KubeletState,
        assumed: Mapping[str, PodSpec],
        *,
        releasable: Collection[str],
        leaving: Collection[str],
    ) -> None:
        """Replay the assumed pods on the state, in their order. Raises UnforeseenError.

        The kubelet may release a `releasable` pod at any time, and will release a `leaving` one.
        """
        self._config = config
        self._replay = replay = Replay(config, Budget(_REPLAY_STEPS))
        self._releasable = frozenset(map(key_of, releasable))
        self._leaving = frozenset(map(key_of, leaving))
        self._before_releases = [state]
        for uid, spec in assumed.items():
            pod, befores = Pod(key_of(uid), uid), self._with_releases(self._before_releases)
            outcomes = (after for each in befores for after in replay.outcomes(each, spec, pod))
            self._before_releases = _distinct(outcomes)

    def unmodelled(self, shape: Shape) -> Cause | None:
        if not shape.spec.pod_requests and self._config.is_all_modelled:  # This is the usual case.
            return None
        setting = next(self._demand(shape).unmodelled(self._before_releases[0], self._config), None)
        return causes.unmodelled(setting) if setting else None

    def judge(self, shape: Shape) -> Judgement:
        """The verdict on a pod that has no reservation ahead of it."""
        self._replay.renew()
        try:
            judgement = self._replay.judge(self._before_releases[0], shape)
        except UnforeseenError:
            return Judgement(causes.TOO_MANY_WAYS)
        if judgement.cause:
            return Judgement(self._why_never(shape) or judgement.cause)
        with suppress(UnforeseenError):
            needs_releases = self._releasable and not self._gains_by_room(shape)
            states = self._states if needs_releases else self._before_releases
            if not any(self._replay.judge(state, shape).cause for state in states[1:]):
                return judgement
        return Judgement(causes.CHANGING)

    def has_place_for(self, newcomer: Reservation, ahead: Sequence[Reservation]) -> bool:
        """Whether the pod fits beside the reservations, within what `judge` left of its budget."""
        with suppress(UnforeseenError):
            return all(
                Room(self._replay, state, self._leaving).has_place_for(newcomer, ahead)
                for state in self._states
            )
        return False

    def will_have_place_for(
        self, preemptor: Reservation, ahead: Sequence[Reservation], budget: Budget
    ) -> bool:
        """Whether the pod fits once its victims and the leaving pods have gone."""
        assert preemptor.kind is Kind.PREEMPTED
        replay = Replay(self._config, budget)  # A search's many states must not stay in memory.
        return all(
            Room(replay, state, self._leaving).has_place_for(preemptor, ahead)
            for state in self._before_releases
        )

    def lacks_room_for(self, shape: Shape) -> bool:
        """True if some container cannot fit, found without a replay. False decides nothing."""
        most = self._most_for_a_container
        return any(amount > most.get(name, amount) for name, amount in shape.largest)

    @cached_property
    def _most_for_a_container(self) -> dict[str, int]:
        state = self._before_releases[0]
        free = Counter[tuple[int | None, str]](dict.fromkeys(state.machine.memory, 0))
        free.update(state.free_memory)
        free.update(dict.fromkeys(((None, name) for name in state.all_devices), 0))
        free.update({(None, "cpu"): 0} if state.allocatable.cpus else {})
        free.update((state.topology[cpu], "cpu") for cpu in state.free_cpus)
        for (name, attached), devices in state.free_devices.items():
            zone = attached.bit_length() - 1 if attached.bit_count() == 1 else None
            free[zone, name] += len(devices)
        is_confined = self._config.policy is Policy.SINGLE_NUMA_NODE
        most: dict[str, int] = {}
        for name in {name for _, name in free} - state.dra_backed:
            in_zones = [n for (zone, each), n in free.items() if each == name and zone is not None]
            of_zones = max(in_zones, default=0) if is_confined else sum(in_zones)
            most[name] = of_zones + free[None, name]
        return most

    @cached_property
    def _states(self) -> list[KubeletState]:
        return self._with_releases(self._before_releases)

    def _with_releases(self, states: list[KubeletState]) -> list[KubeletState]:
        """Each state, less each subset of its releasable pods. The first result has lost none."""
        if not self._releasable:
            return states
        found: list[KubeletState] = []
        for state in states:
            keys = [p.key for p in state.active_pods if p.held and p.key in self._releasable]
            if len(found) + 2 ** len(keys) > _MAX_STATES:
                raise UnforeseenError
            found += (state.without(gone) for gone in _subsets(keys))
        for state in found:
            self._replay.charge(state)
        return _distinct(found)

    def _gains_by_room(self, shape: Shape) -> bool:
        """Whether more room can only help the pod, since no earlier container fixes its zone."""
        spec = self._demand(shape).managed
        if self._config.policy.is_strict:
            takers = [c for c in spec.containers if spec.pinned or any(map(is_extended, c.limits))]
            return len(takers) < 2
        joins_memory_groups = spec.pinned and bool(self._before_releases[0].allocatable.memory)
        return not joins_memory_groups and not shape.must_be_aligned

    def _why_never(self, shape: Shape) -> Cause | None:
        """The cause, if the node would refuse the pod even with no other pod on it."""
        with suppress(UnforeseenError):
            if cause := self._replay.judge(self._empty, shape).cause:
                return causes.even_when_empty(cause, self._policy_that_admits(shape))
        return None

    def _policy_that_admits(self, shape: Shape) -> Policy | None:
        for policy in self._config.policy.laxer:
            with suppress(UnforeseenError):
                if not self._replay.under(policy).judge(self._empty, shape).cause:
                    return policy
        return None

    def _demand(self, shape: Shape) -> Demand:
        return Demand.of(shape.spec, self._before_releases[0], self._config)

    @cached_property
    def _empty(self) -> KubeletState:
        """What the checkpoints have lost stays taken, since no waiting brings it back."""
        empty = replace(self._before_releases[0], active_pods=())
        if empty.room not in _empty_nodes:
            _empty_nodes[empty.room] = empty
        return _empty_nodes[empty.room]


def _subsets(keys: list[PodKey]) -> Iterable[tuple[PodKey, ...]]:
    return (each for size in range(len(keys) + 1) for each in combinations(keys, size))


def _distinct(states: Iterable[KubeletState]) -> list[KubeletState]:
    first, *others = states
    found: dict[object, KubeletState] = {}
    for state in (first, *others) if others else ():
        holders = tuple((p.key, p.held, p.memory_affinities) for p in state.active_pods)
        found.setdefault(holders, state)
    return list(found.values()) or [first]

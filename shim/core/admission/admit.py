"""One admission, step by step, and again for each other branch that the kubelet might take."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

from shim.core.admission import totals
from shim.core.admission.bitmask import zones_of
from shim.core.admission.config import Config, Policy, Scope
from shim.core.admission.cpu_manager import CpuManager
from shim.core.admission.device_manager import DeviceManager
from shim.core.admission.hints import ResourceHints, TopologyHint
from shim.core.admission.memory_manager import GroupError, MemoryManager
from shim.core.admission.provider import Amounts, HintProvider, RejectedError
from shim.core.admission.state import KubeletState
from shim.core.admission.topology_manager import merge
from shim.core.admission.verdict import Failure, Placement, Verdict, Verdicts
from shim.core.model.pods import Container, PodSpec
from shim.core.model.units import count

_MAX_RUNS = 24

_Requests = dict[HintProvider, Amounts]


class _Fork(NamedTuple):
    """A run that is still to be made."""

    branches: tuple[int, ...]  # To follow in turn. After them, it takes the first of each.
    cause: str  # What the last of them depends on.


def admit(state: KubeletState, spec: PodSpec, config: Config) -> Verdicts:
    verdicts: dict[tuple[object, ...], Verdict] = {}
    causes: set[str] = set()
    pending = deque[tuple[_Fork, Verdict | None]]([(_Fork((), ""), None)])
    for _ in range(_MAX_RUNS):
        fork, parent = pending.popleft()
        admission = _Admission(state, spec, config, fork.branches)
        verdict = admission.run()
        if parent and verdict.result != parent.result:
            causes.add(fork.cause)
        same = verdicts.get(verdict.result, verdict)
        containers = tuple(map(Placement.joined, same.containers, verdict.containers))
        verdicts[verdict.result] = replace(same, containers=containers)
        pending += [(each, verdict) for each in admission.forks]
        if not pending:
            break
    return Verdicts(list(verdicts.values()), sorted(causes))


class _Admission:
    def __init__(
        self, state: KubeletState, spec: PodSpec, config: Config, branches: tuple[int, ...]
    ) -> None:
        self.forks: list[_Fork] = []
        self._state = state
        self._spec = spec
        self._config = config
        self._to_follow = deque(branches)
        self._followed: list[int] = []
        self._init_zones = 0
        self._standing: Failure | None = None  # What to report if the current step rejects.
        pinned = spec.guaranteed and not spec.pod_requests
        self._devices = DeviceManager(state, self._branch)
        self._cpus = CpuManager(
            state, self._branch, pinned=pinned, whole_cores=config.full_pcpus_only
        )
        self._memory = MemoryManager(state, self._branch, pinned=pinned)
        self._providers: tuple[HintProvider, ...] = (self._devices, self._cpus, self._memory)

    def run(self) -> Verdict:
        try:
            placements = self._place_containers()
            self._standing = None
            totals.check(self._state, self._spec)
        except RejectedError as error:
            failure = self._standing
            if failure and isinstance(error, GroupError):
                failure = failure._replace(breaks_a_group=True)
            return Verdict(error.reason, (), str(error), failure)
        return Verdict(containers=placements)

    def _place_containers(self) -> tuple[Placement, ...]:
        """Scope.Admit"""
        pod_hint = None
        if self._config.scope is Scope.POD:
            requests = {each: self._requested_by_pod(each) for each in self._providers}
            self._note_standing(None, requests)
            pod_hint = self._best_hint(requests)
        placements = []
        for container in self._spec.containers:
            requests = {each: each.requested(container) for each in self._providers}
            self._note_standing(container.name, requests)
            placements.append(self._allocate(container, pod_hint or self._best_hint(requests)))
        return tuple(placements)

    def _best_hint(self, requests: _Requests) -> TopologyHint:
        """calculateAffinity"""
        hints: dict[str, ResourceHints] = {}
        for provider, requested in requests.items():
            hints |= provider.topology_hints(requested)
        policy = self._config.policy
        best = merge(list(hints.values()), policy, self._state.all_zones)
        if not best:
            raise RejectedError("TopologyAffinityError", _why_no_hint(hints, policy))
        return best

    def _allocate(self, container: Container, hint: TopologyHint) -> Placement:
        """allocateAlignedResources"""
        devices = self._devices.allocate(container, hint)
        cpus = self._cpus.allocate(container, hint)
        memory = self._memory.allocate(container, hint)
        if container.role == "init":
            self._init_zones |= cpus | devices
        zones = memory or cpus | devices
        return Placement(container.name, zones_of(zones), zones_of(cpus), zones_of(devices))

    def _requested_by_pod(self, provider: HintProvider) -> Amounts:
        names: list[str] = []
        for container in self._spec.containers:
            # The memory manager overlooks what only init containers and sidecars ask for.
            if container.role == "app" or provider is not self._memory:
                names += provider.requested(container)

        def peak(name: str) -> int:
            return self._spec.peak(lambda container: provider.requested(container).get(name, 0))

        return {name: peak(name) for name in names}

    def _note_standing(self, container: str | None, requests: _Requests) -> None:
        requested: dict[str, int] = {}
        available: dict[tuple[int, str], int] = {}
        for provider, amounts in requests.items():
            requested |= amounts
            for name in amounts:
                available |= {(zone, name): n for zone, n in provider.available(name).items()}
        groups, init_zones = dict(self._memory.groups), zones_of(self._init_zones)
        self._standing = Failure(container, requested, available, groups, init_zones)

    def _branch(self, branches: int, cause: str) -> int:
        if self._to_follow:
            index = self._to_follow.popleft()
        else:
            index = 0
            self.forks += [_Fork((*self._followed, other), cause) for other in range(1, branches)]
        self._followed.append(index)
        return index


def _why_no_hint(hints: dict[str, ResourceHints], policy: Policy) -> str:
    sizes = {name: each.min_affinity_size for name, each in hints.items()}
    if policy is not Policy.RESTRICTED or len(set(sizes.values())) == 1:
        return f"no zones that the {policy} policy allows have all that it asks for"
    needs = ", ".join(f"{name} {count(size, 'zone')}" for name, size in sizes.items())
    return (
        "the restricted policy wants all resources to need as many zones as each other,"
        f" even on an empty node, and they need: {needs}"
    )

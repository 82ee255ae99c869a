"""One admission, step by step, and again for each other branch that the kubelet might take."""

from collections import deque
from collections.abc import Sequence

from shim.admission import totals
from shim.admission.bitmask import zones_of
from shim.admission.branches import Branches, Fork
from shim.admission.cpu_manager import CpuManager
from shim.admission.demand import Demand
from shim.admission.device_manager import DeviceManager
from shim.admission.hints import Budget, ResourceHints, SearchLimitError, TopologyHint
from shim.admission.memory_manager import GroupError, MemoryManager
from shim.admission.provider import HANGS, Amounts, Attempt, HintProvider, RejectedError, Restored
from shim.admission.state import KubeletState
from shim.admission.topology_manager import HintMerger
from shim.admission.verdict import Allocation, Failure, Placement, Verdict, Verdicts
from shim.model.holdings import Holdings
from shim.model.kubelet_config import PREFER_CLOSEST, KubeletConfig, Policy, Scope
from shim.model.pods import Container, PodSpec
from shim.model.units import count

_Requests = dict[HintProvider, Amounts]


def admit(
    state: KubeletState,
    spec: PodSpec,
    config: KubeletConfig,
    budget: Budget,
    restored: Restored | None = None,
) -> Verdicts:
    """Every possible verdict. Raises SearchLimitError if the budget does not last for one run."""
    verdicts: dict[tuple[object, ...], Verdict] = {}
    causes: set[str] = set()
    hints: list[list[ResourceHints]] = []
    demand, are_all_noted = Demand.of(spec, state, config), True
    pending = deque[tuple[Fork, Verdict | None]]([(Fork(), None)])
    while pending:
        fork, parent = pending[0]
        branches = Branches(fork, state.release)
        attempt = Attempt(state, demand.managed, config, branches, budget, restored)
        admission = _Admission(attempt, demand)
        try:
            verdict = admission.run()
        except SearchLimitError:
            if not parent:
                raise
            break
        if not parent:
            hints = admission.merged
        elif verdict.result != parent.result:
            causes.add(fork.cause)
        verdicts[verdict.result] = verdicts.get(verdict.result, verdict).joined(verdict)
        pending.popleft()
        pending += [(each, verdict) for each in branches.not_followed]
        are_all_noted &= branches.are_all_noted
    return Verdicts(list(verdicts.values()), sorted(causes), are_all_noted and not pending, hints)


class _Admission:
    def __init__(self, attempt: Attempt, demand: Demand) -> None:
        self._demand = demand
        self.merged: list[list[ResourceHints]] = []
        self._state, self._spec, self._config, _, self._budget, _ = attempt
        self._init_zones = 0
        self._standing: Failure | None = None  # What to report if the current step rejects.
        self._devices = DeviceManager(attempt)
        self._cpus = CpuManager(attempt)
        self._memory = MemoryManager(attempt)
        self._providers: tuple[HintProvider, ...] = (self._devices, self._cpus, self._memory)
        state, config = attempt.state, attempt.config
        distances = state.distances if PREFER_CLOSEST in config.topology_options else None
        self._merger = HintMerger(config.policy, state.all_zones, attempt.budget, distances)

    def run(self) -> Verdict:
        size = len(self._spec.containers) * self._state.all_zones.bit_count()
        self._budget.spend(size + len(self._state.active_pods))
        try:
            placements = self._place_containers()
            self._standing = None
            lacking = totals.check(self._state, self._demand.spec)
        except RejectedError as error:
            failure = None if error.reason == HANGS else self._standing
            if failure and isinstance(error, GroupError):
                failure = failure._replace(breaks_a_group=True)
            return Verdict(error.reason, (), str(error), failure)
        evicts = f"it is critical, so the kubelet evicts other pods to free {' and '.join(lacking)}"
        return Verdict("", placements, evicts if lacking else "", allocations=(self._allocation(),))

    def _allocation(self) -> Allocation:
        cpus, memory, devices = self._cpus, self._memory, self._devices
        containers = {
            name: Holdings(cpus.granted.get(name, ()), memory=memory.granted.get(name, ()))
            for name, *_ in self._spec.containers
        }
        zones = {z for blocks in memory.granted.values() for block in blocks for z in block.zones}
        return Allocation(
            containers,
            held=Holdings(cpus.taken(), devices.taken(), memory.taken()),
            groups={zone: memory.groups[zone] for zone in zones},
            by_chance=(devices.by_chance or cpus.by_chance)
            and self._config.policy is not Policy.NONE,
        )

    def _place_containers(self) -> tuple[Placement, ...]:
        """Scope.Admit"""
        self._check_shared_pool()
        pod_hint = None
        if self._config.scope is Scope.POD:
            requests = {each: each.requested_by_pod() for each in self._providers}
            self._note_standing(None, requests)
            pod_hint = self._best_hint(requests, self._spec.containers)
        placements = []
        for container in self._spec.containers:
            requests = {each: each.requested(container) for each in self._providers}
            self._note_standing(container.name, requests)
            hint = pod_hint or self._best_hint(requests, [container])
            placements.append(self._allocate(container, hint))
        return _sharing(*placements) if self._demand.pool else tuple(placements)

    def _check_shared_pool(self) -> None:
        """The manager then has no hints, so a strict policy rejects the pod before it can."""
        if resource := self._demand.empty_shared_pool(self._state):
            is_strict = self._config.policy.is_strict
            raise RejectedError(
                "TopologyAffinityError" if is_strict else "EmptyPodSharedPoolError",
                f"its containers take all of the pod's {resource}, and leave the others none",
            )

    def _best_hint(self, requests: _Requests, containers: Sequence[Container]) -> TopologyHint:
        """calculateAffinity"""
        policy = self._config.policy
        hints: dict[str, ResourceHints] = {}
        if policy is not Policy.NONE:
            for provider, requested in requests.items():
                hints |= provider.topology_hints(requested, containers)
        self.merged.append(list(hints.values()))
        best = self._merger.merge(self.merged[-1])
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

    def _note_standing(self, container: str | None, requests: _Requests) -> None:
        requested: dict[str, int] = {}
        available: dict[tuple[int, str], int] = {}
        for provider, amounts in requests.items():
            requested |= amounts
            for name in amounts:
                available |= {(zone, name): n for zone, n in provider.available(name).items()}
        groups, init_zones = dict(self._memory.groups), zones_of(self._init_zones)
        self._standing = Failure(container, requested, available, groups, init_zones)


def _sharing(pool: Placement, *containers: Placement) -> tuple[Placement, ...]:
    """The containers have their CPUs and memory from the pod's."""
    return tuple(
        each._replace(zones=pool.zones or each.zones, cpu_zones=pool.cpu_zones)
        for each in containers
    )


def _why_no_hint(hints: dict[str, ResourceHints], policy: Policy) -> str:
    sizes = {name: each.min_affinity_size for name, each in hints.items()}
    if policy is not Policy.RESTRICTED or len(set(sizes.values())) == 1:
        return f"no zones that the {policy} policy allows have all that it asks for"
    needs = ", ".join(f"{name} {count(size, 'zone')}" for name, size in sizes.items())
    return (
        "the restricted policy wants all resources to need as many zones as each other,"
        f" even on an empty node, and they need: {needs}"
    )

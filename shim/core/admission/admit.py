"""One admission, step by step, and again for each way that the kubelet might go."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from shim.core.admission import totals
from shim.core.admission.bitmask import zones_of
from shim.core.admission.config import Config, Policy, Scope
from shim.core.admission.cpu_manager import CpuManager
from shim.core.admission.device_manager import DeviceManager
from shim.core.admission.hints import Hint
from shim.core.admission.memory_manager import GroupError, MemoryManager
from shim.core.admission.provider import Amounts, Manager, RejectedError
from shim.core.admission.state import Room
from shim.core.admission.topology_manager import merge
from shim.core.model.holdings import Zones
from shim.core.model.pods import PodSpec
from shim.core.model.units import count

_MAX_WAYS = 24


class Placement(NamedTuple):
    name: str
    zones: Zones  # Of its memory block or, without one, of its CPUs and devices.
    cpu_zones: Zones  # Where they may be, if that is left to chance.
    device_zones: Zones

    def joined(self, other: "Placement") -> "Placement":
        return self._replace(
            cpu_zones=tuple(sorted({*self.cpu_zones, *other.cpu_zones})),
            device_zones=tuple(sorted({*self.device_zones, *other.device_zones})),
        )


class Failure(NamedTuple):
    """How things stood when the resource managers gave up."""

    container: str | None  # None if the pod was judged as a whole.
    wanted: Amounts
    available: Mapping[tuple[int, str], int]
    memory_groups: Mapping[int, int]  # From zone to mask.
    init_zones: Zones  # Of the CPUs and devices that its init containers got.
    breaks_a_group: bool = False


@dataclass(frozen=True, slots=True)
class Verdict:
    reason: str = ""  # Empty if the pod is admitted.
    containers: tuple[Placement, ...] = ()
    message: str = ""
    failure: Failure | None = None

    @property
    def admitted(self) -> bool:
        return not self.reason

    @property
    def gist(self) -> tuple[object, ...]:
        return self.reason, *(container.zones for container in self.containers)


class Verdicts(NamedTuple):
    possible: list[Verdict]
    depends_on: list[str]  # What makes for more than one.

    @property
    def worst(self) -> Verdict:
        return next((each for each in self.possible if not each.admitted), self.possible[0])


def admit(room: Room, spec: PodSpec, config: Config) -> Verdicts:
    verdicts: dict[tuple[object, ...], Verdict] = {}
    causes: set[str] = set()
    pending: deque[tuple[tuple[int, ...], str, Verdict | None]] = deque([((), "", None)])
    for _ in range(_MAX_WAYS):
        choices, why, parent = pending.popleft()
        admission = _Admission(room, spec, config, choices)
        verdict = admission.run()
        if parent and verdict.gist != parent.gist:
            causes.add(why)
        same = verdicts.get(verdict.gist, verdict)
        containers = tuple(map(Placement.joined, same.containers, verdict.containers))
        verdicts[verdict.gist] = replace(same, containers=containers)
        pending += [(other, why, verdict) for other, why in admission.other_ways]
        if not pending:
            break
    return Verdicts(list(verdicts.values()), sorted(causes))


class _Admission:
    def __init__(self, room: Room, spec: PodSpec, config: Config, choices: tuple[int, ...]) -> None:
        self.other_ways: list[tuple[tuple[int, ...], str]] = []
        self._room, self._spec, self._config = room, spec, config
        self._given, self._made = choices, tuple[int, ...]()
        self._init_zones = 0
        pinned = spec.guaranteed and not spec.pod_requests
        self._memory = MemoryManager(room, self._choose, pinned=pinned)
        self._managers: tuple[Manager, ...] = (  # In the kubelet's order.
            DeviceManager(room, self._choose),
            CpuManager(room, self._choose, pinned=pinned, whole_cores=config.full_pcpus_only),
            self._memory,
        )

    def run(self) -> Verdict:
        placements, failure = [], None
        try:
            pod_hint = None
            if self._config.scope is Scope.POD:
                wanted = [self._wanted_by_pod(manager) for manager in self._managers]
                failure = self._standing(None, wanted)
                pod_hint = self._hint(wanted)
            for container in self._spec.containers:
                wanted = [manager.wanted(container) for manager in self._managers]
                failure = self._standing(container.name, wanted)
                hint = pod_hint or self._hint(wanted)
                devices, cpus, memory = (m.allocate(container, hint) for m in self._managers)
                masks = (memory or cpus | devices, cpus, devices)
                placements.append(Placement(container.name, *map(zones_of, masks)))
                self._init_zones |= (cpus | devices) * (container.role == "init")
            failure = None
            totals.check(self._room, self._spec)
        except RejectedError as error:
            if failure and isinstance(error, GroupError):
                failure = failure._replace(breaks_a_group=True)
            return Verdict(error.reason, (), str(error), failure)
        return Verdict(containers=tuple(placements))

    def _hint(self, wanted: list[Amounts]) -> Hint:
        pairs = zip(self._managers, wanted, strict=True)
        hints = {name: each for manager, w in pairs for name, each in manager.hints(w).items()}
        if hint := merge(list(hints.values()), self._config.policy, self._room.zones):
            return hint
        message = f"no zones that the {self._config.policy} policy allows have all that it asks for"
        sizes = {name: each.preferred_size for name, each in hints.items()}
        if self._config.policy is Policy.RESTRICTED and len(set(sizes.values())) > 1:
            needs = ", ".join(f"{name} {count(size, 'zone')}" for name, size in sizes.items())
            message = (
                "the restricted policy wants all resources to need as many zones as each other,"
                f" even on an empty node, and they need: {needs}"
            )
        raise RejectedError("TopologyAffinityError", message)

    def _wanted_by_pod(self, manager: Manager) -> Amounts:
        containers = self._spec.containers
        if manager is self._memory:  # It overlooks what only init containers and sidecars ask for.
            containers = tuple(each for each in containers if each.role == "app")

        def peak(name: str) -> int:
            return self._spec.peak(lambda container: manager.wanted(container).get(name, 0))

        return {name: peak(name) for each in containers for name in manager.wanted(each)}

    def _standing(self, container: str | None, wanted: list[Amounts]) -> Failure:
        available = {
            (zone, name): amount
            for manager, amounts in zip(self._managers, wanted, strict=True)
            for name in amounts
            for zone, amount in manager.available(name).items()
        }
        merged = {name: amount for amounts in wanted for name, amount in amounts.items()}
        return Failure(
            container, merged, available, dict(self._memory.groups), zones_of(self._init_zones)
        )

    def _choose(self, ways: int, why: str) -> int:
        if len(self._made) < len(self._given):
            way = self._given[len(self._made)]
        else:
            way = 0
            self.other_ways += [((*self._made, other), why) for other in range(1, ways)]
        self._made += (way,)
        return way

"""The device manager, as in cm/devicemanager. Devices are counted by the zones that they touch."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_

from shim.admission.bitmask import single_bits, zones_of
from shim.admission.branches import Behaviour
from shim.admission.hints import (
    Affinities,
    Requirement,
    ResourceHints,
    TopologyHint,
    min_affinity_size,
)
from shim.admission.provider import Amounts, Attempt, check_walk, peak, unexpected
from shim.model.holdings import Device
from shim.model.pods import Container

PLUGIN_IS_LATE = "the device plugin has not registered again by then, as a rule"
_NO_ZONE = 0
_BY_CHANCE = "which devices it picks, which is left to chance"
_BY_UNSEEN = "the zones of the unhealthy devices, which no input tells"


class DeviceManager:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._state = state = attempt.state
        self.by_chance = False  # Whether devices were picked among zones without trying each.
        self._free = {name: Counter[int]() for name in state.all_devices}
        for (resource, attached), devices in state.free_devices.items():
            self._free[resource][attached] = len(devices)
        self._reusable: defaultdict[str, Counter[int]] = defaultdict(Counter)

    def requested(self, container: Container) -> Amounts:
        return {name: int(n) for name, n in container.limits.items() if name in self._free}

    def requested_by_pod(self) -> Amounts:
        return peak(self._attempt.spec, self.requested)

    def topology_hints(
        self, requested: Amounts, containers: Sequence[Container]
    ) -> dict[str, ResourceHints]:
        """A resource has no preference if its devices have no zone or its plugin is not back."""
        if self._attempt.restored:
            return {}
        return {
            name: self._hints(name, n) for name, n in requested.items() if self._has_zones(name)
        }

    def allocate(self, container: Container, hint: TopologyHint) -> int:
        if restored := self._attempt.restored:
            if self.requested(container) and container.name not in restored.running:
                raise unexpected(f"it does not run, and {PLUGIN_IS_LATE}")
            return 0
        zones = 0
        for resource, number in self.requested(container).items():
            for attached in self._grant(container, resource, number, hint.affinity):
                zones |= attached & (hint.affinity or 0) or attached
        return zones

    def available(self, resource: str) -> dict[int, int]:
        usable = Requirement(0, self._free[resource] + self._reusable[resource])
        anywhere = usable.attached.get(_NO_ZONE, 0)
        return {z: anywhere + usable.supply(1 << z) for z in zones_of(self._state.all_zones)}

    def taken(self) -> tuple[Device, ...]:
        """The devices that the pod got. Any of those that are attached alike will do."""
        return tuple(
            device
            for (resource, attached), devices in self._state.free_devices.items()
            for device in devices[self._free[resource][attached] :]
        )

    def _has_zones(self, resource: str) -> bool:
        """deviceHasTopologyAlignment"""
        devices = self._state.all_devices[resource]
        if not devices and self._state.unseen_devices(resource):
            return self._attempt.branches.choose(2, _BY_UNSEEN) == 0
        return any(devices)

    def _hints(self, resource: str, number: int) -> ResourceHints:
        """generateDeviceTopologyHints"""
        zones, reusable = self._hinted_zones(resource), self._reusable[resource]
        enough = Requirement(number, self._free[resource] + reusable)
        near_reusable = [Requirement(1, {attached: 1}) for attached in reusable if attached]
        now = Affinities(zones, [enough, *near_reusable])
        return ResourceHints([now] if now.exist else [], self._min_size(resource, number, zones))

    def _hinted_zones(self, resource: str) -> int:
        all_zones = self._state.all_zones
        with_devices = reduce(or_, self._state.all_devices[resource], 0) or all_zones
        walked = all_zones | self._state.machine.every_zone
        if with_devices != walked and self._attempt.branches.kubelet_has(
            Behaviour.NARROWS_DEVICE_HINTS
        ):
            all_zones = walked = with_devices
        check_walk(walked, "device")
        return all_zones

    def _min_size(self, resource: str, number: int, zones: int) -> int:
        """Unhealthy devices count. Unseen devices may lie in the richest zone, or the poorest."""
        devices, unseen = self._state.all_devices[resource], self._state.unseen_devices(resource)

        def with_unseen_in(pick: Callable[..., int]) -> int:
            guess = devices.copy()
            for _ in range(min(unseen, number * zones.bit_count())):
                guess[pick(single_bits(zones), key=guess.__getitem__)] += 1
            when_empty = Affinities(zones, [Requirement(number, guess)])
            return min_affinity_size(when_empty, self._attempt.budget)

        least = with_unseen_in(max)
        most = with_unseen_in(min) if unseen else least
        return least + self._attempt.branches.choose(most - least + 1, _BY_UNSEEN)

    def _grant(
        self, container: Container, resource: str, number: int, affinity: int | None
    ) -> set[int]:
        """devicesToAllocate: those of init containers first. Returns the zones they may be in."""
        free, reusable = self._free[resource], self._reusable[resource]
        usable = free.total() + reusable.total()
        if number > usable:
            raise unexpected(f"{number} of {resource} are asked for, and {usable} are free")
        if not self._state.has_healthy(resource):
            raise unexpected(f"no device of {resource} is healthy, and then not even 0 are granted")
        containers = self._attempt.spec.containers
        matters = any(
            resource in each.limits for each in containers[containers.index(container) + 1 :]
        )
        granted, possible = Counter[int](), set[int]()
        for pool in (reusable.copy(), *_by_affinity(free, affinity)):
            lacking = number - granted.total()
            picked = self._pick(pool, lacking, matters=matters)
            granted += picked
            is_a_choice = len(+pool) > 1 and 0 < lacking < pool.total()
            self.by_chance |= is_a_choice and not matters and number > reusable.total()
            possible.update(pool if lacking and not matters else picked)
        fresh = granted - reusable if number > reusable.total() else Counter[int]()
        free -= fresh
        reusable += fresh
        if container.role != "init":
            reusable -= granted
        return possible

    def _pick(self, pool: Counter[int], number: int, *, matters: bool) -> Counter[int]:
        """The kubelet picks devices in any order. If a later container cares, try each split."""
        picked, others = Counter[int](), pool.total()
        for attached in sorted(pool):
            others -= pool[attached]
            lacking = number - picked.total()
            most, least = min(pool[attached], lacking), max(0, lacking - others)
            fewer = self._attempt.branches.choose(most - least + 1, _BY_CHANCE) if matters else 0
            picked[attached] = most - fewer
        return +picked


def _by_affinity(free: Counter[int], affinity: int | None) -> list[Counter[int]]:
    """filterByAffinity"""
    if affinity is None:
        return [free.copy()]
    aligned, unaligned, without_zone = Counter[int](), Counter[int](), Counter[int]()
    for attached, number in free.items():
        if attached & affinity:
            aligned[attached] = number
        elif attached != _NO_ZONE:
            unaligned[attached] = number
        else:
            without_zone[attached] = number
    return [aligned, unaligned, without_zone]

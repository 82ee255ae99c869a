"""The device manager, as in cm/devicemanager. Devices are counted by the zones that they touch."""

from collections import Counter, defaultdict

from shim.core.admission.bitmask import zones_of
from shim.core.admission.hints import Affinities, Requirement, ResourceHints, TopologyHint
from shim.core.admission.provider import Amounts, Branch, unexpected
from shim.core.admission.state import KubeletState
from shim.core.model.pods import Container

_NO_ZONE = 0


class DeviceManager:
    def __init__(self, state: KubeletState, branch: Branch) -> None:
        self._state = state
        self._branch = branch
        self._free = {name: Counter(state.free_devices.get(name)) for name in state.all_devices}
        self._reusable: defaultdict[str, Counter[int]] = defaultdict(Counter)

    def requested(self, container: Container) -> Amounts:
        return {name: int(n) for name, n in container.limits.items() if name in self._free}

    def topology_hints(self, requested: Amounts) -> dict[str, ResourceHints]:
        return {
            resource: self._hints(resource, number)
            for resource, number in requested.items()
            if any(self._state.all_devices[resource])  # Without zones, there is no preference.
        }

    def allocate(self, container: Container, hint: TopologyHint) -> int:
        zones = 0
        for resource, number in self.requested(container).items():
            granted = self._grant(resource, number, hint.affinity)
            if container.role != "init":
                self._reusable[resource] -= granted
            for attached in granted:
                zones |= attached & (hint.affinity or 0) or attached
        return zones

    def available(self, resource: str) -> dict[int, int]:
        usable = Requirement(0, self._free[resource] + self._reusable[resource])
        anywhere = usable.attached.get(_NO_ZONE, 0)
        return {z: anywhere + usable.supply(1 << z) for z in zones_of(self._state.all_zones)}

    def _hints(self, resource: str, number: int) -> ResourceHints:
        """generateDeviceTopologyHints"""
        zones, reusable = self._state.all_zones, self._reusable[resource]
        enough = Requirement(number, self._free[resource] + reusable)
        near_reusable = [Requirement(1, {attached: 1}) for attached in reusable if attached]
        now = Affinities(zones, [enough, *near_reusable])
        when_empty = Affinities(zones, [Requirement(number, self._state.all_devices[resource])])
        return ResourceHints.of([now], when_empty=when_empty)

    def _grant(self, resource: str, number: int, affinity: int | None) -> Counter[int]:
        """devicesToAllocate: those of init containers first, and then free ones."""
        free, reusable = self._free[resource], self._reusable[resource]
        usable = free.total() + reusable.total()
        if number > usable:
            raise unexpected(f"{number} of {resource} are asked for, and {usable} are free")
        granted = self._pick(reusable, number)
        for pool in _by_affinity(free, affinity):
            fresh = self._pick(pool, number - granted.total())
            free -= fresh
            granted += fresh
            reusable += fresh
        return granted

    def _pick(self, pool: Counter[int], number: int) -> Counter[int]:
        """The kubelet takes them in no fixed order, so each kind gets its turn to go first."""
        kinds = sorted(+pool)
        if len(kinds) > 1 and 0 < number < pool.total():
            first = self._branch(len(kinds), "which devices it picks, which is left to chance")
            kinds = kinds[first:] + kinds[:first]
        picked: Counter[int] = Counter()
        for kind in kinds:
            picked[kind] = min(pool[kind], number - picked.total())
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

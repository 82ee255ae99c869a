"""The device manager. Devices are counted by the mask of zones that they are attached to."""

from collections import Counter, defaultdict

from shim.core.admission.bitmask import zones_of
from shim.core.admission.hints import Demand, Family, Hint, Hints
from shim.core.admission.provider import Amounts, Choose, unexpected
from shim.core.admission.state import Room
from shim.core.model.pods import Container


class DeviceManager:
    def __init__(self, room: Room, choose: Choose) -> None:
        self._room = room
        self._choose = choose
        self._free = {name: +room.free_devices.get(name, Counter()) for name in room.devices}
        self._reusable: defaultdict[str, Counter[int]] = defaultdict(Counter)

    def wanted(self, container: Container) -> Amounts:
        return {name: int(n) for name, n in container.limits.items() if name in self._free}

    def hints(self, wanted: Amounts) -> dict[str, Hints]:
        return {
            resource: self._hints(resource, number)
            for resource, number in wanted.items()
            if any(self._room.devices[resource])  # Without zones, there is no preference.
        }

    def allocate(self, container: Container, hint: Hint) -> int:
        zones = 0
        for resource, number in self.wanted(container).items():
            free, reusable = self._free[resource], self._reusable[resource]
            if number > (usable := free.total() + reusable.total()):
                raise unexpected(f"{number} of {resource} are asked for, and {usable} are free")
            granted = self._pick(reusable, number)
            for pool in _by_affinity(free, hint.mask):
                fresh = self._pick(pool, number - granted.total())
                free -= fresh
                granted += fresh
                reusable += fresh
            if container.role != "init":
                reusable -= granted
            for attached in granted:
                zones |= attached & (hint.mask or 0) or attached
        return zones

    def available(self, resource: str) -> dict[int, int]:
        usable = Demand(0, self._free[resource] + self._reusable[resource])
        anywhere = usable.units.get(0, 0)  # A device with no zone serves any.
        return {zone: anywhere + usable.supply(1 << zone) for zone in zones_of(self._room.zones)}

    def _hints(self, resource: str, number: int) -> Hints:
        zones, reusable = self._room.zones, self._reusable[resource]
        near_reusable = [Demand(1, {attached: 1}) for attached in reusable if attached]
        family = Family(zones, [Demand(number, self._free[resource] + reusable), *near_reusable])
        empty = Family(zones, [Demand(number, self._room.devices[resource])])
        return Hints.of([family], when_empty=empty)

    def _pick(self, pool: Counter[int], number: int) -> Counter[int]:
        """The kubelet takes them in no fixed order, so each kind gets its turn to go first."""
        kinds = sorted(+pool)
        if len(kinds) > 1 and 0 < number < pool.total():
            first = self._choose(len(kinds), "which devices it picks, which is left to chance")
            kinds = kinds[first:] + kinds[:first]
        picked: Counter[int] = Counter()
        for kind in kinds:
            picked[kind] = min(pool[kind], number - picked.total())
        return +picked


def _by_affinity(free: Counter[int], mask: int | None) -> list[Counter[int]]:
    """Those in the hint's zones, then those in others, then those in none."""
    if mask is None:
        return [free.copy()]
    pools = [Counter[int]() for _ in range(3)]
    for attached, number in free.items():
        pools[0 if attached & mask else 1 if attached else 2][attached] = number
    return pools

"""What the kubelet's checkpoints withhold though no entry owns it, dead pods' entries included."""

from collections import Counter
from collections.abc import Iterable

from shim.core.corrections.split import take
from shim.core.model import holdings
from shim.core.model.checkpoints import Checkpoints
from shim.core.model.holdings import NOTHING, Block, Holdings


def unowned(checkpoints: Checkpoints | None, allocatable_cpus: Iterable[int]) -> Holdings:
    if checkpoints is None:
        return NOTHING
    owned = holdings.combine(map(checkpoints.held_by, checkpoints.uids))
    cpus: set[int] = set()
    if checkpoints.shared_cpus is not None:
        cpus = set(allocatable_cpus).difference(checkpoints.shared_cpus, owned.cpus)
    left = Counter(checkpoints.reserved)
    for resource, size, zones in sorted(owned.memory, key=lambda block: len(block.zones)):
        # Highest zones first, since splitting gives the live blocks those.
        pool = {zone: left[zone, resource] for zone in reversed(zones)}
        left.subtract({(zone, resource): part for zone, part in take(pool, size).items()})
    memory = [Block(resource, size, (zone,)) for (zone, resource), size in left.items() if size]
    return Holdings(cpus=tuple(sorted(cpus)), memory=tuple(sorted(memory)))

"""What the kubelet's CPU, memory and device managers have written down, in one shape."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from shim.model import holdings
from shim.model.holdings import NOTHING, Holdings, Zones


class MemoryTable(NamedTuple):
    """A zone's memory of one kind, as the kubelet found it at its first start."""

    total: int
    system_reserved: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Checkpoints:
    """The managers' saved state. Pods go by `kubelet_uid`, and dead ones stay for a while."""

    containers: Mapping[str, Mapping[str, Holdings]] = field(default_factory=dict)
    pod_level: Mapping[str, Holdings] = field(default_factory=dict)
    shared_cpus: frozenset[int] | None = None  # None unless every other CPU should have an owner.
    reserved: Mapping[tuple[int, str], int] = field(default_factory=dict)  # By zone and resource.
    groups: Mapping[int, Zones] = field(default_factory=dict)  # The kubelet calls them cells.
    memory_tables: Mapping[tuple[int, str], MemoryTable] = field(default_factory=dict)
    memory_entries: frozenset[tuple[str, str]] = frozenset()  # UID and container, of any size.
    miscounted_zones: tuple[int, ...] = ()  # Zones whose numberOfAssignments miscounts blocks.
    registered_resources: frozenset[str] = frozenset()
    # By "cpu" and "memory", whether that manager's policy ties it to zones. Absent if not known.
    aligns: Mapping[str, bool] = field(default_factory=dict)
    empty_pools: frozenset[str] = frozenset()  # "cpu" or "memory", if its saved pool is empty.
    stale: frozenset[str] = frozenset()  # The files that cannot be read now. Their part is old.
    parts: tuple["Checkpoints", ...] = ()  # The files that this was merged from.
    _held: dict[str, Holdings] = field(default_factory=dict)  # Each pod's sum, once it is needed.

    @cached_property
    def uids(self) -> frozenset[str]:
        return frozenset((*self.containers, *self.pod_level))

    @cached_property
    def assigned(self) -> Holdings:
        return holdings.combine(map(self.held_by, self.uids))

    @cached_property
    def assigned_cpus(self) -> frozenset[int]:
        return frozenset().union(*[self.held_by(uid).cpus for uid in self.uids])

    @cached_property
    def reserved_beyond_single_zones(self) -> Counter[tuple[int, str]]:
        """What is reserved and in no block of one zone: it is in wider blocks, or lost."""
        totals = Counter(self.reserved)
        for uid in self.uids:
            for resource, size, zones in self.held_by(uid).memory:
                if len(zones) == 1:
                    totals[zones[0], resource] -= size
        return +totals

    def of_container(self, uid: str, name: str) -> Holdings:
        return self.containers.get(uid, {}).get(name, NOTHING)

    def held_by(self, uid: str) -> Holdings:
        if uid not in self._held and uid in self.uids:
            containers = holdings.combine(self.containers.get(uid, {}).values())
            self._held[uid] = holdings.with_pod_level(containers, self.pod_level.get(uid, NOTHING))
        return self._held.get(uid, NOTHING)


def merge(
    files: Iterable[Checkpoints],
    stale: frozenset[str] = frozenset(),
    *,
    earlier: Checkpoints | None = None,
) -> Checkpoints:
    """Merge the files. Pods that are unchanged since an `earlier` merge are taken from that."""
    parts, earlier = tuple(files), earlier or Checkpoints()
    containers, pod_level = dict(earlier.containers), dict(earlier.pod_level)
    held = dict(earlier._held)
    for uid in sorted(_changed_uids(earlier.parts, parts)):
        for by_uid in (containers, pod_level, held):
            by_uid.pop(uid, None)
        if found := [part.containers[uid] for part in parts if uid in part.containers]:
            containers[uid] = _merged_containers(found)
        if pools := [part.pod_level[uid] for part in parts if uid in part.pod_level]:
            pod_level[uid] = holdings.combine(pools)
    return Checkpoints(
        parts=parts,
        _held=held,
        containers=containers,
        pod_level=pod_level,
        shared_cpus=next((p.shared_cpus for p in parts if p.shared_cpus is not None), None),
        reserved={slot: size for part in parts for slot, size in part.reserved.items()},
        groups={zone: group for part in parts for zone, group in part.groups.items()},
        memory_tables={slot: table for part in parts for slot, table in part.memory_tables.items()},
        memory_entries=frozenset().union(*(part.memory_entries for part in parts)),
        miscounted_zones=tuple(zone for part in parts for zone in part.miscounted_zones),
        registered_resources=frozenset(r for part in parts for r in part.registered_resources),
        aligns={name: aligned for part in parts for name, aligned in part.aligns.items()},
        empty_pools=frozenset(name for part in parts for name in part.empty_pools),
        stale=stale,
    )


def _changed_uids(before: Sequence[Checkpoints], after: Sequence[Checkpoints]) -> set[str]:
    changed: set[str] = set()
    for old, new in zip_longest(before, after, fillvalue=Checkpoints()):
        if old is not new:
            changed |= old.containers.keys() - new.containers.keys()
            changed |= {
                uid for uid, now in new.containers.items() if old.containers.get(uid) != now
            }
            changed.update(old.pod_level, new.pod_level)
    return changed


def _merged_containers(found: Sequence[Mapping[str, Holdings]]) -> dict[str, Holdings]:
    names = dict.fromkeys(name for each in found for name in each)
    return {name: holdings.combine(each.get(name, NOTHING) for each in found) for name in names}

"""What the kubelet's CPU, memory and device managers have written down, in one shape."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from shim.core.model import holdings
from shim.core.model.holdings import NOTHING, Holdings, Zones


class MemoryTable(NamedTuple):
    """A zone's memory of one kind, as the kubelet found it at its first start."""

    total: int
    system_reserved: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Checkpoints:
    """Pods go by their `kubelet_uid`. Dead ones stay here for a while."""

    containers: Mapping[str, Mapping[str, Holdings]] = field(default_factory=dict)
    pod_level: Mapping[str, Holdings] = field(default_factory=dict)
    shared_cpus: frozenset[int] | None = None  # None unless every other CPU should have an owner.
    reserved: Mapping[tuple[int, str], int] = field(default_factory=dict)  # By zone and resource.
    groups: Mapping[int, Zones] = field(default_factory=dict)  # The kubelet calls them cells.
    memory_tables: Mapping[tuple[int, str], MemoryTable] = field(default_factory=dict)
    memory_entries: frozenset[tuple[str, str]] = frozenset()  # UID and container, of any size.
    miscounted_zones: tuple[int, ...] = ()  # Their numberOfAssignments is not that of their blocks.
    registered_resources: frozenset[str] = frozenset()
    # By "cpu" and "memory", whether that manager's policy ties it to zones. Absent if not known.
    aligns: Mapping[str, bool] = field(default_factory=dict)
    empty_pools: frozenset[str] = frozenset()  # Of those two, which has saved no pool to give from.
    stale: frozenset[str] = frozenset()  # The files that cannot be read now. Their part is old.

    @cached_property
    def uids(self) -> frozenset[str]:
        return frozenset((*self.containers, *self.pod_level))

    @cached_property
    def assigned(self) -> Holdings:
        return holdings.combine(self._by_uid.values())

    def of_container(self, uid: str, name: str) -> Holdings:
        return self.containers.get(uid, {}).get(name, NOTHING)

    def held_by(self, uid: str) -> Holdings:
        return self._by_uid.get(uid, NOTHING)

    @cached_property
    def _by_uid(self) -> dict[str, Holdings]:
        held = {}
        for uid in self.uids:
            containers = holdings.combine(self.containers.get(uid, {}).values())
            held[uid] = holdings.with_pod_level(containers, self.pod_level.get(uid, NOTHING))
        return held


def merge(parts: Iterable[Checkpoints], stale: frozenset[str] = frozenset()) -> Checkpoints:
    parts = list(parts)
    containers: defaultdict[str, dict[str, Holdings]] = defaultdict(dict)
    pod_level: dict[str, Holdings] = {}
    for part in parts:
        for uid, more in part.containers.items():
            known = containers[uid]
            known |= {
                name: holdings.combine((known.get(name, NOTHING), more[name])) for name in more
            }
        for uid, held in part.pod_level.items():
            pod_level[uid] = holdings.combine((pod_level.get(uid, NOTHING), held))
    return Checkpoints(
        containers=dict(containers),
        pod_level=pod_level,
        shared_cpus=next((p.shared_cpus for p in parts if p.shared_cpus is not None), None),
        reserved={slot: size for part in parts for slot, size in part.reserved.items()},
        groups={zone: group for part in parts for zone, group in part.groups.items()},
        memory_tables={slot: table for part in parts for slot, table in part.memory_tables.items()},
        memory_entries=frozenset(entry for part in parts for entry in part.memory_entries),
        miscounted_zones=tuple(zone for part in parts for zone in part.miscounted_zones),
        registered_resources=frozenset(r for part in parts for r in part.registered_resources),
        aligns={name: aligned for part in parts for name, aligned in part.aligns.items()},
        empty_pools=frozenset(name for part in parts for name in part.empty_pools),
        stale=stale,
    )

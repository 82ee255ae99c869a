"""How well a node that admits a pod suits it.

First comes the grade, which says how much of the possible pinning and alignment the node gives.
Among nodes of one grade, packing decides. Small pods that each take a little of an untouched zone
leave no zone for a large one, so a pod does best where it fills a zone that is in use already.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from shim.admission.bitmask import mask_of
from shim.admission.demand import Demand
from shim.admission.hints import Affinities, Budget, Requirement, min_affinity_size
from shim.admission.state import KubeletState
from shim.admission.verdict import Verdict
from shim.model.holdings import Holdings
from shim.model.pods import Container, PodSpec

# kube-scheduler takes scores from 0 to 10. The best grade is worth more than all packing together.
_BEST_GRADE, _SECOND_GRADE = 6, 1
_SPARES_WHOLE_ZONES, _SPARES_THE_WHOLE_NODE, _LEAVES_NO_REMAINDER = 2, 1, 1


class Grade(NamedTuple):
    """An earlier field counts for more. A field is true if the pod asks for no such thing."""

    pins_cpus: bool = False
    is_aligned: bool = False  # No container spans more zones than it would on the empty node.
    is_in_one_zone: bool = False
    pins_memory: bool = False
    knows_zones_of_devices: bool = False


class Score(NamedTuple):
    grade: Grade = Grade()
    packing: int = 0


def of(verdict: Verdict, demand: Demand, state: KubeletState, budget: Budget) -> Score:
    return Score(_grade(verdict, demand, state, budget), _packing(verdict, state))


def for_scheduler(scores: Mapping[str, Score]) -> dict[str, int]:
    """The nodes' scores from 0 to 10, which can only tell how the nodes rank among each other."""
    distinct = set(scores.values())
    best, *worse = sorted({score.grade for score in distinct}, reverse=True) or [Grade()]

    def points(score: Score) -> int:
        if score.grade == best:
            return _BEST_GRADE + score.packing
        return _SECOND_GRADE if score.grade == worse[0] else 0

    by_score = {score: points(score) for score in distinct}
    return {name: by_score[score] for name, score in scores.items()}


def _grade(verdict: Verdict, demand: Demand, state: KubeletState, budget: Budget) -> Grade:
    held, spec = verdict.allocations[0].held, demand.spec
    spans = [len({*each.zones, *each.cpu_zones, *each.device_zones}) for each in verdict.containers]
    is_narrowest = all(
        span < 2 or span <= _zones_needed(demand.pool or container, demand.managed, state, budget)
        for span, container in zip(spans, spec.containers, strict=True)
    )
    askers = (*spec.containers, Container("", requests=spec.pod_requests))
    wants_cpus = spec.guaranteed and any(each.whole_cpus for each in askers)
    return Grade(
        pins_cpus=bool(held.cpus) or not wants_cpus,
        is_aligned=any(spans) and is_narrowest,
        is_in_one_zone=max(spans) == 1,
        pins_memory=bool(held.memory) or not spec.guaranteed,
        knows_zones_of_devices=all(device.zones for device in held.devices),
    )


def _zones_needed(container: Container, spec: PodSpec, state: KubeletState, budget: Budget) -> int:
    supply = {name: counts for name, counts in state.all_devices.items() if any(counts)}
    if spec.pinned:
        for (zone, name), size in state.machine.memory.items():
            supply.setdefault(name, Counter())[1 << (zone or 0)] = size
        if container.whole_cpus and (cpus := state.machine.assignable_cpus):
            supply["cpu"] = Counter(1 << state.topology[cpu] for cpu in cpus)
    requirements = [
        Requirement(int(amount), supply[name])
        for name, amount in container.requests.items()
        if name in supply
    ]
    return min_affinity_size(Affinities(state.all_zones, requirements), budget)


def _packing(verdict: Verdict, state: KubeletState) -> int:
    allocation = verdict.allocations[0]
    size, free, taken = _by_zone(allocation.held, state)
    whole = {zone for zone in size if free[zone] == size[zone]}
    starts_a_group = not allocation.groups.keys() <= state.memory_groups.keys()
    return (
        _SPARES_WHOLE_ZONES * (whole.isdisjoint(taken) and not starts_a_group)
        + _SPARES_THE_WHOLE_NODE * (len(whole) < len(size))
        + _LEAVES_NO_REMAINDER * all(free[zone] == taken[zone] for zone in taken)
    )


def _by_zone(held: Holdings, state: KubeletState) -> tuple[Counter[int], ...]:
    """Each zone's size, its free part and the pod's part, in the pod's first device or in CPUs."""
    if not held.devices:
        zone_of = state.topology.__getitem__
        sets = state.machine.assignable_cpus, state.free_cpus, held.cpus
        return tuple(Counter(map(zone_of, cpus)) for cpus in sets)
    resource = held.devices[0].resource
    free = {
        zones: len(each) for (name, zones), each in state.free_devices.items() if name == resource
    }
    taken = (mask_of(each.zones) for each in held.devices if each.resource == resource)
    return state.all_devices[resource], Counter(free), Counter(taken)

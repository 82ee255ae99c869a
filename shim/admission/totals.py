"""The last check, in lifecycle/predicate.go: the requests of all pods against the Node."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from decimal import Decimal
from math import ceil
from typing import NamedTuple

from shim.admission.provider import RejectedError, unexpected
from shim.admission.state import ActivePod, KubeletState
from shim.model.pods import Pod, PodSpec, Resources
from shim.model.units import format_apart, is_extended

_DEFAULT_MAX_PODS = 110
_CHECKED_FIRST = ("cpu", "memory", "ephemeral-storage")


def are_known(state: KubeletState) -> bool:
    specs_known = all(each.pod and each.pod.spec.complete for each in state.active_pods)
    return bool(state.totals) and specs_known


def check(state: KubeletState, spec: PodSpec) -> list[str]:
    """Return what a critical pod has other pods evicted for: HandleAdmissionFailure."""
    shortages = list(_shortages(state, spec, state.active_pods))
    if not shortages:
        return []
    if not spec.critical:
        raise RejectedError(f"OutOf{shortages[0].resource}", shortages[0].message)
    staying = [
        each for each in state.active_pods if each.pod and not _is_preemptable(each.pod, spec)
    ]
    for shortage in _shortages(state, spec, staying):
        raise unexpected(f"even without the pods that it may evict, {shortage.message}")
    return [shortage.resource for shortage in shortages]


def left_of(state: KubeletState, name: str) -> int | None:
    """What the Node has left of a resource (CPUs in thousandths), or None if it does not tell."""
    if not state.totals or name not in state.totals:
        return None
    return _left(state.totals, name, state.active_pods)


def room_for(state: KubeletState, spec: PodSpec) -> float:
    """For how many such pods the totals have room, with any fraction."""
    totals = state.totals or {}
    rooms = [max(0.0, float(totals.get("pods", _DEFAULT_MAX_PODS)) - len(state.active_pods))]
    for name in _resources_of(spec):
        if name in totals and name not in state.all_devices and (requested := _request(spec, name)):
            rooms.append(_left(totals, name, state.active_pods) / requested)
    return min(rooms)


def room_for_devices(state: KubeletState, spec: PodSpec) -> dict[str, int]:
    """For how many such pods each device has room. A scheduler subtracts held unhealthy ones."""
    totals = state.totals or {}
    return {
        name: _left(totals, name, state.active_pods) // requested
        for name in totals.keys() & state.all_devices.keys()
        if (requested := _request(spec, name))
    }


def checker(
    totals: Resources, spec: PodSpec, others: Mapping[str, PodSpec]
) -> Callable[[Set[str]], bool]:
    """kube-scheduler's NodeResourcesFit, as a test of whether the pod fits without some others."""
    names = [name for name in _resources_of(spec) if name in totals and _request(spec, name)]
    left = {name: _amount(totals, name) - _request(spec, name) for name in names}
    requests = {name: {uid: _request(each, name) for uid, each in others.items()} for name in names}
    left["pods"] = int(totals.get("pods", _DEFAULT_MAX_PODS)) - 1
    requests["pods"] = dict.fromkeys(others, 1)
    return lambda gone: all(
        sum(amount for uid, amount in requests[name].items() if uid not in gone) <= left[name]
        for name in left
    )


def _left(totals: Resources, name: str, pods: Sequence[ActivePod]) -> int:
    specs = [each.pod.allocated_spec for each in pods if each.pod]
    distinct = {id(spec): spec for spec in specs}  # Replicas share one spec.
    requests = {key: _request(spec, name) for key, spec in distinct.items()}
    return max(0, _amount(totals, name) - sum([requests[id(spec)] for spec in specs]))


class Shortage(NamedTuple):
    resource: str
    message: str


def _shortages(
    state: KubeletState, spec: PodSpec, others: Sequence[ActivePod]
) -> Iterator[Shortage]:
    totals = state.totals
    if not totals:
        return
    if "pods" in totals and len(others) >= totals["pods"]:
        yield _no_more_pods(totals["pods"])
    for name in _resources_of(spec):
        if is_extended(name) and name not in totals:
            continue  # The kubelet takes it for a resource of the cluster.
        if name in state.all_devices:
            continue  # sanitizeNodeAllocatable raises the total to cover the granted devices.
        if shortage := _shortage(name, _request(spec, name), _left(totals, name, others)):
            yield shortage


def _no_more_pods(most: Decimal) -> Shortage:
    return Shortage("pods", f"the node has all of its {most} pods")


def _shortage(name: str, requested: int, left: int) -> Shortage | None:
    if requested <= left:
        return None
    wanted, has = (
        (f"{requested}m", f"{left}m") if name == "cpu" else format_apart(name, requested, left)
    )
    return Shortage(name, f"it requests {wanted} of {name}, and the whole node has {has} left")


class Ledger:
    """Checks one pod after another against the CPU, memory and pod totals, at a fixed cost."""

    def __init__(self, totals: Resources) -> None:
        self._left = {name: _amount(totals, name) for name in ("cpu", "memory") if name in totals}
        self._pods, self._max_pods = 0, totals.get("pods")

    def add(self, spec: PodSpec) -> Shortage | None:
        if self._max_pods is not None and self._pods >= self._max_pods:
            return _no_more_pods(self._max_pods)
        requests = {name: _request(spec, name) for name in self._left}
        for name, requested in requests.items():
            if shortage := _shortage(name, requested, max(0, self._left[name])):
                return shortage
        self._left = {name: self._left[name] - requests[name] for name in requests}
        self._pods += 1
        return None


def _is_preemptable(pod: Pod, by: PodSpec) -> bool:
    return not pod.critical or pod.spec.priority < by.priority


def _resources_of(spec: PodSpec) -> list[str]:
    names = spec.resource_names | spec.overhead.keys() | spec.pod_requests.keys()
    first = [name for name in _CHECKED_FIRST if name in names]
    return first + sorted(names.difference(first))


def _request(spec: PodSpec, name: str) -> int:
    if name in spec.pod_requests:
        whole = _amount(spec.pod_requests, name)
    else:
        whole = spec.peak(lambda container: _amount(container.requests, name))
    return whole + _amount(spec.overhead, name)


def _amount(resources: Resources, name: str) -> int:
    return ceil(resources.get(name, 0) * (1000 if name == "cpu" else 1))

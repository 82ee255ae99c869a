"""The last check, in lifecycle/predicate.go: the requests of all pods against the Node."""

from math import ceil

from shim.core.admission.provider import RejectedError
from shim.core.admission.state import KubeletState
from shim.core.model.pods import PodSpec, Resources
from shim.core.model.units import format_amount, is_extended

_CHECKED_FIRST = ("cpu", "memory", "ephemeral-storage")


def are_known(state: KubeletState) -> bool:
    specs_known = all(each.pod and each.pod.spec.complete for each in state.active_pods)
    return bool(state.totals) and specs_known


def check(state: KubeletState, spec: PodSpec) -> None:
    totals = state.totals
    if not totals:
        return
    if "pods" in totals and len(state.active_pods) >= totals["pods"]:
        raise RejectedError("OutOfpods", f"the node has all of its {totals['pods']} pods")
    others = [each.pod.spec for each in state.active_pods if each.pod]
    for name in _resources_of(spec):
        if is_extended(name) and name not in totals:
            continue  # The kubelet takes it for a resource of the cluster.
        requested = _request(spec, name)
        used = sum(_request(other, name) for other in others)
        left = max(0, _amount(totals, name) - used)
        if requested > left:
            raise RejectedError(
                f"OutOf{name}",
                f"it requests {_format(name, requested)} of {name}, and the whole node has"
                f" {_format(name, left)} left",
            )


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


def _format(name: str, amount: int) -> str:
    return f"{amount}m" if name == "cpu" else format_amount(name, amount)

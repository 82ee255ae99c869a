"""The kubelet's last check: whether the requests of all pods fit the Node's allocatable."""

from functools import partial
from math import ceil

from shim.core.admission.provider import RejectedError
from shim.core.admission.state import Room
from shim.core.model.pods import Container, PodSpec, Resources
from shim.core.model.units import format_amount, is_extended

_FIRST = ("cpu", "memory", "ephemeral-storage")


def are_known(room: Room) -> bool:
    return bool(room.totals) and all(h.pod and h.pod.spec.complete for h in room.holders)


def check(room: Room, spec: PodSpec) -> None:
    if not room.totals:
        return
    if len(room.holders) >= room.totals.get("pods", len(room.holders) + 1):
        raise RejectedError("OutOfpods", f"the node has all of its {room.totals['pods']} pods")
    names = spec.resource_names | spec.overhead.keys() | spec.pod_requests.keys()
    for name in [*(name for name in _FIRST if name in names), *sorted(names - set(_FIRST))]:
        if is_extended(name) and name not in room.totals:
            continue  # The kubelet takes it for a resource of the cluster.
        wanted = _request(spec, name)
        used = sum(_request(holder.pod.spec, name) for holder in room.holders if holder.pod)
        if wanted > (left := max(0, _amount(room.totals, name) - used)):
            show = "{}m".format if name == "cpu" else partial(format_amount, name)
            message = (
                f"it requests {show(wanted)} of {name}, and the whole node has {show(left)} left"
            )
            raise RejectedError(f"OutOf{name}", message)


def _request(spec: PodSpec, name: str) -> int:
    def of(container: Container) -> int:
        return _amount(container.requests, name)

    whole = _amount(spec.pod_requests, name) if name in spec.pod_requests else spec.peak(of)
    return whole + _amount(spec.overhead, name)


def _amount(resources: Resources, name: str) -> int:
    return ceil(resources.get(name, 0) * (1000 if name == "cpu" else 1))

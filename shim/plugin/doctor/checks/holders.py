"""CPUs and devices that several pods hold, or that have failed."""

from collections.abc import Iterator

from shim.base.grouping import grouped
from shim.model.holdings import Holdings
from shim.model.tally import tally
from shim.model.units import count, first_few
from shim.plugin.doctor.checks.finding import Finding
from shim.plugin.inspection import Inspection


def duplicate_assignment(node: Inspection) -> Iterator[Finding]:
    node.need_reply()
    node.need_pods()
    entries = (each.entry for each in node.decision.surely_live)
    holders = grouped((id_, entry.key) for entry in entries for id_ in entry.holdings.ids())
    if shared := {id_: sorted(keys) for id_, keys in holders.items() if len(keys) > 1}:
        yield Finding(
            severity="critical",
            summary=f"Live pods share {count(len(shared), 'exclusive resource')}.",
            evidence=sorted(
                f"{f'CPU {id_}' if isinstance(id_, int) else ' '.join(id_)}: "
                + " and ".join(map(str, keys))
                for id_, keys in shared.items()
            ),
            effect="The pods contend for it, and exporters subtract it twice.",
            remedy="Delete one pod of each pair. If it happens again, drain the node, remove the "
            "kubelet's checkpoint and restart the kubelet.",
            pods=sorted({key for keys in shared.values() for key in keys}),
        )


def unhealthy_devices(node: Inspection) -> Iterator[Finding]:
    yield from _held_and_unhealthy(node)
    yield from _idle_and_unhealthy(node)


def _idle_and_unhealthy(node: Inspection) -> Iterator[Finding]:
    """Idle unhealthy devices. The Node's capacity counts them, and the shim may know their ids."""
    state, snapshot = node.need_kubelet_state(), node.snapshot
    seen = {device.key for device in (*state.allocatable.devices, *state.taken.devices)}
    lines = []
    for resource in sorted(state.all_devices):
        if number := state.unseen_devices(resource):
            ids = [
                d.id for d in snapshot.known_devices if d.resource == resource and d.key not in seen
            ]
            lines.append(f"{number} of {resource}" + (f": {first_few(ids, 8)}" if ids else ""))
    if lines:
        yield Finding(
            severity="warning",
            summary="Allocatable lacks idle devices that the Node's capacity has.",
            evidence=lines,
            effect="Their plugin has reported them unhealthy, or has gone. No pod can have them.",
            remedy="See the device plugin's log.",
        )


def _held_and_unhealthy(node: Inspection) -> Iterator[Finding]:
    healthy, _ = node.need_allocatable().ids(), node.need_pods()
    held = [
        (outcome.entry.key, device)
        for outcome in node.decision.surely_live
        for device in outcome.as_granted.devices
        if device.key not in healthy
    ]
    if lines := sorted({f"{key} holds {device.resource} {device.id}" for key, device in held}):
        yield Finding(
            severity="warning",
            summary=f"Allocatable lacks {count(len(lines), 'device')} of live pods.",
            evidence=lines,
            effect="Its plugin has reported it unhealthy, or has not registered. The kubelet "
            "leaves the pod on it, and an exporter shows one device too few as free.",
            remedy="See the device plugin's log. If the device is broken, delete the pod, so that "
            "its successor gets another.",
            pods=sorted({key for key, _ in held}),
            amounts=tally([Holdings(devices=tuple(d for _, d in held))], node.topology),
        )

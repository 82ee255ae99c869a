"""How the published figures differ from the true ones, and the likely cause."""

from collections.abc import Mapping
from typing import NamedTuple

from shim.corrections import balances
from shim.corrections.decision import Options, decide
from shim.model.holdings import Holdings
from shim.model.node import PublishedTopology
from shim.model.pods import PodKey
from shim.model.tally import Slot, Tally, tally
from shim.model.units import first_few, format_amount, is_memory
from shim.plugin.inspection import Inspection

LOOK_AGAIN = (
    "Look again after the exporter's interval. If this stays, see the exporter's log, and whether "
    "it still runs."
)
_USE_THE_SHIM = "The exporter is not reading a shim that corrects: point it at the shim's socket."


class Discrepancy(NamedTuple):
    summary: str
    lines: list[str]
    remedy: str
    pods: list[PodKey]


def unaligned(node: Inspection) -> set[str]:
    saved = node.checkpoints
    return {name for name, aligns in saved.aligns.items() if not aligns} if saved else set()


def compare(node: Inspection, published: PublishedTopology) -> Discrepancy | None:
    topology, allocatable, ignored = node.need_topology(), node.need_allocatable(), unaligned(node)

    def differences(free: Mapping[Slot, int]) -> list[str]:
        lines = []
        for (zone, resource), amount in sorted(published.available.items()):
            really = free.get((zone, resource), 0)
            if amount != really and ("memory" if is_memory(resource) else resource) not in ignored:
                said, true = format_amount(resource, amount), format_amount(resource, really)
                lines.append(
                    f"zone {zone}: {said} {resource} published as free, where it is {true}"
                )
        return lines

    rows = balances.of(allocatable, node.decision, topology)
    unsplit = balances.of(allocatable, decide(node.state, Options()), topology)
    as_listed = Tally({(row.zone, row.resource): row.free for row in rows})
    wrong = differences(as_listed - node.kubelet_state.booked_elsewhere)
    if not wrong or not differences({(row.zone, row.resource): row.free for row in unsplit}):
        return None
    by_kubelet = Tally({(row.zone, row.resource): row.kubelet_free for row in rows})
    if not differences(by_kubelet):
        return Discrepancy(
            "The published figures are the kubelet's wrong ones.", wrong, _USE_THE_SHIM, []
        )
    skipped = _skipped_by_nfd(node)
    if skipped and not differences(by_kubelet + tally(skipped.values(), topology)):
        summary = (
            f"The exporter leaves the CPUs of {first_few(sorted(skipped), 3)} uncounted, as NFD"
            " does where a container has a fraction of a CPU."
        )
        return Discrepancy(summary, wrong, _USE_THE_SHIM, sorted(skipped))
    return Discrepancy("The published figures are old.", wrong, LOOK_AGAIN, [])


def _skipped_by_nfd(node: Inspection) -> dict[PodKey, Holdings]:
    mixed = [each for each in node.decision.surely_live if each.pod and not each.pod.has_whole_cpus]
    cpus = {each.key: each.entry.container_total.cpus for each in mixed}
    return {key: Holdings(cpus=held) for key, held in cpus.items() if held}

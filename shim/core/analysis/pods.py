"""What each pod holds, and what the exporters' List does with it."""

from typing import NamedTuple

from shim.core.analysis.grants import ContainerHoldings, held_by_containers
from shim.core.analysis.inspection import Inspection
from shim.core.corrections.decision import decide
from shim.core.corrections.outcome import Action, Outcome
from shim.core.model import claims
from shim.core.model.claims import ClaimedDevice
from shim.core.model.holdings import NOTHING, Holdings
from shim.core.model.pods import PodKey, PodName
from shim.core.model.reply import Entry
from shim.core.model.tally import Tally, tally


class Row(NamedTuple):
    key: PodKey
    phase: str | None
    action: Action
    reason: str
    listed: Tally
    hidden: Tally
    carrier: PodKey | None
    containers: list[ContainerHoldings]
    claims: dict[str, list[ClaimedDevice]]  # By container.
    pod_level: Holdings  # What it has as a whole.


class NodePods(NamedTuple):
    node: str
    rows: list[Row]
    caveats: list[str]


def find(node: Inspection, wanted: PodName) -> NodePods:
    decision = decide(node.state, node.options)
    holders = {each.key: each for each in node.decision.holders}

    def row(outcome: Outcome) -> Row:
        true = holders.get(outcome.key)
        return Row(
            outcome.key,
            outcome.pod.phase if outcome.pod else None,
            outcome.action,
            outcome.reason,
            tally([outcome.listed.holdings] if outcome.listed else [], node.topology),
            tally([true.hidden] if true else [], node.topology),
            outcome.carrier,
            held_by_containers(true, node) if true else [],
            _claims(true.entry) if true else {},
            true.entry.pod_level if true else NOTHING,
        )

    rows = [row(each) for each in decision.for_exporters.outcomes if wanted.matches(each.key)]
    return NodePods(node.snapshot.name, sorted(rows, key=lambda row: row.key), node.caveats())


def holding(found: NodePods, id_: str) -> NodePods:
    """Only the containers that have this CPU or device, and pods that have it as a whole."""
    rows = []
    for row in found.rows:
        containers = [
            each
            for each in row.containers
            if _has(each.held, id_) or _is_claimed(row.claims.get(each.name, []), id_)
        ]
        whole = row.pod_level if _has(row.pod_level, id_) and not containers else NOTHING
        if containers or whole:
            rows.append(row._replace(containers=containers, pod_level=whole))
    return found._replace(rows=rows)


def _has(held: Holdings, id_: str) -> bool:
    return id_ in map(str, held.cpus) or any(device.id == id_ for device in held.devices)


def _is_claimed(devices: list[ClaimedDevice], id_: str) -> bool:
    return any(id_ in (each.claim, each.device, *each.cdi_devices) for each in devices)


def _claims(entry: Entry) -> dict[str, list[ClaimedDevice]]:
    return {each.name: claims.of_container(each) for each in entry.message().containers}

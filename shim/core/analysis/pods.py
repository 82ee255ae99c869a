"""What each pod holds, and what the exporters' List does with it."""

from typing import NamedTuple

from shim.core.analysis.grants import ContainerHoldings, held_by_containers
from shim.core.analysis.inspection import Inspection
from shim.core.corrections.decision import decide
from shim.core.corrections.outcome import Action, Outcome
from shim.core.model.pods import PodKey, PodName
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
        )

    rows = [row(each) for each in decision.for_exporters.outcomes if wanted.matches(each.key)]
    return NodePods(node.snapshot.name, sorted(rows, key=lambda row: row.key), node.caveats())

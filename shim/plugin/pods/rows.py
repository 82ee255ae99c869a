"""What each pod holds, and what the exporters' List does with it."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from shim.base.errors import UsageError
from shim.corrections.decision import decide
from shim.corrections.outcome import Action, Outcome
from shim.model import claims
from shim.model.claims import ClaimedDevice
from shim.model.holdings import NOTHING, Holdings
from shim.model.pods import PodKey, PodName
from shim.model.reply import Entry
from shim.model.tally import Tally, tally
from shim.model.units import first_few
from shim.plugin.grants import ContainerHoldings, held_by_containers
from shim.plugin.inspection import Inspection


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
    pod_level: Holdings  # What the pod holds as a whole.
    for_holders: tuple[Action, str] | None  # Action and reason. None if only exporters get the pod.


class NodePods(NamedTuple):
    node: str
    rows: list[Row]
    caveats: list[str]


def find(node: Inspection, wanted: PodName) -> NodePods:
    decision = decide(node.state, node.options)
    holders = {each.key: each for each in node.decision.holders}

    def row(outcome: Outcome) -> Row:
        true, own = holders.get(outcome.key), decision.for_holders.by_key.get(outcome.key)
        return Row(
            outcome.key,
            outcome.pod.phase if outcome.pod else None,
            outcome.action,
            outcome.reason,
            tally([outcome.as_listed], node.topology),
            tally([true.hidden] if true else [], node.topology),
            outcome.carrier,
            held_by_containers(true, node) if true else [],
            _claims(true.entry) if true else {},
            true.entry.pod_level if true else NOTHING,
            (own.action, own.reason) if own else None,
        )

    rows = [row(each) for each in decision.for_exporters.outcomes if wanted.matches(each.key)]
    return NodePods(node.snapshot.name, sorted(rows, key=lambda row: row.key), node.caveats())


def meant_by(text: str, listings: Iterable[NodePods]) -> str:
    """What `--holding` is given, written out if it is the start of just one name."""
    names = {name for each in listings for row in each.rows for name in _names_in(row)}
    longer = sorted(name for name in names if is_wanted(name, text))
    if text not in names and len(longer) > 1:
        raise UsageError(f"{text} is the start of {first_few(longer, 5)}; give more of the name")
    return longer[0] if len(longer) == 1 else text


def is_wanted(name: str, text: str) -> bool:
    """A number is a CPU or a whole id, and never the start of one."""
    return name == text or (name.startswith(text) and bool(text) and not text.isdecimal())


def holding(found: NodePods, wanted: Callable[[str], bool]) -> NodePods:
    """Keep the containers that hold something of a wanted name, and pods that do as a whole."""
    rows = []
    for row in found.rows:
        containers = [each for each in row.containers if any(map(wanted, _names_of(each, row)))]
        has_whole = not containers and any(map(wanted, _names(row.pod_level)))
        if containers or has_whole:
            whole = row.pod_level if has_whole else NOTHING
            rows.append(row._replace(containers=containers, pod_level=whole))
    return found._replace(rows=rows)


def _names_in(row: Row) -> Iterator[str]:
    yield from _names(row.pod_level)
    for container in row.containers:
        yield from _names_of(container, row)


def _names_of(container: ContainerHoldings, row: Row) -> Iterator[str]:
    yield from _names(container.held)
    for each in row.claims.get(container.name, ()):
        yield from (each.claim, each.driver, each.device, *each.cdi_devices)


def _names(held: Holdings) -> Iterator[str]:
    yield from ("cpu", *map(str, held.cpus)) if held.cpus else ()
    yield from (block.resource for block in held.memory if block.size)
    yield from (name for device in held.devices for name in device.key)


def _claims(entry: Entry) -> dict[str, list[ClaimedDevice]]:
    return {each.name: claims.of_container(each) for each in entry.message().containers}

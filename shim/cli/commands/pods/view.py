"""A row for each pod."""

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from shim.cli import output
from shim.core.analysis.pods import NodePods, Row
from shim.core.corrections.outcome import Action
from shim.core.model.tally import describe
from shim.formats.documents import Document
from shim.nodes.fleet import Fleet

_NAME_WIDTH = 28
_STYLES = {
    **dict.fromkeys(Action, "cyan"),
    **dict.fromkeys((Action.DROP, Action.EMPTY), "yellow"),
    **dict.fromkeys((Action.ADD, Action.RECOUNT), "red"),
    Action.KEEP: "",
}


def show(listing: NodePods, *, wide: bool, as_json: bool) -> None:
    if as_json:
        output.show_json(_document(listing))
    else:
        output.show(*_parts(listing, wide))


def show_fleet(fleet: Fleet[NodePods], *, wide: bool, as_json: bool) -> None:
    listings = [each for each in fleet.done.values() if each.rows or each.caveats]
    if as_json:
        output.show_json({"nodes": [*map(_document, listings)], "failed": output.failures(fleet)})
        return
    for listing in listings:
        heading = output.plain(f"Node {listing.node}", "bold")
        output.show(heading, *_parts(listing, wide), Text("\n"))
    output.show(*output.failure_lines(fleet))


def _document(listing: NodePods) -> Document:
    pods = [
        {
            "namespace": row.key.namespace,
            "name": row.key.name,
            "phase": row.phase,
            "action": row.action,
            "reason": row.reason,
            "listed": output.amounts(row.listed),
            "hidden": output.amounts(row.hidden),
            "carried_by": row.carrier and str(row.carrier),
            "containers": [{"name": each.name, **each.grant._asdict()} for each in row.containers],
        }
        for row in listing.rows
    ]
    return {"node": listing.node, "pods": pods, "caveats": listing.caveats}


def _parts(listing: NodePods, wide: bool) -> list[RenderableType]:
    table = _table(listing.rows, wide) if listing.rows else Text("The kubelet lists no such pods.")
    return [table, *(output.plain(note, "yellow") for note in listing.caveats)]


def _table(rows: list[Row], wide: bool) -> Table:
    table = output.table(
        Column("POD", max_width=_NAME_WIDTH),
        Column("PHASE", no_wrap=True, max_width=9),
        Column("WHAT THE SHIM DOES, AND WHAT IS HELD"),
    )
    for row in rows:
        details = [
            output.plain(f"{row.action}: {row.reason}", _STYLES[row.action]),
            *(output.plain(line, "dim") for line in describe(row.listed)),
            *(output.plain(f"+ {line}", "red") for line in describe(row.hidden)),
        ]
        if wide:
            details += [
                output.plain(f"container {c.name}: {c.grant.describe()}") for c in row.containers
            ]
        fits = len(str(row.key)) <= _NAME_WIDTH
        name = output.lines([row.key] if fits else [f"{row.key.namespace}/", row.key.name])
        table.add_row(name, output.plain(row.phase or "?"), Text("\n").join(details))
    return table

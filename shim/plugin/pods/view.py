"""A row for each pod, or under -o wide for each container."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from shim.corrections.outcome import Action
from shim.kube.documents import Document
from shim.model.holdings import Holdings
from shim.model.tally import describe
from shim.model.units import format_bytes, format_cpus, format_zones
from shim.plugin import output
from shim.plugin.grants import ContainerHoldings
from shim.plugin.nodes.reading import Fleet
from shim.plugin.pods.rows import NodePods, Row

_NAME_WIDTH = 28
_WIDE = ("NODE", "POD", "CONTAINER", "CPUS", "MEMORY", "DEVICES", "CLAIMS")
_STYLES = {
    **dict.fromkeys(Action, "cyan"),
    **dict.fromkeys((Action.DROP, Action.EMPTY), "yellow"),
    **dict.fromkeys((Action.ADD, Action.RECOUNT), "red"),
    Action.KEEP: "",
}


def show(fleet: Fleet[NodePods], form: output.Form, *, is_many: bool, with_causes: bool) -> None:
    listings = [each for each in fleet.done.values() if each.rows or each.caveats or not is_many]
    if form.is_document and is_many:
        form.dump({"nodes": [*map(_document, listings)], **output.unread(fleet)})
    elif form.is_document:
        form.dump(_document(listings[0]))
    elif form.is_wide:
        form.rows(_WIDE, (row for listing in listings for row in _wide_rows(listing)))
        caveats = [f"{each.node}: {caveat}" for each in listings for caveat in each.caveats]
        output.warn(*map(output.plain, output.at_most(caveats, 5)), *output.failure_lines(fleet))
    else:
        for listing in listings:
            output.show(*_parts(listing, form, with_causes), *([Text("\n")] if is_many else []))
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
            "containers": [_container_document(row, each) for each in row.containers],
            "pod_level": _holdings_document(row.pod_level),
        }
        for row in listing.rows
    ]
    return {"node": listing.node, "pods": pods, "caveats": listing.caveats}


def _container_document(row: Row, container: ContainerHoldings) -> Document:
    claims = [each._asdict() for each in row.claims.get(container.name, ())]
    held = _holdings_document(container.held)
    more = {"granted_memory": [each._asdict() for each in container.blocks], "claims": claims}
    return {"name": container.name, **container.grant._asdict(), **held, **more}


def _holdings_document(held: Holdings) -> Document:
    return {
        "cpus": sorted(held.cpus),
        "memory": [each._asdict() for each in held.memory],
        "devices": [each._asdict() for each in held.devices],
    }


def _wide_rows(listing: NodePods) -> Iterator[tuple[object, ...]]:
    for row in listing.rows:
        whole = [("(pod)", row.pod_level)] if row.pod_level else []
        granted = ((each.name, each.held._replace(memory=each.blocks)) for each in row.containers)
        for name, held in [*whole, *granted]:
            blocks = (
                f"{b.resource}={format_bytes(b.size)}@{format_cpus(b.zones)}" for b in held.memory
            )
            devices = dict.fromkeys(f"{each.resource}={each.id}" for each in held.devices)
            claims = map(str, row.claims.get(name, ()))
            lists = (",".join(each) for each in (blocks, devices, claims))
            yield listing.node, row.key, name, format_cpus(held.cpus), *lists


def _parts(listing: NodePods, form: output.Form, with_causes: bool) -> Iterator[RenderableType]:
    if form.headers:
        yield from output.node_heading(listing.node)
    yield (
        _table(listing.rows, form, with_causes)
        if listing.rows
        else Text("The kubelet lists no such pods.")
    )
    yield from (output.plain(note, "yellow") for note in listing.caveats)


def _table(rows: list[Row], form: output.Form, with_causes: bool) -> Table:
    table = output.table(
        Column("POD", max_width=_NAME_WIDTH),
        Column("PHASE", no_wrap=True, max_width=9),
        Column("WHAT THE SHIM DOES, AND WHAT IS HELD"),
        header=form.headers,
    )
    for row in rows:
        # How exporters are told is of use only to someone who asks about that pod.
        done = (row.action, row.reason) if with_causes else row.for_holders
        if not done:
            continue
        action, reason = done
        details = [
            output.plain(f"{action}: {reason}", _STYLES[action]),
            *(output.plain(line, "dim") for line in describe(row.listed)),
            *(output.plain(f"+ {line}", "red") for line in describe(row.hidden)),
        ]
        details += [
            output.plain(
                f"{format_bytes(size)} {resource} granted over {format_zones(zones)}", "dim"
            )
            for each in row.containers
            for resource, size, zones in each.blocks
            if len(zones) > 1
        ]
        claims = dict.fromkeys(each for found in row.claims.values() for each in found)
        details += [output.plain(f"claim {each}", "dim") for each in claims]
        if with_causes:
            details += [
                output.plain(f"container {c.name}: {c.grant.describe()}") for c in row.containers
            ]
        fits = len(str(row.key)) <= _NAME_WIDTH
        name = output.lines([row.key] if fits else [f"{row.key.namespace}/", row.key.name])
        table.add_row(name, output.plain(row.phase or "?"), Text("\n").join(details))
    return table

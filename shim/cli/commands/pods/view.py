"""`pods`: what each listed pod holds, and what the shim does with it."""

import argparse
from typing import NamedTuple

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from shim.base.errors import UsageError
from shim.cli import output
from shim.cli import where as inputs
from shim.core.analysis.inspection import Inspection
from shim.core.corrections.decision import decide
from shim.core.corrections.outcome import Action, Outcome
from shim.core.model.pods import PodKey
from shim.core.model.tally import Tally, describe, tally
from shim.core.model.topology import Topology
from shim.formats.documents import Document

_NAME_WIDTH = 28
_STYLES = {
    **dict.fromkeys(Action, "cyan"),
    **dict.fromkeys((Action.DROP, Action.EMPTY), "yellow"),
    **dict.fromkeys((Action.ADD, Action.RECOUNT), "red"),
    Action.KEEP: "",
}


class _Row(NamedTuple):
    key: PodKey
    phase: str | None
    action: Action
    reason: str
    listed: Tally
    hidden: Tally
    carrier: PodKey | None


class _Listing(NamedTuple):
    node: str
    rows: list[_Row]
    caveats: list[str]


def run(arguments: argparse.Namespace) -> int:
    if inputs.is_many(arguments):
        return _run_on_many(arguments)
    listing = _examine(inputs.read_node(arguments), arguments)
    if arguments.pod is not None and not listing.rows:
        raise _no_such_pod("the kubelet lists no pod", arguments)
    if arguments.output == "json":
        output.show_json(_document(listing))
    else:
        output.show(*_parts(listing))
    return 0


def _run_on_many(arguments: argparse.Namespace) -> int:
    from shim.nodes import cluster as remote

    results = remote.examine_all(arguments, lambda node: _examine(node, arguments))
    listings = [
        each._replace(node=name) for name, each in results.done.items() if each.rows or each.caveats
    ]
    if arguments.pod is not None and not results.failed and not any(each.rows for each in listings):
        raise _no_such_pod("no kubelet lists a pod", arguments)
    if arguments.output == "json":
        failed = output.failures(results.failed)
        output.show_json({"nodes": [*map(_document, listings)], "failed": failed})
    else:
        for listing in listings:
            output.show(output.plain(f"Node {listing.node}", "bold"), *_parts(listing), Text("\n"))
        output.show(*output.failure_lines(results.failed))
    return output.status_of(results.done, results.failed)


def _no_such_pod(start: str, arguments: argparse.Namespace) -> UsageError:
    where = f" in namespace {arguments.namespace}" if arguments.namespace else ""
    return UsageError(
        f"{start} {arguments.pod}{where}; leave it out to see them all, or ask 'fit' about a pod"
        " that is Pending"
    )


def _examine(node: Inspection, arguments: argparse.Namespace) -> _Listing:
    rows = []
    for outcome in decide(node.state, node.options).for_exporters.outcomes:
        key = outcome.key
        in_namespace = arguments.namespace in (None, key.namespace)
        if in_namespace and arguments.pod in (None, key.name, str(key)):
            rows.append(_row(outcome, node.topology))
    return _Listing(node.snapshot.name, sorted(rows, key=lambda row: row.key), node.caveats())


def _row(outcome: Outcome, topology: Topology) -> _Row:
    return _Row(
        outcome.key,
        outcome.pod.phase if outcome.pod else None,
        outcome.action,
        outcome.reason,
        tally([outcome.listed.holdings] if outcome.listed else [], topology),
        tally([outcome.pooled, *(held for _, held in outcome.added)], topology),
        outcome.carrier,
    )


def _document(listing: _Listing) -> Document:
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
        }
        for row in listing.rows
    ]
    return {"node": listing.node, "pods": pods, "caveats": listing.caveats}


def _parts(listing: _Listing) -> list[RenderableType]:
    table = _table(listing.rows) if listing.rows else Text("The kubelet lists no such pods.")
    return [table, *(output.plain(note, "yellow") for note in listing.caveats)]


def _table(rows: list[_Row]) -> Table:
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
        fits = len(str(row.key)) <= _NAME_WIDTH
        name = output.lines([row.key] if fits else [f"{row.key.namespace}/", row.key.name])
        table.add_row(name, output.plain(row.phase or "?"), Text("\n").join(details))
    return table

"""`zones --all-nodes`: a line for each node and zone, the most wrongly reported first."""

import argparse
from collections import Counter
from dataclasses import asdict
from itertools import groupby
from typing import NamedTuple

from rich.table import Column, Table
from rich.text import Text

from shim.cli import output
from shim.core.analysis import zones
from shim.core.analysis.inspection import Inspection
from shim.core.analysis.zones import Balance
from shim.core.model.tally import in_order
from shim.core.model.units import format_amount
from shim.nodes import cluster as remote


class _Node(NamedTuple):
    balances: list[Balance]
    caveats: list[str]


class _Line(NamedTuple):
    node: str
    zone: int | None
    rows: list[Balance]

    @property
    def error(self) -> float:
        """The largest share of a resource that the kubelet has wrong."""
        return max(abs(row.free - row.kubelet_free) / max(1, row.allocatable) for row in self.rows)


def run(arguments: argparse.Namespace) -> int:
    results = remote.examine_all(arguments, _examine)
    lines = [
        _Line(name, zone, list(rows))
        for name, node in results.done.items()
        for zone, rows in groupby(node.balances, key=lambda row: row.zone)
    ]
    lines.sort(key=lambda line: -line.error)
    totals = {name: Counter[str]() for name in ("hidden", "wrongly_held")}
    for row in (row for line in lines for row in line.rows):
        totals["hidden"][row.resource] += row.hidden
        totals["wrongly_held"][row.resource] += row.wrongly_held
    caveats = {name: node.caveats for name, node in results.done.items() if node.caveats}
    if arguments.output == "json":
        output.show_json(
            {
                "nodes": list(results.done),
                "zones": [
                    {"node": line.node, **asdict(row)} for line in lines for row in line.rows
                ],
                "totals": {name: dict(+amounts) for name, amounts in totals.items()},
                "caveats": caveats,
                "failed": output.failures(results.failed),
            }
        )
    else:
        idle = [name for name, node in results.done.items() if not node.balances]
        output.show(
            _table(lines) if lines else Text(),
            Text("\n"),
            *(output.plain(f"{name}: its kubelet assigns nothing to zones.") for name in idle),
            *(output.plain(f"{n}: {line}", "yellow") for n in caveats for line in caveats[n]),
            *output.failure_lines(results.failed),
            output.plain(f"Read {len(results.done)} of {results.total}."),
            *(
                output.plain(f"{name.replace('_', ' ').capitalize()}: {_amounts(amounts)}")
                for name, amounts in totals.items()
                if results.done
            ),
        )
    return output.status_of(results.done, results.failed)


def _examine(node: Inspection) -> _Node:
    balances = zones.balances(node.need_allocatable(), node.decision, node.topology)
    return _Node(balances, node.caveats())


def _table(lines: list[_Line]) -> Table:
    table = output.table(
        Column("NODE", max_width=44),
        Column("ZONE", no_wrap=True),
        Column("REALLY FREE (THE KUBELET SAYS)"),
    )
    for line in lines:
        zone = "none" if line.zone is None else line.zone
        table.add_row(
            output.plain(line.node), output.plain(zone), Text(", ").join(map(_cell, line.rows))
        )
    return table


def _cell(row: Balance) -> Text:
    text = f"{row.resource} {format_amount(row.resource, row.free)}"
    if row.free == row.kubelet_free:
        return output.plain(text)
    return output.plain(f"{text} ({format_amount(row.resource, row.kubelet_free)})", "bold red")


def _amounts(amounts: Counter[str]) -> str:
    names = [name for _, name in in_order((0, name) for name in +amounts)]
    return ", ".join(f"{name} {format_amount(name, amounts[name])}" for name in names) or "nothing"

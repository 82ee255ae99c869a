"""`zones --all-nodes`: a line for each node and zone, the most wrongly reported first."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from typing import NamedTuple

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from shim.cli import output
from shim.core.analysis.zones import Account, Balance
from shim.core.model.tally import in_order
from shim.core.model.units import format_amount
from shim.formats.documents import Document
from shim.nodes.fleet import Fleet


class _Line(NamedTuple):
    node: str
    zone: int | None
    rows: list[Balance]

    @property
    def error(self) -> float:
        """The largest share of a resource that the kubelet has wrong."""
        return max(abs(row.free - row.kubelet_free) / max(1, row.allocatable) for row in self.rows)


def show(fleet: Fleet[Account], *, as_json: bool) -> None:
    lines = []
    for name, account in fleet.done.items():
        by_zone = groupby(account.zones, key=lambda row: row.zone)
        lines += [_Line(name, zone, list(rows)) for zone, rows in by_zone]
    lines.sort(key=lambda line: -line.error)
    if as_json:
        output.show_json(_document(fleet, lines))
    else:
        output.show(*_parts(fleet, lines))


def _totals(lines: list[_Line]) -> dict[str, Counter[str]]:
    hidden, wrongly_held = Counter[str](), Counter[str]()
    for line in lines:
        for row in line.rows:
            hidden[row.resource] += row.hidden
            wrongly_held[row.resource] += row.wrongly_held
    return {"hidden": +hidden, "wrongly_held": +wrongly_held}


def _document(fleet: Fleet[Account], lines: list[_Line]) -> Document:
    return {
        "nodes": list(fleet.done),
        "zones": [{"node": line.node, **asdict(row)} for line in lines for row in line.rows],
        "totals": _totals(lines),
        "caveats": {name: each.caveats for name, each in fleet.done.items() if each.caveats},
        "failed": output.failures(fleet),
    }


def _parts(fleet: Fleet[Account], lines: list[_Line]) -> Iterator[RenderableType]:
    yield _table(lines) if lines else Text()
    yield Text("\n")
    for name, account in fleet.done.items():
        if not account.zones:
            yield output.plain(f"{name}: its kubelet assigns nothing to zones.")
    for name, account in fleet.done.items():
        yield from (output.plain(f"{name}: {caveat}", "yellow") for caveat in account.caveats)
    yield from output.failure_lines(fleet)
    yield output.plain(f"{output.how_many_read(fleet)}.")
    if fleet.done:
        for name, amounts in _totals(lines).items():
            yield output.plain(f"{name.replace('_', ' ').capitalize()}: {_amounts(amounts)}")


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

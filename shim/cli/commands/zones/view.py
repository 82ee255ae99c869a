"""`zones`: what each zone has free by the kubelet's word, and what it really has."""

import argparse
import time
from dataclasses import asdict
from typing import NoReturn

from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Column
from rich.text import Text

from shim.base.errors import MissingInputError, UsageError
from shim.cli import output
from shim.cli import where as inputs
from shim.core.analysis import zones
from shim.core.analysis.inspection import Inspection
from shim.core.analysis.zones import Balance
from shim.core.model.tally import Tally, describe
from shim.core.model.units import format_amount
from shim.formats.documents import Document

_BAR_WIDTH, _LEAST_BAR_WIDTH = 24, 8
_REDRAW_SECONDS = 2
_PARTS = (  # Each has a glyph of its own, so that no meaning rests on colour.
    ("used", "█", "#", "blue"),
    ("hidden", "▓", "H", "red"),
    ("wrongly held", "░", "x", "yellow"),
    ("free", "·", ".", "green"),
)


def run(arguments: argparse.Namespace) -> int:
    if arguments.watch and arguments.source is not None:
        raise UsageError("a snapshot does not change; drop --watch or --from")
    if inputs.is_many(arguments):
        if arguments.watch:
            raise UsageError("--watch is for one node; drop it, or pass --node")
        from shim.cli.commands.zones import fleet_view as zones_cluster

        return zones_cluster.run(arguments)
    node = inputs.read_node(arguments)
    if arguments.watch:
        _watch(arguments, node)
    if arguments.output == "json":
        output.show_json(_document(node))
    else:
        output.show(picture(node))
    return 0


def _watch(arguments: argparse.Namespace, node: Inspection) -> NoReturn:
    """Redraw a terminal in place. A pipe gets one table, or one line of JSON, after another."""
    terminal = output.console()
    in_place = terminal.is_terminal and arguments.output == "table"
    draw = _document if arguments.output == "json" else picture
    frame = draw(node)
    live = Live(console=terminal, auto_refresh=False)
    try:
        if in_place:
            live.start()
        while True:
            if isinstance(frame, dict):
                output.show_json(frame, indent=None)
            elif in_place:
                live.update(frame, refresh=True)
            else:
                output.show(frame, Text("\n"))
            time.sleep(_REDRAW_SECONDS)
            try:
                frame = draw(inputs.read_node(arguments))
            except (UsageError, MissingInputError) as error:  # The kubelet may be restarting.
                frame = {"error": str(error)} if draw is _document else output.plain(error, "red")
    finally:
        live.stop()


def _balances(node: Inspection) -> list[Balance]:
    node.need_reply()
    return zones.balances(node.need_allocatable(), node.decision, node.topology)


def _notes(node: Inspection, balances: list[Balance]) -> list[str]:
    lost = Tally({(row.zone, row.resource): row.unowned for row in balances})
    return [
        *zones.notes(node.decision),
        *(f"No pod owns or can have this; see 'doctor': {line}." for line in describe(lost)),
    ]


def _document(node: Inspection) -> Document:
    balances = _balances(node)
    return {
        "node": node.snapshot.name,
        "zones": [*map(asdict, balances)],
        "caveats": node.caveats(),
        "notes": _notes(node, balances),
    }


def picture(node: Inspection) -> RenderableType:
    balances = _balances(node)
    if not balances:
        return Text("This kubelet assigns no CPUs, memory or devices: its policies are 'none'.")
    terminal = output.console()
    ascii_only = terminal.options.ascii_only
    glyphs = [Text(plain if ascii_only else fancy, style) for _, fancy, plain, style in _PARTS]
    # In a narrow terminal the bar gives way, and never a figure.
    bar_width = _BAR_WIDTH - (output.WIDTH - terminal.width)
    bar_width = bar_width if bar_width >= _LEAST_BAR_WIDTH else 0
    table = output.table(
        Column("ZONE", no_wrap=True),
        Column("RESOURCE", max_width=18),
        *([Column("", width=bar_width)] if bar_width else []),
        Column("TOTAL", justify="right", no_wrap=True),
        Column("KUBELET\nFREE", justify="right", no_wrap=True),
        Column("REALLY\nFREE", justify="right", no_wrap=True),
    )
    for previous, row in zip([None, *balances], balances, strict=False):
        zone = "none" if row.zone is None else row.zone
        total, claimed, free = (
            format_amount(row.resource, amount)
            for amount in (row.allocatable, row.kubelet_free, row.free)
        )
        wrong = "" if row.free == row.kubelet_free else "bold"
        table.add_row(
            output.plain("" if previous and previous.zone == row.zone else zone),
            output.plain(row.resource),
            *([_bar(row, glyphs, bar_width)] if bar_width else []),
            output.plain(total),
            output.plain(claimed, wrong and "bold red"),
            output.plain(free, wrong and "bold green"),
        )
    legend = Text("   ").join(
        Text.assemble(glyph, f" {name}") for glyph, (name, *_) in zip(glyphs, _PARTS, strict=True)
    )
    notes = [output.plain(note, "yellow") for note in _notes(node, balances) + node.caveats()]
    return Group(table, Text(), *([legend] if bar_width else []), *notes)


def _bar(row: Balance, glyphs: list[Text], width: int) -> Text:
    """Share out the cells so that every part above zero is seen."""
    wrongly_held = min(row.wrongly_held, row.free)
    parts = [row.used + row.unowned, row.hidden, wrongly_held, row.free - wrongly_held]
    if not any(parts):
        return Text()
    cells = [part and max(1, round(width * part / sum(parts))) for part in parts]
    cells[cells.index(max(cells))] += width - sum(cells)
    return Text().join(glyph for glyph, n in zip(glyphs, cells, strict=True) for _ in range(n))

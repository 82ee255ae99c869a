"""One node's zones, with a bar for each resource."""

from collections.abc import Iterable
from dataclasses import asdict

from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Column
from rich.text import Text

from shim.corrections.balances import Balance
from shim.model.units import format_amount
from shim.plugin import output
from shim.plugin.zones.account import Account

_BAR_WIDTH, _LEAST_BAR_WIDTH = 24, 8
_PARTS = (  # Each part has a glyph of its own, so that no meaning rests on colour.
    ("used", "█", "#", "blue"),
    ("hidden", "▓", "H", "red"),
    ("wrongly held", "░", "x", "yellow"),
    ("free", "·", ".", "green"),
)


def show(account: Account, form: output.Form) -> None:
    if form.is_document:
        form.dump(asdict(account))
    else:
        output.show(picture(account, headers=form.headers))


def watch(readings: Iterable[Account | Exception], form: output.Form) -> None:
    """Redraw a terminal in place. A pipe gets one table, or one line of JSON, after another."""
    terminal = output.console()
    if form.is_document:
        for each in readings:
            document = asdict(each) if isinstance(each, Account) else {"error": str(each)}
            form.dump(document, in_a_stream=True)
    elif terminal.is_terminal:
        with Live(console=terminal, auto_refresh=False) as live:
            for each in readings:
                live.update(_frame(each), refresh=True)
    else:
        for each in readings:
            output.show(_frame(each), Text("\n"))


def _frame(reading: Account | Exception) -> RenderableType:
    return picture(reading) if isinstance(reading, Account) else output.plain(reading, "red")


def picture(account: Account, *, headers: bool = True) -> RenderableType:
    balances = account.zones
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
        header=headers,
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
    notes = [output.plain(note, "yellow") for note in account.notes + account.caveats]
    if not headers:
        return Group(table, *notes)
    return Group(
        *output.node_heading(account.node), table, Text(), *([legend] if bar_width else []), *notes
    )


def _bar(row: Balance, glyphs: list[Text], width: int) -> Text:
    """Share out the cells so that every part above zero is seen."""
    wrongly_held = min(row.wrongly_held, row.free)
    parts = [row.used + row.unowned, row.hidden, wrongly_held, row.free - wrongly_held]
    if not any(parts):
        return Text()
    cells = [part and max(1, round(width * part / sum(parts))) for part in parts]
    cells[cells.index(max(cells))] += width - sum(cells)
    return Text().join(glyph for glyph, n in zip(glyphs, cells, strict=True) for _ in range(n))

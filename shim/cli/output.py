"""Tables and JSON on standard output. Text from the node gets in only through `plain`."""

import json
import shutil
from collections.abc import Iterable

from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from shim.base.text import printable
from shim.core.model.tally import Tally, in_order
from shim.core.model.units import count
from shim.formats.documents import Document
from shim.nodes.fleet import Fleet, T

WIDTH = 80


def console() -> Console:
    width = min(WIDTH, max(40, shutil.get_terminal_size((WIDTH, 24)).columns))
    return Console(width=width, highlight=False, markup=False, emoji=False)


def plain(value: object, style: str = "") -> Text:
    return Text(printable(value), style)


def lines(values: Iterable[object], style: str = "") -> Text:
    return Text("\n").join(plain(value, style) for value in values)


def table(*columns: Column, header: bool = True) -> Table:
    for column in columns:
        column.overflow = "fold"  # A name with its end cut off may be another's.
    return Table(*columns, box=None, pad_edge=False, padding=(0, 1), show_header=header)


def show(*parts: RenderableType) -> None:
    """Print without the padding that rich leaves at the ends of lines."""
    terminal = console()
    for part in parts:
        for segments in terminal.render_lines(part, pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            terminal.print(line, soft_wrap=True)


def show_json(document: Document, *, indent: int | None = 2) -> None:
    print(json.dumps(document, indent=indent), flush=True)


def amounts(counts: Tally) -> list[Document]:
    return [
        {"zone": zone, "resource": resource, "amount": counts[zone, resource]}
        for zone, resource in in_order(+counts)
    ]


def at_most(lines: list[str], most: int) -> list[str]:
    more = len(lines) - most
    return [*lines[:most], f"and {more} more; -o json has them all"] if more > 0 else lines


def failures(fleet: Fleet[T]) -> list[Document]:
    return [{"node": node, "error": error} for node, error in fleet.failed.items()]


def failure_lines(fleet: Fleet[T]) -> list[Text]:
    return [plain(f"{node}: not read: {error}", "red") for node, error in fleet.failed.items()]


def how_many_read(fleet: Fleet[T]) -> str:
    return f"Read {len(fleet.done)} of {count(len(fleet.done) + len(fleet.failed), 'node')}"


def status_of(fleet: Fleet[T]) -> int:
    """A node that could not be read is never counted as fine."""
    if not fleet.done:
        return 2
    return 1 if fleet.failed else 0

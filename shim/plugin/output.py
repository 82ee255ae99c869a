"""Tables, JSON and YAML on standard output. Text from the node gets in only through `plain`."""

import argparse
import json
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import yaml
from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from shim.base.text import printable
from shim.kube.documents import Document
from shim.model.tally import Tally, in_order
from shim.model.units import count, first_few
from shim.plugin.nodes.reading import Fleet, T, by_cause

KINDS = ("table", "wide", "json", "yaml")
WIDTH = 80
_MAX_FAILURES = 10


class Form(NamedTuple):
    kind: str = "table"
    headers: bool = True

    @classmethod
    def of(cls, arguments: argparse.Namespace) -> "Form":
        return cls(arguments.output, not arguments.no_headers)

    @property
    def is_document(self) -> bool:
        return self.kind in ("json", "yaml")

    @property
    def is_wide(self) -> bool:
        return self.kind == "wide"

    def dump(self, document: Document, *, in_a_stream: bool = False) -> None:
        text = json.dumps(document, indent=None if in_a_stream else 2)
        if self.kind == "yaml":
            text = yaml.safe_dump(json.loads(text), sort_keys=False, explicit_start=in_a_stream)
        print(text.rstrip(), flush=True)

    def rows(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Print a line for each row, however long, with no empty cell, for sort and grep."""
        cells = [[printable(cell) or "-" for cell in row] for row in rows]
        if self.headers and cells:
            cells.insert(0, [*map(printable, header)])
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            print("  ".join(map(str.ljust, row, widths)).rstrip())


def console() -> Console:
    width = min(WIDTH, max(40, shutil.get_terminal_size((WIDTH, 24)).columns))
    return Console(width=width, highlight=False, markup=False, emoji=False)


def plain(value: object, style: str = "") -> Text:
    return Text(printable(value), style)


def node_heading(name: str) -> list[Text]:
    return [plain(f"Node {name}", "bold")] if name else []


def lines(values: Iterable[object], style: str = "") -> Text:
    return Text("\n").join(plain(value, style) for value in values)


def table(*columns: Column, header: bool = True) -> Table:
    for column in columns:
        column.overflow = "fold"  # A name with its end cut off may be another's.
    return Table(*columns, box=None, pad_edge=False, padding=(0, 1), show_header=header)


def labelled(style: str = "dim") -> Table:
    """A table whose rows each have a short label and a text."""
    return table(Column(width=8, style=style), Column(), header=False)


def show(*parts: RenderableType) -> None:
    """Print without the padding that rich leaves at the ends of lines."""
    terminal = console()
    for part in parts:
        for segments in terminal.render_lines(part, pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            terminal.print(line, soft_wrap=True)


def warn(*parts: Text) -> None:
    for part in parts:
        print(part.plain, file=sys.stderr)


def show_unwrapped(*parts: Text) -> None:
    for part in parts:
        console().print(part, soft_wrap=True)


def amounts(counts: Tally) -> list[Document]:
    return [
        {"zone": zone, "resource": resource, "amount": counts[zone, resource]}
        for zone, resource in in_order(+counts)
    ]


def at_most(lines: list[str], most: int) -> list[str]:
    more = len(lines) - most
    return [*lines[:most], f"and {more} more; -o json has them all"] if more > 0 else lines


def unread(fleet: Fleet[T]) -> Document:
    failed = [{"node": node, "error": error} for node, error in fleet.failed.items()]
    return {"failed": failed, "without_shim": fleet.without_shim}


def failure_lines(fleet: Fleet[T]) -> list[Text]:
    nodes = by_cause(fleet.failed)
    lines = [f"{first_few(names, 3)}: not read: {error}" for error, names in nodes.items()]
    found = [plain(line, "red") for line in at_most(lines, _MAX_FAILURES)]
    if fleet.without_shim:
        which = f"{count(len(fleet.without_shim), 'node')}: {first_few(fleet.without_shim, 3)}"
        found.append(plain(f"The shim is not meant to run on {which}."))
    return found


def how_many_read(fleet: Fleet[T]) -> str:
    return f"Read {len(fleet.done)} of {count(len(fleet.done) + len(fleet.failed), 'node')}"


def status_of(fleet: Fleet[T]) -> int:
    """A node that could not be read is never counted as fine."""
    if not fleet.done:
        return 2
    return 1 if fleet.failed else 0

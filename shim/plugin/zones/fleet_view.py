"""`zones` on many nodes: a row for each zone, the most wrongly reported first, and the totals."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import groupby
from typing import NamedTuple

from shim.base.grouping import grouped
from shim.corrections.balances import Balance
from shim.kube.documents import Document
from shim.model.constraints import CORDON
from shim.model.tally import in_order
from shim.model.units import first_few, format_amount, format_bytes, is_memory
from shim.plugin import output
from shim.plugin.nodes.reading import Fleet
from shim.plugin.zones import room
from shim.plugin.zones.account import CLAIMS, Account
from shim.plugin.zones.room import Room

_MAX_CAVEATS = 5

Accounts = Fleet[tuple[Account, list[Room]]]


class _Line(NamedTuple):
    node: str
    zone: int | None
    rows: list[Balance]

    @property
    def error(self) -> float:
        """The largest share of a resource that the kubelet has wrong."""
        return max(abs(row.free - row.kubelet_free) / max(1, row.allocatable) for row in self.rows)


def show(fleet: Accounts, form: output.Form, *, least_cpus: int, with_rows: bool) -> None:
    lines = []
    for name, (account, _) in fleet.done.items():
        by_zone = groupby(account.zones, key=lambda row: row.zone)
        lines += [_Line(name, zone, list(rows)) for zone, rows in by_zone]
    lines.sort(key=lambda line: -line.error)
    totals, largest = _totals(fleet, lines, least_cpus), room.largest(_open_rooms(fleet))
    if form.is_document:
        form.dump(_document(fleet, lines if with_rows else [], totals, largest))
        return
    if with_rows:
        _show_rows(lines, form)
    if with_rows and not form.headers:
        output.warn(*output.failure_lines(fleet))
        return
    caveats = output.at_most(list(_caveats(fleet)), _MAX_CAVEATS)
    output.show(*(output.plain(line, "yellow") for line in caveats), *output.failure_lines(fleet))
    output.show(output.plain(f"{output.how_many_read(fleet)}. {CLAIMS}"))
    if fleet.done:
        output.show_unwrapped(*map(output.plain, _summary(totals, largest, least_cpus)))
        output.show_unwrapped(*map(output.plain, _slots(fleet)))


def _open_rooms(fleet: Accounts) -> Iterator[Room]:
    for name, (_, rooms) in fleet.done.items():
        if name not in fleet.nodes or CORDON not in fleet.nodes[name].taints:
            yield from rooms


def _totals(fleet: Accounts, lines: list[_Line], least_cpus: int) -> dict[str, Counter[str]]:
    totals = {name: Counter[str]() for name in ("free", "hidden", "wrongly_held")}
    for row in (row for line in lines for row in line.rows):
        for name, amounts in totals.items():
            amounts[row.resource] += getattr(row, name)
    rooms = (each for _, rooms in fleet.done.values() for each in rooms)
    totals["stranded"] = room.stranded(rooms, least_cpus)
    return {name: +amounts for name, amounts in totals.items()}


def _document(
    fleet: Accounts, lines: list[_Line], totals: dict[str, Counter[str]], largest: dict[str, Room]
) -> Document:
    accounts = {name: account for name, (account, _) in fleet.done.items()}
    return {
        "nodes": list(accounts),
        "zones": [{"node": line.node, **asdict(row)} for line in lines for row in line.rows],
        "totals": totals,
        "largest": {
            name: {"node": each.node, "zone": each.zone, "amounts": each.usable}
            for name, each in largest.items()
        },
        "slots": [
            {"resource": name, "devices": size, "pods": pods}
            for name, by_size in room.slots(_open_rooms(fleet)).items()
            for size, pods in by_size.items()
        ],
        "notes": [CLAIMS],
        "caveats": {name: each.caveats for name, each in accounts.items() if each.caveats},
        **output.unread(fleet),
    }


def _show_rows(lines: list[_Line], form: output.Form) -> None:
    names = _in_order({row.resource: 1 for line in lines for row in line.rows})

    def cells(line: _Line) -> list[object]:
        free = {row.resource: _sortable(row.resource, row.free) for row in line.rows}
        wrong = [row for row in line.rows if row.free != row.kubelet_free]
        said = ",".join(f"{r.resource}={_sortable(r.resource, r.kubelet_free)}" for r in wrong)
        zone = "none" if line.zone is None else line.zone
        return [line.node, zone, *(free.get(name, "") for name in names), said]

    form.rows(["NODE", "ZONE", *names, "KUBELET-SAYS"], map(cells, lines))
    if form.headers:
        print()


def _sortable(resource: str, amount: int) -> str:
    return f"{amount // 2**20}Mi" if is_memory(resource) else str(amount)


def _caveats(fleet: Accounts) -> Iterator[str]:
    found: list[tuple[str, str]] = []
    for name, (account, _) in fleet.done.items():
        nothing = [] if account.zones else ["its kubelet assigns nothing to zones."]
        found += [(caveat, name) for caveat in account.caveats + nothing]
    yield from (f"{first_few(names, 3)}: {caveat}" for caveat, names in grouped(found).items())


def _summary(
    totals: dict[str, Counter[str]], largest: dict[str, Room], least_cpus: int
) -> Iterator[str]:
    yield f"Hidden: {_amounts(totals['hidden'])}"
    yield f"Wrongly held: {_amounts(totals['wrongly_held'])}"
    yield f"Free: {_amounts(totals['free'])}"
    lacking = f"under {least_cpus} CPUs or {format_bytes(room.LEAST_MEMORY)} to give"
    yield f"Stranded in zones with {lacking}: {_amounts(totals['stranded'])}"
    yield "The largest single-zone pod:" if largest else "No single-zone pod fits."
    for name, each in largest.items():
        yield f"  by {name}, in zone {each.zone} of {each.node}: {_amounts(each.usable)}"


def _slots(fleet: Accounts) -> Iterator[str]:
    for name, by_size in room.slots(_open_rooms(fleet)).items():
        pods = ", ".join(f"{number} of {size}" for size, number in by_size.items())
        yield f"Single-zone slots for {name}: {pods}"


def _in_order(amounts: Mapping[str, int]) -> list[str]:
    return [name for _, name in in_order((0, name) for name in amounts if amounts[name])]


def _amounts(amounts: Mapping[str, int]) -> str:
    parts = [f"{name} {format_amount(name, amounts[name])}" for name in _in_order(amounts)]
    return ", ".join(parts) or "nothing"

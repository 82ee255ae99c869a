"""Each zone's balance, with what a reader should know beside it."""

from dataclasses import dataclass

from shim.admission.bitmask import zones_of
from shim.corrections import balances
from shim.corrections.balances import Balance
from shim.model.tally import Tally, describe
from shim.model.units import first_few, format_zones
from shim.plugin.inspection import Inspection

CLAIMS = "Devices that come through claims (DRA) are not counted."


@dataclass(frozen=True, slots=True)
class Account:
    node: str
    zones: list[Balance]
    caveats: list[str]  # What could not be read.
    notes: list[str]


def account(node: Inspection) -> Account:
    node.need_reply()
    rows = balances.of(node.need_allocatable(), node.decision, node.topology)
    state = node.kubelet_state
    notes = [
        f"The free memory of {format_zones(zones_of(group))} can go only to a block over all of"
        " them: no single-zone pod can have it while a block spans them, as that of"
        f" {first_few(state.pods_in_group(group), 3)} does."
        for group in sorted(set(state.memory_groups.values()), key=zones_of)
        if group.bit_count() > 1
    ]
    lost = Tally({(row.zone, row.resource): row.unowned for row in rows})
    notes += [f"No pod owns or can have this; see 'doctor': {line}." for line in describe(lost)]
    if any(each.pod.spec.has_claims for each in node.decision.holders if each.pod):
        notes.append(CLAIMS)
    return Account(node.snapshot.name, rows, node.caveats(), notes)

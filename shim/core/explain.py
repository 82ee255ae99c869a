"""What the shim does with each listed pod, and why."""

from dataclasses import dataclass

from shim.core import zones
from shim.core.node import Node
from shim.core.pods import Pod, PodKey
from shim.core.reply import Entry
from shim.core.terminated import Mode
from shim.core.units import format_amount

_DEAD_ACTIONS = {Mode.OMIT: "drop", Mode.EMPTY: "empty", Mode.KEEP: "keep"}


@dataclass(frozen=True, slots=True)
class Explanation:
    key: PodKey
    phase: str | None
    action: str
    reason: str
    listed: zones.Tally
    hidden: zones.Tally


def explain(node: Node, mode: Mode) -> list[Explanation]:
    correction, topology = node.correction, node.topology or {}
    untouched = set(correction.entries)
    explanations = []
    for entry in sorted(correction.reply.entries, key=lambda entry: entry.key):
        pod = (node.pods or {}).get(entry.key)
        added = correction.additions.get(entry.key, ())
        if entry.key in correction.dead:
            action = _DEAD_ACTIONS[mode]
            reason = "terminated, but this is a dry run" if mode is Mode.KEEP else "terminated"
        elif added:
            action, reason = "add", f"the kubelet hides {', '.join(name for name, _ in added)}"
        elif entry not in untouched:
            action, reason = "split", "memory spans zones (with --split-memory)"
        else:
            action, reason = "keep", _why_kept(node, entry, pod)
        explanations.append(
            Explanation(
                entry.key,
                pod.phase if pod else None,
                action,
                reason,
                listed=zones.tally([entry.holdings], topology),
                hidden=zones.tally((held for _, held in added), topology),
            )
        )
    return explanations


def _why_kept(node: Node, entry: Entry, pod: Pod | None) -> str:
    if entry.key in node.need_reply().listed_twice:
        return "its name is listed twice"
    if pod is None:
        return "its phase is not known"
    if pod.terminated:
        return "its end is not confirmed"
    return "a container still runs" if pod.terminal_phase else "live"


def describe(tally: zones.Tally) -> list[str]:
    """One line for each zone, such as "zone 0: cpu 2, memory 128Mi"."""
    lines: dict[int | None, list[str]] = {}
    for zone, resource in zones.in_order(+tally):
        amount = format_amount(resource, tally[zone, resource])
        lines.setdefault(zone, []).append(f"{resource} {amount}")
    return [
        f"{'no zone' if zone is None else f'zone {zone}'}: {', '.join(parts)}"
        for zone, parts in lines.items()
    ]

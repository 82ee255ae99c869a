"""Corrects a v1alpha1 reply as a later v1 reply was corrected.

Its own entries show no CPUs or memory, so they cannot tell a pod from its namesake. The kubelet
never filters this version, so it can have terminated pods that the v1 reply lacks. It has no zones
either, so no exporter reads it, and on both sockets it names the true holders.
"""

from shim.base.modes import Mode
from shim.core.corrections.decision import Decision
from shim.core.corrections.outcome import Outcome
from shim.core.model.holdings import Holdings
from shim.core.model.reply import Entry, Reply


def correct(alpha: Reply, later: Decision) -> bytes:
    corrected = {
        entry: _correct_entry(entry, later)
        for entry in alpha.entries
        if entry.key not in alpha.listed_twice and not later.options.dry_run
    }
    return b"".join(alpha.parts(corrected, ()))


def _correct_entry(entry: Entry, later: Decision) -> Entry | None:
    outcome = later.for_holders.by_key.get(entry.key)
    if outcome and outcome.status.may_be_live:
        return _with_added_devices(entry, outcome)
    pod = (later.state.pods or {}).get(entry.key)
    if not (pod and pod.terminated) or later.state.pods_expired:
        return entry
    return entry.emptied if later.options.terminated is Mode.EMPTY else None


def _with_added_devices(entry: Entry, outcome: Outcome) -> Entry:
    """This version knows devices only, and no zones."""
    containers = tuple(
        (name, Holdings(devices=tuple(sorted({d._replace(zones=()) for d in held.devices}))))
        for name, held in outcome.added
        if held.devices
    )
    return entry.extended(containers) if containers else entry

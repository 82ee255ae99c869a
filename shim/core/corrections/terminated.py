"""Drops or empties the entries of terminated pods.

Replies carry no UID, names are reused, and a watch can stall without a sign. So an entry that holds
anything goes only if a GET, made after the reply, found no live pod of that name.
"""

from enum import StrEnum

from shim.core.corrections.outcome import Action, Outcome, Status
from shim.core.model.checkpoints import Checkpoints
from shim.core.model.pods import Pod
from shim.core.model.reply import Entry
from shim.core.model.state import Lookup, NodeState


class Mode(StrEnum):
    OMIT = "omit"
    EMPTY = "empty"
    KEEP = "keep"


def correct(state: NodeState, mode: Mode) -> list[Outcome]:
    pods, twice, live = state.pods or {}, state.reply.listed_twice, Status.LIVE
    outcomes = []
    for entry in state.reply.entries:
        pod = pods.get(entry.key)
        if twice and entry.key in twice:
            outcome = Outcome(entry, entry, pod, Status.LISTED_TWICE)
        elif pod is None:
            outcome = Outcome(entry, entry, pod, Status.UNKNOWN)
        elif not pod.terminal_phase:
            outcome = Outcome(entry, entry, pod, live)
        else:
            outcome = _apply(mode, entry, *_status(entry, pod, state))
        outcomes.append(outcome)
    return outcomes


def confirms(pod: Pod, found: Pod | None) -> bool:
    """A mirror pod's absence says nothing about its static pod."""
    return found.terminated if found else not pod.mirror


def is_current(lookup: Lookup, entry: Entry, pod: Pod, checkpoints: Checkpoints | None) -> bool:
    """Whether an earlier GET speaks for this entry too.

    A dead pod's resources are released one kind after another. Only the checkpoints can tell that
    from a new pod that holds less, and they know nothing of claims.
    """
    if lookup.uid != pod.uid:
        return False
    if entry.holdings == lookup.holdings:
        return True
    return (
        checkpoints is not None
        and bool(entry.holdings)
        and not entry.holdings.claims
        and entry.holdings.is_within(checkpoints.held_by(pod.kubelet_uid))
    )


def _status(entry: Entry, pod: Pod, state: NodeState) -> tuple[Pod, Status]:
    """Of a pod in a terminal phase."""
    if not pod.terminated:
        return pod, Status.STILL_RUNNING
    if not entry.holds_anything:
        return pod, Status.TERMINATED
    if pod.mirror and _is_edited(entry, pod, state.checkpoints):
        return pod, Status.STATIC_POD_EDITED
    lookup = state.lookups.get(entry.key)
    if not lookup or not is_current(lookup, entry, pod, state.checkpoints):
        return pod, Status.UNCONFIRMED
    if confirms(pod, lookup.found):
        return pod, Status.TERMINATED
    return (lookup.found, Status.NAME_REUSED) if lookup.found else (pod, Status.UNCONFIRMED)


def _is_edited(entry: Entry, mirror: Pod, checkpoints: Checkpoints | None) -> bool:
    """An edited static pod runs before its old mirror goes, so even a GET would mislead.

    It shows in that the entry lists what the checkpoints do not have under the mirror's hash.
    """
    if not checkpoints or not checkpoints.uids:
        return False
    uid = mirror.kubelet_uid
    return uid not in checkpoints.uids or not entry.holdings.is_within(checkpoints.held_by(uid))


def _apply(mode: Mode, entry: Entry, pod: Pod, status: Status) -> Outcome:
    if status is not Status.TERMINATED:
        return Outcome(entry, entry, pod, status)
    if mode is Mode.EMPTY:
        return Outcome(entry, entry.emptied, pod, status, ((Action.EMPTY, "terminated"),))
    return Outcome(entry, None, pod, status, ((Action.DROP, "terminated"),))

"""Says which pod each entry is, and drops or empties the entries of terminated ones.

Replies carry no UID, names are reused, and a watch can stall without a sign. So an entry that holds
anything goes only if a GET, made after the reply, found no live pod of that name.
"""

from shim.base.modes import Mode
from shim.corrections.outcome import Action, Outcome, Status
from shim.model.checkpoints import Checkpoints
from shim.model.pods import Pod, PodKey
from shim.model.reply import Entry
from shim.model.state import Lookup, NodeState


def correct(state: NodeState, mode: Mode) -> list[Outcome]:
    pods, twice = state.pods or {}, state.reply.listed_twice
    outcomes = []
    for entry in state.reply.entries:
        pod = pods.get(entry.key)
        if twice and entry.key in twice:
            outcome = Outcome(entry, entry, pod, Status.LISTED_TWICE)
        elif entry.key in state.lookups and (unwatched := _unwatched_pod(entry.key, state)):
            outcome = Outcome(entry, entry, unwatched, Status.NAME_REUSED if pod else Status.LIVE)
        elif pod and not pod.terminal_phase:
            outcome = Outcome(entry, entry, pod, Status.LIVE)
        elif not pod or state.pods_expired:
            outcome = Outcome(entry, entry, pod, Status.UNKNOWN)
        else:
            outcome = _apply(mode, entry, pod, _status(entry, pod, state))
        outcomes.append(outcome)
    return outcomes


def to_look_up(outcomes: list[Outcome], state: NodeState) -> list[Entry]:
    """The entries for which the watch's word is not enough."""
    pods = state.pods or {}

    def is_in_doubt(outcome: Outcome) -> bool:
        if outcome.status is Status.UNCONFIRMED:
            return True
        if outcome.status in (Status.LISTED_TWICE, Status.TERMINATED):
            return False
        if not outcome.pod or outcome.pod is not pods.get(outcome.key):
            return True
        return name_may_be_reused(outcome.entry, outcome.pod, state)

    return [each.listed for each in outcomes if each.listed and is_in_doubt(each)]


def name_may_be_reused(entry: Entry, pod: Pod, state: NodeState) -> bool:
    """Whether the checkpoints suggest that the entry is another pod's than the one we know."""
    if not state.checkpoints or not state.checkpoints.uids:
        return False
    if entry.holds_anything:
        return not entry.is_within(state.checkpoints.held_by(pod.kubelet_uid))
    # A pod that holds only through init containers lists nothing, and has its predecessor's spec.
    if not state.unclaimed_containers or pod.kubelet_uid in state.checkpoints.uids:
        return False
    unlisted = {each.name for each in pod.spec.containers if each.role != "app"}
    return any(names <= unlisted for names in state.unclaimed_containers)


def confirms(pod: Pod, found: Pod | None) -> bool:
    """A mirror pod's absence says nothing about its static pod."""
    return found.terminated if found else not pod.mirror


def is_current(lookup: Lookup, key: PodKey, state: NodeState) -> bool:
    """Whether an earlier GET still speaks for what is listed under that name."""
    entry, pod = state.reply.by_key.get(key), (state.pods or {}).get(key)
    if not entry or key in state.reply.listed_twice or lookup.uid != (pod.uid if pod else ""):
        return False
    if not pod or not pod.terminated:
        return True
    if lookup.live_pod:
        return lookup.live_pod.uid != pod.uid  # Else the watch has since seen it end.
    if pod.mirror and _has_grown(entry, lookup) and lookup.found:
        # It runs again, and another GET would only repeat what the mirror says until its next end.
        return lookup.found.finished_at == pod.finished_at
    return _holds_no_more(entry, lookup, pod, state.checkpoints)


def _has_grown(entry: Entry, lookup: Lookup) -> bool:
    return not entry.holdings.is_within(lookup.holdings)


def _holds_no_more(entry: Entry, lookup: Lookup, pod: Pod, saved: Checkpoints | None) -> bool:
    """A dead pod's resources are released one kind after another. Only current checkpoints can
    tell that from a new pod that holds less, and they know nothing of claims."""
    if entry.holdings == lookup.holdings:
        return True
    if not saved or saved.stale or not entry.holdings or entry.holdings.claims:
        return False
    return entry.holdings.is_within(saved.held_by(pod.kubelet_uid))


def _unwatched_pod(key: PodKey, state: NodeState) -> Pod | None:
    """A live pod that a GET has found, and the watch has not reported."""
    lookup = state.lookups[key]
    if not lookup.live_pod or lookup.live_pod.uid == lookup.uid:
        return None
    return lookup.live_pod if is_current(lookup, key, state) else None


def _status(entry: Entry, pod: Pod, state: NodeState) -> Status:
    """The status of an entry whose pod is in a terminal phase."""
    if not pod.terminated:
        return Status.STILL_RUNNING
    if pod.mirror and _may_run_again(entry, pod, state):
        return Status.STATIC_POD_MAY_RUN
    if not entry.holds_anything and not name_may_be_reused(entry, pod, state):
        return Status.TERMINATED
    if pod.mirror and _is_edited(entry, pod, state.checkpoints):
        return Status.STATIC_POD_EDITED
    lookup = state.lookups.get(entry.key)
    if not (lookup and is_current(lookup, entry.key, state) and confirms(pod, lookup.found)):
        return Status.UNCONFIRMED
    if pod.mirror and _has_grown(entry, lookup):
        return Status.STATIC_POD_RUNS_AGAIN
    return Status.TERMINATED


def _may_run_again(entry: Entry, mirror: Pod, state: NodeState) -> bool:
    """A new kubelet starts every static pod, whatever its mirror says of an earlier life."""
    if mirror.finished_at >= state.kubelet_started:
        return False
    saved = state.checkpoints and state.checkpoints.held_by(mirror.kubelet_uid)
    return entry.holds_anything or bool(saved)


def _is_edited(entry: Entry, mirror: Pod, checkpoints: Checkpoints | None) -> bool:
    """Whether the entry lists what the checkpoints lack under the mirror's hash. That shows an
    edited static pod, which runs before its old mirror goes, so even a GET would mislead."""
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

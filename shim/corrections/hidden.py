"""Adds what the checkpoints have and the kubelet does not list.

That is what init containers and sidecars hold, and all of a running pod that the kubelet leaves
out: after its start, or for a terminal phase. It is added as one more container each. No id is
added that any entry lists already, since exporters would subtract it twice.
"""

from collections import defaultdict
from collections.abc import Hashable
from itertools import chain

from shim.corrections import pod_level
from shim.corrections.outcome import Action, Outcome, Status
from shim.corrections.terminated import name_may_be_reused
from shim.model.checkpoints import Checkpoints
from shim.model.holdings import Containers, ExclusiveId, Holdings, combine
from shim.model.pods import Pod
from shim.model.reply import Entry, listed_ids
from shim.model.state import NodeState

_UNKNOWN_CONTAINER = "unknown"


def with_unlisted_pods(outcomes: list[Outcome], state: NodeState) -> list[Outcome]:
    """Add an empty entry for each running pod that the kubelet omits. `correct` fills it."""
    saved = state.checkpoints or Checkpoints()
    change = Action.INSERT, "the kubelet does not list it, though the checkpoints have it"
    unlisted, listed = [], state.reply.by_key
    for key, pod in (state.pods or {}).items():
        if key not in listed and (status := _may_run(pod)) and saved.held_by(pod.kubelet_uid):
            unlisted.append(Outcome(None, Entry.empty(key, ()), pod, status, (change,)))
    return outcomes + unlisted


def _may_run(pod: Pod) -> Status | None:
    if pod.admitted:
        return Status.LIVE
    still_runs = pod.terminal_phase and not pod.terminated and not pod.deleted
    return Status.STILL_RUNNING if still_runs else None


def correct(outcomes: list[Outcome], state: NodeState) -> list[Outcome]:
    saved = state.checkpoints or Checkpoints()
    unlisted, unclaimed = {}, _Unclaimed(outcomes, saved)
    for index, outcome in enumerate(outcomes):
        pod, containers = outcome.possible_holder, Containers()
        if unclaimed.uids and (not pod or name_may_be_reused(outcome.entry, pod, state)):
            containers = unclaimed.take_for(outcome)
        if pod and not containers and (pod.spec.has_init_containers or not outcome.listed):
            containers = _unlisted_containers(outcome, pod, saved)
        if containers:
            unlisted[index] = containers
    if not unlisted:
        return outcomes
    not_listed: set[ExclusiveId] = set()
    for _, held in chain.from_iterable(unlisted.values()):
        not_listed |= held.ids()
    not_listed.difference_update(listed_ids([each.served for each in outcomes if each.served]))
    result = list(outcomes)
    # By name, so that an id which two pods claim goes to the same one in every reply.
    for index in sorted(unlisted, key=lambda index: outcomes[index].key):
        result[index] = _add(outcomes[index], unlisted[index], not_listed, saved)
    return result


def with_unclaimed(outcomes: list[Outcome], state: NodeState) -> list[Outcome]:
    """Give the ids of UIDs that no known pod has to an unknown pod that lists nothing.

    Such a pod may hold them through an init container. That is a guess, so only exporters get it.
    """
    saved = state.checkpoints
    unknown = (o for o in outcomes if o.served and o.is_unknown_in(state))
    empty = [o for o in unknown if o.status is Status.UNKNOWN and not o.held]
    if not saved or not empty:
        return outcomes
    known = {pod.kubelet_uid for pod in (state.pods or {}).values()}
    known.update(each.pod.kubelet_uid for each in outcomes if each.pod)
    held = combine(saved.held_by(uid) for uid in sorted(saved.uids - known))
    not_listed = set(held.ids()).difference(listed_ids([o.served for o in outcomes if o.served]))
    suspect = min(empty, key=lambda each: each.key)
    changed = _add(suspect, ((_UNKNOWN_CONTAINER, held._replace(memory=())),), not_listed, saved)
    return outcomes if changed is suspect else [changed if o is suspect else o for o in outcomes]


class _Unclaimed:
    """Finds a UID that the API server has not told, by a saved container that holds the same."""

    def __init__(self, outcomes: list[Outcome], checkpoints: Checkpoints) -> None:
        claimed = {outcome.pod.kubelet_uid for outcome in outcomes if outcome.pod}
        self._saved = checkpoints.containers
        self.uids: defaultdict[Hashable, list[str]] = defaultdict(list)
        # Replicas can look alike. In doubt, the one that holds the most is taken first.
        for uid in sorted(self._saved.keys() - claimed, key=self._rank):
            for name, held in self._saved[uid].items():
                self.uids[_signature(name, held)].append(uid)

    def take_for(self, outcome: Outcome) -> Containers:
        if outcome.status in (Status.TERMINATED, Status.LISTED_TWICE):
            return ()
        if not outcome.entry.holds_anything:
            return ()
        for name, held in outcome.entry.containers:
            uids = self.uids.get(_signature(name, held))
            if held and uids:
                saved = self._saved[uids.pop()]
                names = sorted(saved.keys() - outcome.entry.container_names)
                return tuple((each, saved[each]) for each in names)
        return ()

    def _rank(self, uid: str) -> tuple[int, str]:
        return sum(len(held.ids()) for held in self._saved[uid].values()), uid


def _signature(name: str, held: Holdings) -> Hashable:
    return name, held.ids(), frozenset(block for block in held.memory if block.size)


def _unlisted_containers(outcome: Outcome, pod: Pod, checkpoints: Checkpoints) -> Containers:
    saved = checkpoints.containers.get(pod.kubelet_uid, {})
    if outcome.listed:
        containers = [each for each in pod.spec.containers if each.role != "app"]
    else:  # Apps and sidecars come first, and so get the ids that they took over.
        containers = sorted(pod.spec.containers, key=lambda each: each.role == "init")
    return tuple(
        (each.name, saved[each.name])
        for each in containers
        if each.name in saved and each.name not in outcome.entry.container_names
    )


def _add(
    outcome: Outcome, unlisted: Containers, not_listed: set[ExclusiveId], checkpoints: Checkpoints
) -> Outcome:
    """Memory stays whole: reuse shrinks an init container's block in the checkpoint itself."""
    at_pod_level = {block.resource for block in pod_level.pool(outcome, checkpoints).memory}
    added: Containers = ()
    for name, held in unlisted:
        hidden = Holdings(
            cpus=tuple([cpu for cpu in held.cpus if cpu in not_listed]),
            devices=tuple([device for device in held.devices if device.key in not_listed]),
            memory=tuple([block for block in held.memory if block.resource not in at_pod_level]),
        )
        if hidden:
            not_listed -= hidden.ids()
            added += ((name, hidden),)
    if not added:
        return outcome
    assert outcome.served
    reason = f"the kubelet hides {', '.join([name for name, _ in added])}"
    return outcome.changed(outcome.served.extended(added), Action.ADD, reason, added=added)

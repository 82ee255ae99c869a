"""Adds what the checkpoints have and the kubelet does not list.

That is what init containers and sidecars hold, and all of a running pod that the kubelet has not
listed since its start. It is added as one more container each. No id is added that any entry lists
already, since exporters would subtract it twice.
"""

from itertools import chain

from shim.core.corrections import pod_level
from shim.core.corrections.outcome import Action, Outcome, Status
from shim.core.model.checkpoints import Checkpoints
from shim.core.model.holdings import Containers, ExclusiveId, Holdings
from shim.core.model.reply import Entry, listed_ids
from shim.core.model.state import NodeState


def with_unlisted_pods(outcomes: list[Outcome], state: NodeState) -> list[Outcome]:
    """Their entries start empty, and `correct` fills them."""
    saved = state.checkpoints or Checkpoints()
    change = Action.INSERT, "the kubelet does not list it, though the checkpoints have it"
    unlisted = [
        Outcome(None, Entry.empty(key, ()), pod, Status.LIVE, (change,))
        for key, pod in (state.pods or {}).items()
        if key not in state.reply.by_key and pod.admitted and saved.held_by(pod.kubelet_uid)
    ]
    return outcomes + unlisted


def correct(outcomes: list[Outcome], checkpoints: Checkpoints) -> list[Outcome]:
    unlisted = {}
    for index, outcome in enumerate(outcomes):
        if containers := _unlisted_containers(outcome, checkpoints):
            unlisted[index] = containers
    if not unlisted:
        return outcomes
    free: set[ExclusiveId] = set()
    for _, held in chain.from_iterable(unlisted.values()):
        free |= held.ids()
    free.difference_update(listed_ids([each.served for each in outcomes if each.served]))
    result = list(outcomes)
    # By name, so that an id which two pods claim goes to the same one in every reply.
    for index in sorted(unlisted, key=lambda index: outcomes[index].key):
        result[index] = _add(outcomes[index], unlisted[index], free, checkpoints)
    return result


def _unlisted_containers(outcome: Outcome, checkpoints: Checkpoints) -> Containers:
    pod = outcome.possible_holder
    if not pod:
        return ()
    if outcome.listed:
        names = [each.name for each in pod.spec.containers if each.role != "app"]
    else:  # Those that run come first, and so get the ids that they took over.
        names = [each.name for each in sorted(pod.spec.containers, key=lambda c: c.role == "init")]
    held = checkpoints.containers.get(pod.kubelet_uid, {})
    return tuple(
        (name, held[name])
        for name in names
        if name in held and name not in outcome.entry.container_names
    )


def _add(
    outcome: Outcome, unlisted: Containers, free: set[ExclusiveId], checkpoints: Checkpoints
) -> Outcome:
    """Memory stays whole: reuse shrinks an init container's block in the checkpoint itself."""
    covered = {block.resource for block in pod_level.pool(outcome, checkpoints).memory}
    added: Containers = ()
    for name, held in unlisted:
        hidden = Holdings(
            tuple([cpu for cpu in held.cpus if cpu in free]),
            tuple([device for device in held.devices if device[:2] in free]),
            tuple([block for block in held.memory if block.resource not in covered]),
        )
        if hidden:
            free -= hidden.ids()
            added += ((name, hidden),)
    if not added:
        return outcome
    assert outcome.served
    reason = f"the kubelet hides {', '.join([name for name, _ in added])}"
    return outcome.changed(outcome.served.extended(added), Action.ADD, reason, added=added)

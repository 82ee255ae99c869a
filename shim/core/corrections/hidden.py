"""Adds what init containers and sidecars hold and the kubelet does not list.

It is added to a live pod as one more container each. No id is added that any entry lists already,
since exporters would subtract it twice.
"""

from shim.core.corrections import pod_level
from shim.core.corrections.outcome import LIVE, Action, Outcome
from shim.core.model.checkpoints import Checkpoints
from shim.core.model.holdings import Containers, ExclusiveId, Holdings
from shim.core.model.reply import listed_ids


def correct(outcomes: list[Outcome], checkpoints: Checkpoints) -> list[Outcome]:
    unlisted = {
        index: containers
        for index, outcome in enumerate(outcomes)
        if outcome.pod
        and (declared := outcome.pod.spec.containers)
        and declared[0].role != "app"
        and outcome.status in LIVE
        and (containers := _unlisted_containers(outcome, checkpoints))
    }
    if not unlisted:
        return outcomes
    free = {id_ for containers in unlisted.values() for _, held in containers for id_ in held.ids()}
    free.difference_update(listed_ids([each.served for each in outcomes if each.served]))
    result = list(outcomes)
    # By name, so that an id which two pods claim goes to the same one in every reply.
    for index in sorted(unlisted, key=lambda index: outcomes[index].entry.key):
        result[index] = _add(outcomes[index], unlisted[index], free, checkpoints)
    return result


def _unlisted_containers(outcome: Outcome, checkpoints: Checkpoints) -> Containers:
    assert outcome.pod
    held = checkpoints.containers.get(outcome.pod.kubelet_uid, {})
    listed = outcome.entry.container_names
    return tuple(
        (name, held[name])
        for name, role, _, _ in outcome.pod.spec.containers
        if role != "app" and name in held and name not in listed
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

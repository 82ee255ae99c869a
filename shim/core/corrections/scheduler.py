"""Makes List name the pods that the NodeResourceTopologyMatch plugin counts.

With its cache on, that plugin takes an exporter's figures only when the exporter's fingerprint of
pod names equals its own. Under the `all` method an exporter counts each entry, and under
`with-exclusive-resources` each that has something in a zone. Nothing here changes a zone's figures:
what is inserted holds nothing, and what holds anything stays.
"""

from enum import StrEnum

from shim.core.corrections.outcome import Action, Outcome, Status
from shim.core.model import holdings
from shim.core.model.holdings import Block
from shim.core.model.pods import Pod
from shim.core.model.reply import Entry
from shim.core.model.state import NodeState
from shim.core.model.units import is_extended, is_memory


class InformerMode(StrEnum):
    SHARED = "shared"
    DEDICATED = "dedicated"


def is_counted(pod: Pod, mode: InformerMode) -> bool:
    if pod.deleted:
        return False
    return pod.phase == "Running" if mode is InformerMode.SHARED else pod.phase != "Pending"


def is_exclusive_to_scheduler(pod: Pod) -> bool:
    """As in scheduler-plugins up to v0.34. docs/consumers.md says where later ones differ."""
    guaranteed = pod.guaranteed
    return any(
        is_extended(name)
        or (guaranteed and amount > 0 and (is_memory(name) or (name == "cpu" and not amount % 1)))
        for container in pod.spec.containers
        for name, amount in container.requests.items()
    )


def correct(outcomes: list[Outcome], state: NodeState, mode: InformerMode) -> list[Outcome]:
    if state.pods is None or state.is_another_node:
        return outcomes
    zone = min(state.checkpoints.groups, default=0) if state.checkpoints else 0
    # Never a pod that may be live: it would seem to hold nothing, under a matching fingerprint.
    unlisted = [
        _insert(pod)
        for key, pod in state.pods.items()
        if key not in state.reply.by_key and pod.terminated and is_counted(pod, mode)
    ]
    return [_match(outcome, mode, zone) for outcome in outcomes + unlisted]


def _insert(pod: Pod) -> Outcome:
    names = [container.name for container in pod.spec.containers if container.role != "init"]
    change = Action.INSERT, "terminated and not listed, but the scheduler counts it"
    return Outcome(None, Entry.empty(pod.key, names), pod, Status.TERMINATED, (change,))


def _match(outcome: Outcome, mode: InformerMode, zone: int) -> Outcome:
    pod, served = outcome.pod, outcome.served
    if outcome.status is Status.LISTED_TWICE or (pod and pod.phase == "Unknown"):
        return outcome
    if not pod or not is_counted(pod, mode):
        if not served or served.holds_anything:
            return outcome
        reason = "it holds nothing, and the scheduler does not count it"
        return outcome._replace(changes=()).changed(None, Action.DROP, reason)
    if not served:
        served = outcome.entry.emptied
        reason = "terminated, but the scheduler counts it"
        outcome = outcome._replace(changes=()).changed(served, Action.EMPTY, reason)
    if not served.is_in_a_zone and is_exclusive_to_scheduler(pod):
        reason = "the scheduler takes it for exclusive, so it gets a block of size 0"
        return outcome.changed(_with_empty_block(served, zone), Action.MARK, reason)
    return outcome


def _with_empty_block(entry: Entry, zone: int) -> Entry:
    message = entry.message()
    container = message.containers[0] if message.containers else message.containers.add()
    container.memory.append(holdings.block_as_message(Block("memory", 0, (zone,))))
    return Entry(message.SerializeToString(), entry.key)

"""Makes List name the pods that the NodeResourceTopologyMatch plugin counts.

With its cache on, that plugin takes an exporter's figures only when the exporter's fingerprint of
pod names equals its own. Under the `all` method an exporter counts each entry, and under
`with-exclusive-resources` each that has something in a zone. Nothing here changes a zone's figures:
what is inserted holds nothing, and what holds anything stays.

A mismatch has its use too. The plugin never counts a Pending pod, and on a match it forgets every
pod that it has just bound. So such a pod is listed from its binding on, to keep the two apart.
"""

from functools import lru_cache

from shim.api import v1_pb2 as v1
from shim.base.modes import InformerMode
from shim.corrections.outcome import Action, Outcome, Status
from shim.model import holdings
from shim.model.holdings import Block
from shim.model.pods import Container, Pod
from shim.model.reply import Entry
from shim.model.state import NodeState
from shim.model.units import is_memory

_LEFT_OUT = Action.DROP, "it holds nothing, and the scheduler does not count it"
_MARKED = Action.MARK, "the scheduler takes it for exclusive, so it gets a block of size 0"
_JUST_BOUND = Action.INSERT, "just bound, so the scheduler must not take these figures yet"
_EMPTIED = Action.EMPTY, "terminated, but the scheduler counts it"
_INSERTED = Action.INSERT, "terminated and not listed, but the scheduler counts it"
_RELEASED = Action.INSERT, "the kubelet no longer lists it, but the scheduler counts it"
_CHANGES = {  # By whether the kubelet lists a terminated pod, and whether it is exclusive.
    (True, False): (_EMPTIED,),
    (True, True): (_EMPTIED, _MARKED),
    (False, False): (_INSERTED,),
    (False, True): (_INSERTED, _MARKED),
}


def is_counted(pod: Pod, mode: InformerMode) -> bool:
    if pod.deleted:
        return False
    return pod.phase == "Running" if mode is InformerMode.SHARED else pod.phase != "Pending"


def is_exclusive_to_scheduler(pod: Pod) -> bool:
    """The rule of scheduler-plugins up to v0.34. docs/consumers.md says how later ones differ."""
    if pod.spec.extended_resources:
        return True
    return pod.guaranteed and any(map(_has_cpus_or_memory_to_pin, pod.spec.containers))


def _has_cpus_or_memory_to_pin(container: Container) -> bool:
    has_memory = any(amount and is_memory(name) for name, amount in container.requests.items())
    return has_memory or bool(container.whole_cpus)


def correct(outcomes: list[Outcome], state: NodeState, mode: InformerMode) -> list[Outcome]:
    zone = min(state.checkpoints.groups, default=0) if state.checkpoints else 0
    result = [_match(outcome, state, mode, zone) for outcome in outcomes]
    inserted = {outcome.key for outcome in outcomes if not outcome.listed}
    for key, pod in (state.pods or {}).items():
        if key in state.reply.by_key or key in inserted:
            continue
        # Never a counted pod that may be live: it would seem to hold nothing, and be believed.
        if pod.terminated and is_counted(pod, mode):
            result.append(_holding_nothing(None, pod, zone))
        elif _is_released(pod, state) and is_counted(pod, mode):
            ended = _holding_nothing(None, pod, zone)
            result.append(ended._replace(status=Status.STILL_RUNNING, changes=(_RELEASED,)))
        elif _is_arriving(pod, state):
            placeholder = _empty_entry(pod, _spec_names(pod), zone)
            result.append(Outcome(None, placeholder, pod, Status.LIVE, (_JUST_BOUND,)))
    return result


def _is_released(unlisted: Pod, state: NodeState) -> bool:
    """Whether a pod in a terminal phase holds nothing by the checkpoints, though it may run."""
    saved = state.checkpoints
    if not unlisted.terminal_phase or not saved or saved.stale or not saved.aligns:
        return False
    return not saved.held_by(unlisted.kubelet_uid)


def _is_arriving(pod: Pod, state: NodeState) -> bool:
    """Until the kubelet has admitted a pod, the figures may lack it, however long that takes."""
    return pod.pending_for_zones and (state.just_bound or not pod.admitted)


def _match(outcome: Outcome, state: NodeState, mode: InformerMode, zone: int) -> Outcome:
    pod, served = outcome.pod, outcome.served
    if outcome.status is Status.LISTED_TWICE or (pod and pod.phase == "Unknown"):
        return outcome
    if not pod or not (is_counted(pod, mode) or _is_arriving(pod, state)):
        if not served or served.holds_anything:
            return outcome
        return outcome._replace(served=None, changes=(_LEFT_OUT,))
    if outcome.status is Status.TERMINATED:
        return _holding_nothing(outcome.listed, pod, zone)
    if served and not served.is_in_a_zone and is_exclusive_to_scheduler(pod):
        return outcome.changed(Entry.from_message(_marked(served.message(), zone)), *_MARKED)
    return outcome


def _holding_nothing(listed: Entry | None, pod: Pod, zone: int) -> Outcome:
    exclusive = is_exclusive_to_scheduler(pod)
    names = listed.container_names if listed else _spec_names(pod)
    served = _empty_entry(pod, names, zone if exclusive else None)
    return Outcome(listed, served, pod, Status.TERMINATED, _CHANGES[bool(listed), exclusive])


def _spec_names(pod: Pod) -> tuple[str, ...]:
    return tuple([each.name for each in pod.spec.containers if each.role != "init"])


def _empty_entry(pod: Pod, names: tuple[str, ...], marked_zone: int | None) -> Entry:
    """An entry that holds nothing, made of shared parts: a reply can have tens of thousands."""
    name = v1.PodResources(name=pod.key.name, namespace=pod.key.namespace).SerializeToString()
    return Entry(name + _empty_containers(names, marked_zone), pod.key)


@lru_cache(maxsize=64)
def _empty_containers(names: tuple[str, ...], zone: int | None) -> bytes:
    message = v1.PodResources(containers=[v1.ContainerResources(name=name) for name in names])
    return (message if zone is None else _marked(message, zone)).SerializeToString()


def _marked(message: v1.PodResources, zone: int) -> v1.PodResources:
    container = message.containers[0] if message.containers else message.containers.add()
    container.memory.append(holdings.block_as_message(Block("memory", 0, (zone,))))
    return message

"""Makes a pod's containers add up to what the pod holds as a whole.

With pod-level resources, the containers may list none of that, a part, or each all of it. Exporters
read containers only, so each id and each byte has to be in exactly one. What none of them lists
goes to the first: a pod with more containers than its spec loses its placement in some schedulers.
"""

from collections.abc import Sequence

from shim.api import v1_pb2 as v1
from shim.corrections.outcome import Action, Outcome, Status
from shim.model import holdings
from shim.model.checkpoints import Checkpoints
from shim.model.holdings import NOTHING, Block, Holdings
from shim.model.reply import Entry

_Containers = Sequence[v1.ContainerResources]


def correct(outcomes: list[Outcome], checkpoints: Checkpoints) -> list[Outcome]:
    return [
        _recount(outcome, pool(outcome, checkpoints))
        if checkpoints.pod_level or (outcome.listed and outcome.listed.pod_level is not NOTHING)
        else outcome
        for outcome in outcomes
    ]


def pool(outcome: Outcome, checkpoints: Checkpoints) -> Holdings:
    """What the pod holds as a whole. Before about 1.37, only the checkpoints tell."""
    listed, pod = outcome.entry.pod_level, outcome.possible_holder
    if not checkpoints.pod_level or not pod:
        return listed
    saved = checkpoints.pod_level.get(pod.kubelet_uid, NOTHING)
    return Holdings(cpus=listed.cpus or saved.cpus, memory=listed.memory or saved.memory)


def _recount(outcome: Outcome, whole: Holdings) -> Outcome:
    if not whole or outcome.status in (Status.TERMINATED, Status.LISTED_TWICE):
        return outcome
    message = outcome.entry.message()
    containers = list(message.containers) or [message.containers.add()]
    rest = Holdings(
        cpus=_count_cpus_once(containers, whole.cpus),
        memory=tuple(
            b for block in whole.memory if (b := _count_bytes_once(containers, block)).size
        ),
    )
    outcome = outcome._replace(counted_once=Entry.from_message(message).holdings)
    containers[0].MergeFrom(holdings.as_container("", rest))
    if message == outcome.entry.message():
        return outcome
    reason = "its containers do not add up to what it holds as a whole"
    return outcome.changed(Entry.from_message(message), Action.RECOUNT, reason, pooled=rest)


def _count_cpus_once(containers: _Containers, cpus: tuple[int, ...]) -> tuple[int, ...]:
    """Remove repeats, and return the CPUs that no container lists."""
    seen: set[int] = set()
    for container in containers:
        container.cpu_ids[:] = [cpu for cpu in container.cpu_ids if cpu not in seen]
        seen.update(container.cpu_ids)
    return tuple(cpu for cpu in cpus if cpu not in seen)


def _count_bytes_once(containers: _Containers, whole: Block) -> Block:
    """Cut what goes beyond the whole, and return what no container lists."""
    left = whole.size
    parts = [
        (container, block)
        for container in containers
        for block in container.memory
        if holdings.block_from_message(block)._replace(size=whole.size) == whole
    ]
    # Smallest first: a container's own part is kept before a copy of the shared rest.
    for container, block in sorted(parts, key=lambda part: part[1].size):
        if left:
            block.size = min(block.size, left)
            left -= block.size
        else:
            container.memory.remove(block)
    return whole._replace(size=left)

"""What a kubelet that has only just started has yet to report."""

from shim.api import v1_pb2 as v1
from shim.model.checkpoints import Checkpoints
from shim.model.pods import PodKey, Pods
from shim.model.reply import Reply


def unlisted_pods(reply: Reply, pods: Pods) -> list[PodKey]:
    """Admitted pods that the reply lacks, except those being deleted, which may never return."""
    absent = pods.keys() - reply.by_key.keys()
    return sorted(key for key in absent if pods[key].admitted and not pods[key].deleting)


def unregistered_resources(
    allocatable: v1.AllocatableResourcesResponse, checkpoints: Checkpoints
) -> list[str]:
    """The resources of managers that have not started, and of plugins yet to register again."""
    aligned = {resource for resource, aligns in checkpoints.aligns.items() if aligns}
    return sorted((checkpoints.registered_resources | aligned) - offered_resources(allocatable))


def offered_resources(allocatable: v1.AllocatableResourcesResponse) -> set[str]:
    offered = {group.resource_name for group in allocatable.devices}
    offered.update(block.memory_type for block in allocatable.memory)
    return offered | {"cpu"} if allocatable.cpu_ids else offered

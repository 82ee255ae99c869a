"""An exporter's arithmetic, written apart from the shim's so that it can test it."""

from collections import Counter


def free(allocatable, pods, cpus_by_zone):
    """{zone: {resource: amount}}, as resource-topology-exporter computes it."""
    zone_of = {cpu: zone for zone, cpus in cpus_by_zone.items() for cpu in cpus}
    left = _count(allocatable, zone_of)
    for pod in pods:
        for container in pod.containers:
            left.subtract(_count(container, zone_of))
    return {z: {name: n for (zone, name), n in left.items() if zone == z} for z in cpus_by_zone}


def _count(holder, zone_of):
    counts = Counter((zone_of[cpu], "cpu") for cpu in holder.cpu_ids)
    for group in holder.devices:
        for node in group.topology.nodes:
            counts[node.ID, group.resource_name] += len(group.device_ids)
    for block in holder.memory:
        for node in block.topology.nodes:
            counts[node.ID, block.memory_type] += block.size
    return counts


def fingerprinted(pods, method):
    """The pods that it puts in its fingerprint."""

    def is_exclusive(pod):
        return any(
            container.cpu_ids
            or any(block.topology.nodes for block in container.memory)
            or any(group.device_ids and group.topology.nodes for group in container.devices)
            for container in pod.containers
        )

    return sorted((pod.namespace, pod.name) for pod in pods if method == "all" or is_exclusive(pod))

"""The exporters' arithmetic, written apart from the shim's so that it can test it."""

from collections import Counter

PHASES = {"shared": {"Running"}, "dedicated": {"Running", "Succeeded", "Failed"}}


def free(allocatable, pods, cpus_by_zone):
    """{zone: {resource: amount}}, as resource-topology-exporter computes it."""
    zone_of = {cpu: zone for zone, cpus in cpus_by_zone.items() for cpu in cpus}
    offered = _count(allocatable, zone_of)
    left = offered.copy()
    for pod in pods:
        for container in pod.containers:
            left.subtract(_count(container, zone_of))
    left = {slot: left[slot] for slot in offered}  # It publishes only what allocatable has.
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


def free_by_nfd(allocatable, pods, cpus_by_zone, pod_objects, *, whole=all):
    """The same as NFD's topology updater does. `whole` is `any` for its newer releases."""
    zone_of_cpu = {cpu: zone for zone, cpus in cpus_by_zone.items() for cpu in cpus}
    left = _count(allocatable, zone_of_cpu)
    zone_of = {("cpu", str(cpu)): zone_of_cpu[cpu] for cpu in allocatable.cpu_ids}
    for group in allocatable.devices:
        for node in group.topology.nodes:
            zone_of |= {(group.resource_name, id_): node.ID for id_ in group.device_ids}
    objects = {(o["metadata"]["namespace"], o["metadata"]["name"]): o for o in pod_objects}
    for pod in pods:
        guaranteed, integral = _classes(objects[pod.namespace, pod.name])  # Else the scan fails.
        exclusive = guaranteed and whole(integral)
        watched = exclusive if whole is all else guaranteed
        if not watched and not any(container.devices for container in pod.containers):
            continue
        for container in pod.containers:
            ids = [("cpu", str(cpu)) for cpu in container.cpu_ids if exclusive]
            ids += [(g.resource_name, id_) for g in container.devices for id_ in g.device_ids]
            left.subtract((zone_of[id_], id_[0]) for id_ in ids if id_ in zone_of)
            for block in container.memory:
                size = block.size
                for node in block.topology.nodes:
                    if part := min(size, left[node.ID, block.memory_type]):
                        left[node.ID, block.memory_type] -= part
                        size -= part
    return {z: {name: n for (zone, name), n in left.items() if zone == z} for z in cpus_by_zone}


def _classes(pod):
    """Whether it is Guaranteed, and for each container whether its CPUs are whole."""
    containers = pod["spec"].get("containers", []) + pod["spec"].get("initContainers", [])
    resources = [each.get("resources", {}) for each in containers]
    derived = resources and all(
        {"cpu", "memory"} <= each.get("limits", {}).keys() for each in resources
    )
    guaranteed = pod["status"].get("qosClass", derived and "Guaranteed") == "Guaranteed"
    return guaranteed, [str(each.get("requests", {}).get("cpu")).isdigit() for each in resources]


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


def schedulers(pod_objects, mode, method):
    """The pods that the scheduler counts, by the API server's own word on a pod's class."""

    def is_exclusive(pod):
        containers = pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
        limits = [each.get("resources", {}).get("limits", {}) for each in containers]
        derived = "Guaranteed" if all({"cpu", "memory"} <= each.keys() for each in limits) else ""
        devices = any("example.com/vf" in each for each in limits)
        is_guaranteed = pod["status"].get("qosClass", derived) == "Guaranteed"
        return devices or (is_guaranteed and any(limits))  # It reads no pod-level resources.

    return sorted(
        (pod["metadata"]["namespace"], pod["metadata"]["name"])
        for pod in pod_objects
        if pod["status"]["phase"] in PHASES[mode] and (method == "all" or is_exclusive(pod))
    )

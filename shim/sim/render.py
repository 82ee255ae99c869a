"""The managers' state as others see it: podresources messages, checkpoints and API objects."""

import json
import random
from collections.abc import Iterable
from typing import Any

from shim.api import v1_pb2 as v1
from shim.sim.managers import (
    DEVICE,
    HUGEPAGES,
    MI,
    ZONE_MEMORY,
    ZONES,
    Container,
    Grant,
    Managers,
    Pod,
)

Document = dict[str, Any]

DEVICE_CHECKPOINT = "device-plugins/kubelet_internal_checkpoint"


def entry(pod: Pod, *, sidecars: bool = True) -> v1.PodResources:
    message = v1.PodResources(name=pod.name, namespace=pod.namespace)
    for container in pod.containers:
        if container.role == "app" or (container.role == "sidecar" and sidecars):
            grant = pod.grants.get(container.name, Grant())
            message.containers.add(
                name=container.name,
                cpu_ids=random.sample(grant.cpus, len(grant.cpus)),  # Go's maps have no order.
                devices=[_device(id_, zone) for id_, zone in grant.devices.items()],
                memory=[_block(name, size, pod.zones) for name, size in grant.memory.items()],
            )
    return message


def allocatable(managers: Managers) -> v1.AllocatableResourcesResponse:
    return v1.AllocatableResourcesResponse(
        cpu_ids=[cpu for zone in ZONES for cpu in managers.cpus[zone] if cpu],
        devices=[_device(id_, zone) for id_, zone in _healthy(managers).items()],
        memory=[_block(name, size, [z]) for z in ZONES for name, size in managers.capacity.items()],
    )


def node_allocatable(managers: Managers) -> Document:
    amounts = {
        "cpu": sum(map(len, managers.cpus.values())) - 1,
        DEVICE: sum(map(len, managers.devices.values())),
        **{name: size * len(ZONES) for name, size in managers.capacity.items()},
    }
    return {name: str(amount) for name, amount in amounts.items()}


def checkpoints(managers: Managers) -> dict[str, bytes]:
    cpus: Document = {}
    memory: Document = {}
    devices = []
    for pod in managers.pods:
        uid = pod.kubelet_uid
        for name, grant in pod.grants.items():
            if grant.cpus:
                cpus.setdefault(uid, {})[name] = ",".join(map(str, grant.cpus))
            if grant.memory:
                memory.setdefault(uid, {})[name] = [
                    {"numaAffinity": pod.zones, "type": resource, "size": size}
                    for resource, size in grant.memory.items()
                ]
            if grant.devices:
                ids = {z: [i for i in grant.devices if grant.devices[i] == z] for z in pod.zones}
                owner = {"PodUID": uid, "ContainerName": name, "ResourceName": DEVICE}
                devices.append({**owner, "DeviceIDs": ids, "AllocResp": "c2VjcmV0"})
    totals = {"memory": ZONE_MEMORY, HUGEPAGES: managers.capacity[HUGEPAGES]}
    machine = {
        zone: {"memoryMap": {n: {"total": totals[n], "reserved": sizes[n]} for n in totals}}
        for zone, sizes in managers.reserved.items()
    }
    shared = ",".join(str(cpu) for cpu in [0, *(c for z in ZONES for c in managers.free_cpus(z))])
    registered = {DEVICE: list(_healthy(managers))}
    files = {
        "cpu_manager_state": {"policyName": "static", "defaultCpuSet": shared, "entries": cpus},
        "memory_manager_state": {
            "policyName": "Static",
            "machineState": machine,
            "entries": memory,
        },
        DEVICE_CHECKPOINT: {
            "Data": {"PodDeviceEntries": devices or None, "RegisteredDevices": registered}
        },
    }
    return {path: json.dumps(content).encode() for path, content in files.items()}


def pod_object(pod: Pod, node: str) -> Document:
    metadata: Document = {"name": pod.name, "namespace": pod.namespace, "uid": pod.uid}
    if pod.static:
        keys = ("kubernetes.io/config.hash", "kubernetes.io/config.mirror")
        metadata["annotations"] = dict.fromkeys(keys, pod.kubelet_uid)
    apps = [container for container in pod.containers if container.role == "app"]
    inits = [container for container in pod.containers if container.role != "app"]
    return {
        "kind": "Pod",
        "metadata": metadata,
        "spec": {
            "nodeName": node,
            "containers": [_container(pod, container) for container in apps],
            "initContainers": [_container(pod, container) for container in inits],
        },
        "status": _pod_status(pod, apps, inits),
    }


def _pod_status(pod: Pod, apps: list[Container], inits: list[Container]) -> Document:
    if pod.rejection:
        return {"phase": "Failed", "reason": pod.rejection, "message": "Pod was rejected"}
    return {
        "phase": pod.phase,
        "qosClass": "Guaranteed" if pod.guaranteed else "BestEffort",
        "containerStatuses": [_status(pod, container) for container in apps],
        "initContainerStatuses": [_status(pod, container) for container in inits],
    }


def _container(pod: Pod, container: Container) -> Document:
    limits = {DEVICE: container.devices, HUGEPAGES: container.hugepages}
    amounts = {name: str(amount) for name, amount in limits.items() if amount}
    if pod.guaranteed:
        amounts |= {"cpu": str(container.cpus or "100m"), "memory": str(container.memory or MI)}
    policy = {"restartPolicy": "Always"} if container.role == "sidecar" else {}
    return {"name": container.name, "resources": {"limits": amounts, "requests": amounts}, **policy}


def _status(pod: Pod, container: Container) -> Document:
    if pod.phase == "Pending":
        state = "waiting" if container.role == "app" else "running"
    else:
        state = "terminated" if pod.ended or container.role == "init" else "running"
    details = {"finishedAt": pod.finished_at} if pod.ended else {}
    return {"name": container.name, "state": {state: details}}


def _healthy(managers: Managers) -> dict[str, int]:
    zones = {id_: zone for zone in ZONES for id_ in managers.devices[zone]}
    return {id_: zone for id_, zone in zones.items() if id_ not in managers.unhealthy}


def _device(id_: str, zone: int) -> v1.ContainerDevices:
    return v1.ContainerDevices(resource_name=DEVICE, device_ids=[id_], topology=_topology([zone]))


def _block(resource: str, size: int, zones: Iterable[int]) -> v1.ContainerMemory:
    return v1.ContainerMemory(memory_type=resource, size=size, topology=_topology(zones))


def _topology(zones: Iterable[int]) -> v1.TopologyInfo:
    return v1.TopologyInfo(nodes=[v1.NUMANode(ID=zone) for zone in zones])

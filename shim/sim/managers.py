"""The kubelet's resource managers in miniature: who holds what, and when it is given back."""

import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

MI = 2**20
DEVICE = "example.com/vf"
HUGEPAGES = "hugepages-2Mi"
ZONE_MEMORY = 4096 * MI  # With what is reserved for the system, and the huge pages.
ZONES = (0, 1)


class AdmissionError(Exception):
    """The zones asked for do not have room."""


@dataclass(frozen=True)
class Container:
    name: str = "app"
    cpus: int = 0
    memory: int = 0
    hugepages: int = 0
    devices: int = 0
    role: Literal["app", "init", "sidecar"] = "app"


@dataclass
class Grant:
    cpus: list[int] = field(default_factory=list)
    devices: dict[str, int] = field(default_factory=dict)  # Each id's zone when it was granted.
    memory: dict[str, int] = field(default_factory=dict)


@dataclass(eq=False)
class Pod:
    name: str
    containers: tuple[Container, ...]
    namespace: str = "default"
    zones: tuple[int, ...] = (0,)
    static: bool = False
    phase: str = "Pending"
    rejection: str = ""
    finished_at: str | None = None
    uid: str = field(default_factory=lambda: str(uuid.uuid4()))
    grants: dict[str, Grant] = field(default_factory=dict)

    @property
    def kubelet_uid(self) -> str:
        return self.uid.replace("-", "") if self.static else self.uid

    @property
    def guaranteed(self) -> bool:
        """Only such a pod gets exclusive CPUs or memory."""
        return any(each.cpus or each.memory or each.hugepages for each in self.containers)

    @property
    def ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class Managers:
    def __init__(self, *, cpus_per_zone: int = 8, memory_per_zone: int = 2048 * MI) -> None:
        self.cpus = {z: range(z * cpus_per_zone, (z + 1) * cpus_per_zone) for z in ZONES}
        self.devices = {z: [f"vf{4 * z + n}" for n in range(4)] for z in ZONES}
        self.capacity = {"memory": memory_per_zone, HUGEPAGES: 128 * MI}
        self.reserved = {z: dict.fromkeys(self.capacity, 0) for z in ZONES}
        self.unhealthy: set[str] = set()
        self.pods: list[Pod] = []  # Dead ones too, until the next admission.

    def admit(self, pod: Pod, *, reuse: bool = True) -> None:
        """With `reuse`, later containers take what init containers had before anything new."""
        self.collect()
        self.pods.append(pod)
        try:
            for container in pod.containers:
                self._grant(pod, container, reuse)
        except AdmissionError:
            self._release(pod)
            raise

    def admit_to_one_zone(self, pod: Pod) -> bool:
        """As under single-numa-node and the pod scope: to the first zone with room, if any."""
        for zone in ZONES:
            with suppress(AdmissionError):
                pod.zones = (zone,)
                self.admit(pod)
                return True
        return False

    def start(self, pod: Pod) -> None:
        """Init containers give back their memory, but neither CPUs nor devices."""
        pod.phase = "Running"
        for grant in self._grants(pod, "init"):
            self._release_memory(pod, grant)

    def reconcile(self) -> None:
        """What the kubelet does within seconds of a pod's end. Memory has to wait for more."""
        for pod in self.pods:
            for grant in pod.grants.values() if pod.ended else ():
                grant.cpus, grant.devices = [], {}

    def collect(self) -> None:
        for pod in [pod for pod in self.pods if pod.ended]:
            self._release(pod)

    def free_cpus(self, zone: int) -> list[int]:
        held = {cpu for pod in self.pods for grant in pod.grants.values() for cpu in grant.cpus}
        return [cpu for cpu in self.cpus[zone] if cpu and cpu not in held]  # 0 is the system's.

    def free_devices(self, zone: int) -> list[str]:
        held = {id_ for pod in self.pods for grant in pod.grants.values() for id_ in grant.devices}
        return [id_ for id_ in self.devices[zone] if id_ not in held | self.unhealthy]

    def free(self, zone: int) -> dict[str, int]:
        memory = {name: size - self.reserved[zone][name] for name, size in self.capacity.items()}
        return {"cpu": len(self.free_cpus(zone)), **memory, DEVICE: len(self.free_devices(zone))}

    def _grant(self, pod: Pod, container: Container, reuse: bool) -> None:
        spare = self._grants(pod, "init") if reuse else []
        lasting = self._grants(pod, "app", "sidecar")
        grant = Grant()
        if container.cpus:
            cpus = {cpu for g in spare for cpu in g.cpus} - {c for g in lasting for c in g.cpus}
            fresh_cpus = [cpu for zone in pod.zones for cpu in self.free_cpus(zone)]
            grant.cpus = [*sorted(cpus), *fresh_cpus][: container.cpus]
        if container.devices:
            reusable = {device for g in spare for device in g.devices.items()}
            reusable -= {device for g in lasting for device in g.devices.items()}
            fresh = [(id_, zone) for zone in pod.zones for id_ in self.free_devices(zone)]
            grant.devices = dict([*sorted(reusable), *fresh][: container.devices])
        pod.grants[container.name] = grant
        if len(grant.cpus) < container.cpus or len(grant.devices) < container.devices:
            raise AdmissionError(f"no room for {pod.name}")
        for resource, size in (("memory", container.memory), (HUGEPAGES, container.hugepages)):
            if size:
                self._reserve(pod, resource, size, spare)
                grant.memory[resource] = size

    def _reserve(self, pod: Pod, resource: str, size: int, spare: list[Grant]) -> None:
        # A zone serves blocks of one group of zones at a time.
        for other in self.pods:
            overlaps = other.zones != pod.zones and set(other.zones) & set(pod.zones)
            if overlaps and any(grant.memory for grant in other.grants.values()):
                raise AdmissionError(f"the zones of {pod.name} belong to another group")
        room = {z: self.capacity[resource] - self.reserved[z][resource] for z in pod.zones}
        if size > sum(room.values()) + sum(grant.memory.get(resource, 0) for grant in spare):
            raise AdmissionError(f"no {resource} for {pod.name}")
        for grant in spare:
            if reused := min(size, grant.memory.get(resource, 0)):
                grant.memory[resource] -= reused
                size -= reused
        for zone in pod.zones:
            part = min(size, room[zone])
            self.reserved[zone][resource] += part
            size -= part

    def _release(self, pod: Pod) -> None:
        for grant in pod.grants.values():
            self._release_memory(pod, grant)
        pod.grants = {}
        self.pods.remove(pod)

    def _release_memory(self, pod: Pod, grant: Grant) -> None:
        for resource, size in grant.memory.items():
            for zone in pod.zones:
                part = min(size, self.reserved[zone][resource])
                self.reserved[zone][resource] -= part
                size -= part
        grant.memory = {}

    @staticmethod
    def _grants(pod: Pod, *roles: str) -> list[Grant]:
        names = [container.name for container in pod.containers if container.role in roles]
        return [pod.grants[name] for name in names if name in pod.grants]

"""A kubelet's CPU and device managers under single-numa-node, written apart from shim/admission.

Each container gets the lowest zone that has room. One that follows an init container has to go to
the zone of the CPUs that it can reuse. Under best-effort, what no zone has comes from anywhere.
"""

from decimal import Decimal
from typing import NamedTuple

from shim.api import state_pb2 as wire
from shim.api import v1_pb2 as v1
from shim.model.pods import Container, PodSpec

GPU = "a.io/gpu"


class Ask(NamedTuple):
    cpus: int
    gpus: int = 0
    is_init: bool = False


class FirstFit:
    def __init__(
        self,
        *,
        zones=2,
        cpus=8,
        gpus=4,
        policy="single-numa-node",
        pins_cpus=True,
        pins_memory=False,
    ):
        """Each zone has so many CPUs and GPUs. CPU 0 is the system's, and no two share a core."""
        self.zones, self.cpus, self.gpus, self.policy = range(zones), cpus, gpus, policy
        self.pins_cpus = pins_cpus
        self.pins_memory = pins_memory  # If it does, there is always enough.
        self.held = {}  # By UID, the pod's CPUs and GPUs as two sets of numbers.

    def grant(self, asks):
        """What the pod would hold, or None if it would be rejected."""
        cpus = set(range(1, len(self.zones) * self.cpus)).difference(
            *(c for c, _ in self.held.values())
        )
        gpus = set(range(len(self.zones) * self.gpus)).difference(
            *(g for _, g in self.held.values())
        )
        own_cpus, own_gpus, reusable = set(), set(), []
        for ask in asks if self.pins_cpus else [each._replace(cpus=0) for each in asks]:
            tied = {cpu // self.cpus for cpu in reusable}
            choices = [{zone} for zone in self.zones if tied <= {zone}]
            for zones in choices + [set(self.zones)] * (self.policy == "best-effort"):
                near_cpus = reusable + sorted(c for c in cpus - own_cpus if c // self.cpus in zones)
                near_gpus = sorted(g for g in gpus - own_gpus if g // self.gpus in zones)
                if len(near_cpus) >= ask.cpus and len(near_gpus) >= ask.gpus:
                    break
            else:
                return None
            own_cpus.update(near_cpus[: ask.cpus])
            own_gpus.update(near_gpus[: ask.gpus])
            reusable = near_cpus[: ask.cpus] if ask.is_init else reusable[ask.cpus :]
        return own_cpus, own_gpus

    def admit(self, uid, asks):
        if granted := self.grant(asks):
            self.held[uid] = granted
        return bool(granted)

    def totals(self):
        zones = len(self.zones)
        return {"cpu": zones * self.cpus - 1, "memory": 2**38, "pods": 110, GPU: zones * self.gpus}

    def zones_of(self, uid):
        cpus, gpus = self.held[uid]
        return {cpu // self.cpus for cpu in cpus} | {gpu // self.gpus for gpu in gpus}

    def state(self, pods, version, *, admitting=False, **more):
        """As a shim would send it. `pods` has the holdings of each, by UID."""
        every_cpu = range(len(self.zones) * self.cpus)
        of_zones = {
            z: wire.Numbers(values=every_cpu[z * self.cpus :][: self.cpus]) for z in self.zones
        }
        cores = [wire.Numbers(values=[cpu]) for cpu in every_cpu]
        memory = dict.fromkeys(self.zones if self.pins_memory else (), 2**37)
        assignable = every_cpu[1:] if self.pins_cpus else ()
        return wire.State(
            **{"format": 1} | more,
            pods_version=version,
            admitting=admitting,
            settings=wire.Settings(topology_policy=self.policy, topology_scope="container"),
            machine=wire.Machine(cpus=of_zones, cores=cores, sockets=of_zones.values()),
            allocatable=self._resources(assignable, range(len(self.zones) * self.gpus), memory),
            pods=[self._pod(uid, *held) for uid, held in pods.items()],
        ).SerializeToString()

    def _pod(self, uid, cpus, gpus):
        zones = sorted({cpu // self.cpus for cpu in cpus}) if self.pins_memory else []
        affinities = [wire.Numbers(values=[zone]) for zone in zones]
        held = self._resources(cpus, gpus, dict.fromkeys(zones, 2**26))
        return wire.ActivePod(uid=uid, held=held, memory_affinities=affinities)

    def _resources(self, cpus, gpus, memory):
        found = v1.ContainerResources(cpu_ids=cpus)
        for zone, size in memory.items():
            found.memory.add(memory_type="memory", size=size).topology.nodes.add(ID=zone)
        for gpu in gpus:
            group = found.devices.add(resource_name=GPU, device_ids=[f"gpu-{gpu}"])
            group.topology.nodes.add(ID=gpu // self.gpus)
        return found


def spec_of(*asks, priority=0):
    def container(number, ask):
        amounts = {"cpu": Decimal(ask.cpus), "memory": Decimal(64)}
        amounts |= {GPU: Decimal(ask.gpus)} if ask.gpus else {}
        return Container(f"c{number}", "init" if ask.is_init else "app", amounts, amounts)

    return PodSpec(tuple(container(*each) for each in enumerate(asks)), priority=priority)


def manifest(name, asks, **more):
    def containers(is_init):
        return [
            {"name": f"c{n}", "image": "i", "resources": {"limits": limits, "requests": limits}}
            for n, ask in enumerate(asks)
            if ask.is_init == is_init
            for limits in [
                {"cpu": str(ask.cpus), "memory": "64Mi"}
                | ({GPU: str(ask.gpus)} if ask.gpus else {})
            ]
        ]

    spec = {"containers": containers(False), "initContainers": containers(True), **more}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def asks_of(pod):
    return [
        Ask(int(limits["cpu"]), int(limits.get(GPU, 0)), field == "initContainers")
        for field in ("initContainers", "containers")
        for each in pod["spec"].get(field, ())
        if (limits := each["resources"].get("limits"))
    ]

"""Machines and pods for admission, in few words."""

from decimal import Decimal

from shim.admission.admit import admit
from shim.admission.bitmask import mask_of
from shim.admission.hints import Budget
from shim.admission.state import ActivePod, KubeletState
from shim.model.holdings import Block, Device, Holdings
from shim.model.kubelet_config import KubeletConfig, Policy, Scope
from shim.model.pods import Container, Pod, PodKey, PodSpec
from shim.model.topology import CpuLayout

GI, GPU = 2**30, "a.io/gpu"
SINGLE, RESTRICTED, BEST_EFFORT, NONE = (KubeletConfig(policy) for policy in Policy)
POD_SCOPE = KubeletConfig(Policy.SINGLE_NUMA_NODE, Scope.POD)


def machine(*pods, zones=2, gpus=(4, 4), **more):
    """Two sockets. Each zone has 8 CPUs, in pairs of siblings, and 4Gi. CPU 0 is reserved."""
    cpus, half = range(8 * zones), 4 * zones
    devices = [gpu(zone, n) for zone, count in enumerate(gpus) for n in range(count)]
    memory = [Block("memory", 4 * GI, (zone,)) for zone in range(zones)]
    cores = tuple(frozenset(cpus[n : n + 2]) for n in cpus[::2])
    fields = {
        "topology": {cpu: cpu // 8 for cpu in cpus},
        "allocatable": Holdings(tuple(cpus[1:]), tuple(devices), tuple(memory)),
        "cpu_layout": CpuLayout(cores, (frozenset(cpus[:half]), frozenset(cpus[half:]))),
        "active_pods": pods,
    }
    return KubeletState(**fields | more)


def gpu(zone, number):
    return Device(GPU, f"{zone}-{number}", (zone,))


def holder(cpus=(), gpus=(), memory=None, *, spec=None, name="other", **more):
    """`memory` has the Gi in each zone of its one block."""
    blocks = tuple(Block("memory", size * GI, (zone,)) for zone, size in (memory or {}).items())
    key = PodKey("x", name)
    pod = Pod(key, name, "Running", spec=spec or pod_of(Container("app")), **more)
    affinities = frozenset([mask_of(memory)] if memory else [])
    return ActivePod(
        key, pod, Holdings(tuple(cpus), tuple(gpus), blocks), memory_affinities=affinities
    )


def app(cpu=0, memory=1, gpus=None, role="app", **more):
    """Guaranteed if it has CPUs. Memory is in Gi."""
    amounts = {"cpu": Decimal(cpu), "memory": Decimal(memory) * GI} if cpu else {}
    amounts |= {GPU: Decimal(gpus)} if gpus is not None else {}
    amounts |= {name: Decimal(amount) for name, amount in more.items()}
    return Container("", role, amounts, amounts)


def init(*amounts, **more):
    return app(*amounts, role="init", **more)


def sidecar(*amounts, **more):
    return app(*amounts, role="sidecar", **more)


def pod_of(*containers, **more):
    return PodSpec(tuple(each._replace(name=f"c{n}") for n, each in enumerate(containers)), **more)


def outcomes(state, config, *containers, field="zones", **more):
    """Each possible one: a reason, or the containers' zones as in "0 01"."""
    verdicts = admit(state, pod_of(*containers, **more), config, Budget())
    assert verdicts.complete
    return sorted(
        each.reason
        or " ".join("".join(map(str, getattr(c, field))) or "-" for c in each.containers)
        for each in verdicts.possible
    )

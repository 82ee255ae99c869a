"""Whether pods can be placed by zone: each step from the kubelets' settings to a scheduler."""

from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple

from shim.base.settings import PLUGIN_SCHEDULER_NAME
from shim.model.kubelet_config import Policy
from shim.model.units import count, first_few
from shim.plugin.doctor.examination import Report
from shim.plugin.inspection import Inspection
from shim.plugin.nodes.reading import Fleet, Scheduler

NAME = "placement"
_GUIDE = "docs/getting-started.md"
_PUBLISHED = "published-topology"


class Setup(NamedTuple):
    """What one node adds to its report."""

    policy: Policy | None  # None if it is not known.
    may_pin: bool  # False if the kubelet has no CPUs, memory or devices to give from a zone.
    is_published: bool
    unmodelled: str  # A setting for which the chart's scheduler refuses the node.

    @classmethod
    def of(cls, node: Inspection) -> "Setup":
        config, offered = node.kubelet_config, node.snapshot.allocatable
        return cls(
            policy=config.policy if config.knows_policy and offered is not None else None,
            may_pin=offered is None or bool(offered.cpus or offered.zones({})),
            is_published=node.snapshot.published is not None,
            unmodelled=next(config.unmodelled(with_cpus=True), ""),
        )

    @property
    def aligns(self) -> bool:
        return self.may_pin and self.policy not in (None, Policy.NONE)


class Step(NamedTuple):
    name: str
    status: Literal["ok", "missing", "unknown"]
    text: str


class Placement(NamedTuple):
    steps: list[Step]  # Up to the first that is missing.
    has_charts_scheduler: bool
    notes: list[str]

    @property
    def is_ready(self) -> bool | None:
        statuses = {step.status for step in self.steps}
        return False if "missing" in statuses else None if "unknown" in statuses else True

    @property
    def fails(self) -> bool:
        """Nobody has to schedule by zone, but whoever has turned a scheduler on means to."""
        return self.has_charts_scheduler and not self.is_ready


def check(
    fleet: Fleet[Report],
    setups: Mapping[str, Setup],
    charts: Scheduler | None,
    find_plugins: Callable[[], Scheduler],
) -> Placement:
    def each_step() -> Iterator[Step]:
        yield _kubelet(fleet, setups)
        yield _shim(fleet)
        if charts:
            yield _charts_scheduler(charts, setups)
        elif any(each.is_published for each in setups.values()):
            yield _exporter(fleet, setups)
            yield _plugins_scheduler(find_plugins())
        else:
            yield _NO_SCHEDULER

    steps = []
    for step in each_step():
        steps.append(step)
        if step.status == "missing":
            break
    return Placement(steps, charts is not None, [*_notes_on(charts)] if charts else [])


def _notes_on(seen: Scheduler) -> Iterator[str]:
    if seen.foreign_pods:
        yield (
            f"The chart's scheduler shares its nodes with {count(seen.foreign_pods, 'pinned pod')}"
            " that it did not place. Such pods can take the room of its own, or be rejected."
            " The chart's scheduler.adopt.enabled=true gives it the new ones."
        )


_NO_SCHEDULER = Step(
    "scheduler",
    "missing",
    "The chart's scheduler is off, and no node's NodeResourceTopology was found."
    f" {_GUIDE} has both ways to schedule.",
)


def _kubelet(fleet: Fleet[Report], setups: Mapping[str, Setup]) -> Step:
    if aligning := [each for each in setups.values() if each.aligns]:
        policies = " or ".join(sorted({str(each.policy) for each in aligning}))
        nodes = f"{len(aligning)} of {count(len(setups), 'node')}"
        return Step("kubelet", "ok", f"Pods are aligned on {nodes}, under {policies}.")
    if fleet.failed:
        return Step("kubelet", "unknown", "Only a node's shim can tell its settings.")
    if unknown := sorted(name for name, each in setups.items() if each.may_pin and not each.policy):
        text = (
            f"The topology policy of {first_few(unknown, 3)} is not known. Before Kubernetes"
            " 1.33, set the chart's kubelet.configFile."
        )
        return Step("kubelet", "unknown", text)
    text = (
        "No node has both a topologyManagerPolicy and CPUs, memory or devices to align."
        f" {_GUIDE} has the settings."
    )
    return Step("kubelet", "missing", text)


def _shim(fleet: Fleet[Report]) -> Step:
    if fleet.failed:
        nodes = first_few(list(fleet.failed), 3)
        text = f"None could be read on {nodes}. If it is not installed, see {_GUIDE}."
        return Step("shim", "missing", text)
    if faulty := [name for name, report in fleet.done.items() if report.has_found("setup")]:
        return Step("shim", "missing", f"The check setup fails on {first_few(faulty, 3)}.")
    return Step("shim", "ok", f"It answers on {count(len(fleet.done), 'node')}.")


def _charts_scheduler(seen: Scheduler, setups: Mapping[str, Setup]) -> Step:
    if seen.doubt:
        return Step("scheduler", "unknown", f"The chart's scheduler was not asked: {seen.doubt}.")
    if not seen.is_leading:
        text = "No pod of the chart's scheduler renews a Lease. See their events and logs."
        return Step("scheduler", "missing", text)
    if seen.skew and not seen.skew.is_supported:
        text = (
            f"The chart runs kube-scheduler 1.{seen.skew.scheduler} on a cluster of"
            f" 1.{seen.skew.cluster}, which Kubernetes does not support. Upgrade the release, and"
            " raise scheduler.image.tag if you have set it."
        )
        return Step("scheduler", "missing", text)
    if seen.nodes_without_state:
        text = (
            f"The chart's scheduler has no state of {count(seen.nodes_without_state, 'node')},"
            " and sends no pinned pod there. The log of its extender says why."
        )
        return Step("scheduler", "missing", text)
    if refused := sorted(name for name, each in setups.items() if each.unmodelled):
        text = (
            f"The chart's scheduler sends no pinned pod to {first_few(refused, 3)}. The first"
            f" has {setups[refused[0]].unmodelled}, which is not modelled."
        )
        return Step("scheduler", "missing", text)
    return Step("scheduler", "ok", "The chart's scheduler leads, and has each node's state.")


def _exporter(fleet: Fleet[Report], setups: Mapping[str, Setup]) -> Step:
    nodes = sorted(
        name for name, each in setups.items() if each.may_pin and each.policy is not Policy.NONE
    )
    if absent := [name for name in nodes if not setups[name].is_published]:
        text = f"No NodeResourceTopology was found for {first_few(absent, 3)}."
        return Step("exporter", "missing", text)
    if other := [name for name in nodes if setups[name].policy is not Policy.SINGLE_NUMA_NODE]:
        text = (
            f"The scheduler's plugin filters only nodes under {Policy.SINGLE_NUMA_NODE}, and so"
            f" not {first_few(other, 3)}. The chart's scheduler knows every policy."
        )
        return Step("exporter", "missing", text)
    if wrong := [name for name in nodes if fleet.done[name].has_found(_PUBLISHED)]:
        text = f"The check {_PUBLISHED} fails on {first_few(wrong, 3)}."
        return Step("exporter", "missing", text)
    if skipped := [name for name in nodes if _PUBLISHED not in fleet.done[name].passed]:
        text = f"The check {_PUBLISHED} was not made on {first_few(skipped, 3)}."
        return Step("exporter", "unknown", text)
    return Step("exporter", "ok", f"It publishes the true figures of {count(len(nodes), 'node')}.")


def _plugins_scheduler(seen: Scheduler) -> Step:
    if seen.doubt:
        text = (
            f"None was seen: {seen.doubt}. 'helm test' tries the one that the chart's"
            " test.schedulerName names."
        )
        return Step("scheduler", "unknown", text)
    if not seen.is_leading:
        text = f"Nobody renews the Lease of {PLUGIN_SCHEDULER_NAME}. See its pod's events and log."
        return Step("scheduler", "missing", text)
    return Step("scheduler", "ok", f"The scheduler {PLUGIN_SCHEDULER_NAME} leads.")

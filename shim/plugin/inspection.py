"""A snapshot with the decision for it, and what it lacks for a firm answer."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from shim.admission.demand import Demand
from shim.admission.start import cpus_reserved_now
from shim.admission.state import KubeletState
from shim.base.errors import MissingInputError, UnreadInputError
from shim.base.kubelet_files import CHECKPOINTS
from shim.corrections import kubelet_state, startup
from shim.corrections.decision import EVERY_CORRECTION, Decision, Options, decide
from shim.model import holdings
from shim.model.cgroups import Cgroups
from shim.model.checkpoints import Checkpoints
from shim.model.holdings import Holdings
from shim.model.kubelet_config import KubeletConfig
from shim.model.pods import Pod, Pods, PodSpec
from shim.model.release import Release
from shim.model.reply import Reply
from shim.model.state import NodeState
from shim.model.topology import Topology
from shim.model.units import first_few, format_cpus
from shim.snapshots.snapshot import (
    ALLOCATABLE,
    CGROUPS,
    KUBELET_CONFIG,
    LIST,
    PODS,
    TOPOLOGY,
    Snapshot,
    checkpoint_name,
)

INFERRED = "a pod's SMTAlignmentError"

T = TypeVar("T")


@dataclass(frozen=True)
class Inspection:
    snapshot: Snapshot
    options: Options = EVERY_CORRECTION  # The options of the shim that is asked about.
    given: KubeletConfig = field(default_factory=KubeletConfig)  # The user's settings.

    @cached_property
    def kubelet_config(self) -> KubeletConfig:
        snapshot = self.snapshot
        config = self.given.over(snapshot.kubelet_config or KubeletConfig())
        if snapshot.published:
            config = config.over(snapshot.published.kubelet_config)
        if any(pod.rejection == "SMTAlignmentError" for pod in (snapshot.pods or {}).values()):
            config = config.over(KubeletConfig.given_by(INFERRED, full_pcpus_only=True))
        return config

    @property
    def why_settings_are_unknown(self) -> str:
        return self.snapshot.missing.get(KUBELET_CONFIG) or "pass --kubelet-config"

    @property
    def allocatable(self) -> Holdings | None:
        return self.decision.state.allocatable if self.snapshot.reply else self.snapshot.allocatable

    @cached_property
    def state(self) -> NodeState:
        state = self.snapshot.node_state(self.need_reply())
        return replace(state, reserved_cpus=self.reserved_cpus(self.kubelet_config))

    def reserved_cpus(self, config: KubeletConfig) -> frozenset[int] | None:
        found, offered = self.snapshot, (self.snapshot.allocatable or holdings.NOTHING).cpus
        return cpus_reserved_now(config.start, found.node, self.topology, found.cpu_layout, offered)

    @property
    def checkpoints(self) -> Checkpoints | None:
        return self.snapshot.merged_checkpoints

    @cached_property
    def decision(self) -> Decision:
        return decide(self.state, EVERY_CORRECTION)

    @cached_property
    def kubelet_state(self) -> KubeletState:
        snapshot, node = self.snapshot, self.snapshot.node
        state = kubelet_state.of(self.decision, snapshot.cpu_layout, snapshot.distances)
        if not node:
            return state
        release = Release.of(node.kubelet_version)
        return replace(state, totals=node.allocatable, capacity=node.capacity, release=release)

    @cached_property
    def may_want_whole_cores(self) -> bool:
        """A container with an odd number of CPUs shows that full-pcpus-only changes nothing."""
        if "full_pcpus_only" in self.kubelet_config.sources:
            return False
        held = (held for each in self.decision.surely_live for _, held in each.entry.containers)
        return not any(len(each.cpus) % 2 for each in held)

    def demand_of(self, spec: PodSpec) -> Demand:
        return Demand.of(spec, self.kubelet_state, self.kubelet_config)

    def has_pending(self, pod: Pod) -> bool:
        """Whether the pod is bound to this node, and does not run yet."""
        present = (self.snapshot.pods or {}).get(pod.key)
        return present is not None and (present.uid, present.phase) == (pod.uid, "Pending")

    def need_kubelet_state(self) -> KubeletState:
        if self.need_allocatable().cpus:
            self.need_topology()
        return self.kubelet_state

    @property
    def topology(self) -> Topology:
        return self.snapshot.topology or {}

    def need_reply(self) -> Reply:
        return self._need(self.snapshot.reply, LIST)

    def need_allocatable(self) -> Holdings:
        return self._need(self.allocatable, ALLOCATABLE)

    def need_pods(self) -> Pods:
        return self._need(self.snapshot.pods, PODS)

    def need_cgroups(self) -> Cgroups:
        return self._need(self.snapshot.cgroups, CGROUPS)

    def need_topology(self) -> Topology:
        return self._need(self.snapshot.topology, TOPOLOGY)

    def _need(self, part: T | None, name: str) -> T:
        if part is None:
            raise self.lacks(name)
        return part

    def need_checkpoints(self) -> None:
        if lacking := self.lacking_checkpoints():
            raise self.lacks(lacking[0])

    def need_agreement(self) -> None:
        if self.disagreement:
            raise MissingInputError(self.disagreement)

    def lacks(self, name: str) -> MissingInputError:
        kind = UnreadInputError if self.snapshot.should_have(name) else MissingInputError
        return kind(self.snapshot.why_missing(name))

    @cached_property
    def disagreement(self) -> str | None:
        """Why the kubelet's List and the pod list may not tell of the same pods."""
        reply, pods = self.snapshot.reply, self.snapshot.pods
        if reply is None or pods is None:
            return None
        if self.snapshot.pods_outdated:
            return self.snapshot.pods_outdated
        if self.state.is_another_node:
            return "the pod list has none of the kubelet's pods; check --node-name"
        if unknown := sorted(
            e.key for e in reply.entries if e.key not in pods and e.holds_anything
        ):
            fix = "look again, or get pods of all namespaces"
            return f"the pod list lacks {first_few(unknown)}; {fix}"
        if absent := startup.unlisted_pods(reply, pods):
            return f"the kubelet does not list {first_few(absent)}; it may have just started"
        return None

    def lacking_checkpoints(self) -> list[str]:
        """The absent checkpoints of managers that are at work: under `none` there need be none."""
        snapshot = self.snapshot
        at_work = (self._managed.cpus, self._managed.memory, self._managed.devices)
        return [
            checkpoint_name(file)
            for file, used in zip(CHECKPOINTS, at_work, strict=True)
            if file not in snapshot.checkpoints and (used or snapshot.allocatable is None)
        ]

    def caveats(self) -> list[str]:
        """Why the corrected figures may still be wrong."""
        snapshot, notes = self.snapshot, []
        if snapshot.pods is None:
            notes.append(f"No pod is dropped: {snapshot.why_missing(PODS)}.")
        elif self.disagreement:
            notes.append(f"Some pods may be misjudged: {self.disagreement}.")
        if lacking := self.lacking_checkpoints():
            notes.append(f"Hidden holdings may be missing: {snapshot.why_missing(lacking[0])}.")
        if snapshot.topology is None:
            notes.append(f"CPUs have no zone: {snapshot.why_missing(TOPOLOGY)}.")
        elif strays := set(self._managed.cpus) - snapshot.topology.keys():
            notes.append(f"CPUs {format_cpus(strays)} have no zone: {TOPOLOGY} lacks them.")
        if snapshot.allocatable == holdings.NOTHING and self._managed.ids():
            notes.append("The kubelet reports nothing as allocatable, though pods hold resources.")
        if snapshot.unconfirmed:
            notes.append(f"{len(snapshot.unconfirmed)} terminated pods could not be confirmed.")
        return notes

    @cached_property
    def _managed(self) -> Holdings:
        reply = self.snapshot.reply
        listed = [entry.holdings for entry in reply.entries] if reply else []
        return holdings.combine([self.allocatable or holdings.NOTHING, *listed])

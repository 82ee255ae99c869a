"""Running pods that a restarting kubelet would reject. admission/restart.py replays that."""

from collections.abc import Iterator
from dataclasses import replace

from shim.admission import restart, start
from shim.admission.device_manager import PLUGIN_IS_LATE
from shim.admission.hints import SearchLimitError
from shim.admission.state import KubeletState
from shim.admission.verdict import Verdict
from shim.base.errors import MissingInputError, UnreadInputError
from shim.model.checkpoints import Checkpoints
from shim.model.kubelet_config import FULL_PCPUS_ONLY, KubeletConfig, Policy
from shim.model.pods import Pod, PodKey
from shim.model.units import count, first_few, format_amount
from shim.plugin.doctor.checks import new_configuration
from shim.plugin.doctor.checks.finding import Finding, Note
from shim.plugin.fit import unknown_settings
from shim.plugin.inspection import Inspection
from shim.snapshots.snapshot import CPU_LAYOUT

_Causes = dict[PodKey, str]


def restart_safety(node: Inspection) -> Iterator[Finding | Note]:
    node.need_pods()
    config, replay = node.kubelet_config, _Replay(node)
    causes, starting = _Causes(), []
    for pod, verdict in replay.rejections(config):
        if pod.phase == "Pending" and PLUGIN_IS_LATE in verdict.message:
            starting.append(pod.key)
        else:
            causes[pod.key] = _describe(verdict)
    if not config.knows_policy:
        causes = replay.under_any_policy() | causes
    if causes:
        yield _finding(causes)
    if starting:
        yield Note(
            "Do not restart the kubelet while pods with devices are still starting:"
            f" {first_few(sorted(starting), 3)}."
        )
    replay.need_to_know_of_whole_cores({*causes, *starting})


class _Replay:
    def __init__(self, node: Inspection) -> None:
        self._node = node
        self._saved = node.checkpoints or Checkpoints()
        self._pods = [o.pod for o in node.decision.surely_live if o.pod and o.pod.admitted]
        self._machine = _machine(node)

    def rejections(
        self, config: KubeletConfig, machine: KubeletState | None = None
    ) -> list[tuple[Pod, Verdict]]:
        try:
            return [*restart.rejections(machine or self._machine, self._saved, self._pods, config)]
        except SearchLimitError as error:
            raise MissingInputError(str(error)) from None

    def under_any_policy(self) -> _Causes:
        """Init containers that some policy rejects. A pod too wide for one shows that it is off."""
        causes = _Causes()
        for policy in (Policy.SINGLE_NUMA_NODE, *Policy.SINGLE_NUMA_NODE.laxer):
            rejected = self.rejections(replace(self._node.kubelet_config, policy=policy))
            if not rejected:  # A laxer policy picks the same hints for pods that this one admits.
                break
            for pod, verdict in rejected:
                if self._fails_for_released_memory(pod, verdict):
                    causes.setdefault(pod.key, f"if the policy is {policy}, {_describe(verdict)}")
        return causes

    def need_to_know_of_whole_cores(self, named: set[PodKey]) -> None:
        node, config = self._node, self._node.kubelet_config
        if config.full_pcpus_only and not self._machine.cpu_layout:
            why = f"the cores are not known: {node.snapshot.why_missing(CPU_LAYOUT)}"
        elif node.may_want_whole_cores:
            why = f"the kubelet's settings are not known: {node.why_settings_are_unknown}"
        else:
            return
        machine = unknown_settings.with_cores(self._machine)
        rejected = self.rejections(replace(config, full_pcpus_only=True), machine)
        if keys := sorted({pod.key for pod, _ in rejected} - named):
            raise UnreadInputError(
                f"under {FULL_PCPUS_ONLY} a restart may reject {first_few(keys, 3)}, and {why}"
            )

    def _fails_for_released_memory(self, pod: Pod, verdict: Verdict) -> bool:
        name = verdict.failure and verdict.failure.container
        is_init = any(each.name == name and each.role == "init" for each in pod.spec.containers)
        is_released = (pod.kubelet_uid, name) not in self._saved.memory_entries
        return is_init and is_released and PLUGIN_IS_LATE not in verdict.message


def _machine(node: Inspection) -> KubeletState:
    """The kubelet's state with no pods, and with the reservations of the user's file, if any."""
    state = node.need_kubelet_state().emptied()
    wanted = new_configuration.given_settings(node)
    if not wanted:
        return state
    allocatable, reserved = state.allocatable, new_configuration.reserved_cpus(node, wanted)
    if allocatable.cpus and reserved:
        allocatable = allocatable._replace(cpus=tuple(sorted(state.topology.keys() - reserved)))
    totals = {**(state.totals or {}), **start.totals_under(wanted, state.capacity or {})}
    return replace(state, allocatable=allocatable, totals=totals)


def _describe(verdict: Verdict) -> str:
    failure = verdict.failure
    if not failure:
        return verdict.message
    who = f"container {failure.container}" if failure.container else "the pod"
    amounts = [f"{format_amount(name, n)} {name}" for name, n in failure.requested.items()]
    return f"{who} asks for {' and '.join(amounts)} again: {verdict.message}"


def _finding(causes: _Causes) -> Finding:
    return Finding(
        severity="critical",
        summary=f"A restarting kubelet may reject {count(len(causes), 'running pod')}.",
        evidence=[f"{key}: {cause}" for key, cause in sorted(causes.items())],
        effect="A restart of the kubelet, as in an upgrade, fails them and stops their containers.",
        remedy="Drain the node before the kubelet is restarted, or at least evict these pods.",
        pods=sorted(causes),
    )

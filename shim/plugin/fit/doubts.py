"""What could decide an admission, and was not read or is not modelled."""

from collections.abc import Iterator
from typing import NamedTuple

from shim.admission import totals
from shim.admission.admit import admit
from shim.admission.hints import Budget, SearchLimitError
from shim.admission.verdict import Verdict, Verdicts
from shim.base.kubelet_files import CPU, DEVICES, MEMORY
from shim.model.kubelet_config import (
    ALIGN_BY_SOCKET,
    DISTRIBUTE_CPUS,
    FULL_PCPUS_ONLY,
    MAX_ZONES,
    PREFER_CLOSEST,
    STRICT_RESERVATION,
    USERS_FILE,
    Policy,
)
from shim.model.units import is_extended
from shim.model.unjudged import Topic
from shim.plugin.fit import unknown_settings
from shim.plugin.fit.question import Question
from shim.snapshots.snapshot import CPU_LAYOUT, DISTANCES, NODE, PODS, checkpoint_name

_MODELLED_OPTIONS = {ALIGN_BY_SOCKET, DISTRIBUTE_CPUS, STRICT_RESERVATION, PREFER_CLOSEST}
_STEPS_FOR_EACH_SETTING = 20_000
_POD_LEVEL_GATE = "PodLevelResourceManagers"
_GATES_THAT_SHOW = {"CPUManager", "MemoryManager", "TopologyManager", _POD_LEVEL_GATE}


def unread_inputs(question: Question) -> list[str]:
    """Those that could show holdings in this pod's way."""
    node, spec = question.node, question.spec
    files = [CPU, MEMORY] if spec.guaranteed else []
    if any(map(is_extended, spec.resource_names)):
        files.append(DEVICES)
    lacking = node.lacking_checkpoints()
    unread = [name for name in map(checkpoint_name, files) if name in lacking]
    return [*unread, PODS] if files and node.snapshot.pods is None else unread


class Doubt(NamedTuple):
    topic: Topic
    text: str  # Completes "It depends on ...".
    may_reject: bool = True  # Else it could change only where the pod goes.


def find(question: Question, verdicts: Verdicts) -> Iterator[Doubt]:
    yield from (Doubt(Topic.NODE_STATE, text) for text in _of_the_state(question, verdicts))
    yield from (Doubt(Topic.KUBELET_SETTINGS, text) for text in _of_the_settings(question))
    yield from _unknown_settings(question, verdicts)


def _of_the_state(question: Question, verdicts: Verdicts) -> Iterator[str]:
    if not verdicts.complete:
        yield "more of the kubelet's choices than were tried"
    if outdated := question.node.snapshot.pods_outdated:
        yield f"which pods have come and gone: {outdated}"
    if any(each.admitted for each in verdicts.possible):
        yield from _unknown_totals(question)
    for name in sorted(filter(is_extended, question.spec.resource_names)):
        has_none = (question.state.totals or {}).get(name) == 0
        if has_none and verdicts.worst.reason == f"OutOf{name}":
            yield f"whether a DeviceClass backs {name}, in which case the kubelet skips it"


def _of_the_settings(question: Question) -> Iterator[str]:
    if other := [*_other_than_the_nodes(question)]:
        yield f"{' and '.join(other)} of the given file, since the node is judged as it runs now"
    if question.takes_from_zones:
        yield from _unmodelled_settings(question)
        yield from _settings_without_input(question)
    if question.spec.pod_requests and question.config.gates.get(_POD_LEVEL_GATE) is not False:
        yield f"the gate {_POD_LEVEL_GATE}, under which pod-level resources are pinned too"


def _other_than_the_nodes(question: Question) -> Iterator[str]:
    """The settings that shape allocatable, which is read and not worked out."""
    start, state = question.config.start, question.state
    if not start or question.config.sources["start"] != USERS_FILE:
        return
    has_cpus, has_memory = bool(state.allocatable.cpus), bool(state.allocatable.memory)
    if start.cpu_policy and (start.cpu_policy == "static") != has_cpus:
        yield "cpuManagerPolicy"
    if start.memory_policy and (start.memory_policy == "Static") != has_memory:
        yield "memoryManagerPolicy"
    if start.cpus and has_cpus and start.cpus != state.topology.keys() - {*state.allocatable.cpus}:
        yield "reservedSystemCPUs"
    tables = question.node.checkpoints.memory_tables if question.node.checkpoints else {}
    reserved = {key: each.system_reserved for key, each in tables.items() if each.system_reserved}
    if start.memory and tables and reserved != {(z, name): n for z, name, n in start.memory}:
        yield "reservedMemory"
    if start.max_pods and start.max_pods < (state.totals or {}).get("pods", 0):
        yield "maxPods"


def _unknown_settings(question: Question, verdicts: Verdicts) -> Iterator[Doubt]:
    """Only those under which the answer would be another."""
    answers = {_as_answer(each) for each in verdicts.possible}
    may_reject: dict[str, bool] = {}
    for setting, state, config in unknown_settings.possibilities(question):
        try:
            others = admit(state, question.spec, config, Budget(_STEPS_FOR_EACH_SETTING)).possible
        except SearchLimitError:
            others = [Verdict("not known")]
        if not answers.issuperset(map(_as_answer, others)):
            rejects = not all(each.admitted for each in others)
            may_reject[setting] = may_reject.get(setting, False) or rejects
    if may_reject:
        text = unknown_settings.describe(may_reject, question.node)
        yield Doubt(Topic.KUBELET_SETTINGS, text, any(may_reject.values()))


def _as_answer(verdict: Verdict) -> object:
    """A no is a no, whatever its reason."""
    return verdict.admitted and verdict.result


def _unmodelled_settings(question: Question) -> Iterator[str]:
    config = question.config
    options = config.topology_options
    if question.has_exclusive_cpus:
        options |= config.cpu_options
    for option in sorted(options - _MODELLED_OPTIONS):
        yield f"the policy option {option}, which is on and not modelled"
    for gate, is_on in sorted(config.gates.items()):
        # Those that end so only let an option be set.
        if is_on and gate not in _GATES_THAT_SHOW and not gate.endswith("Options"):
            yield f"the gate {gate}, which is on and not modelled"


def _settings_without_input(question: Question) -> Iterator[str]:
    config, state, snapshot = question.config, question.state, question.node.snapshot
    if question.has_exclusive_cpus and not state.cpu_layout:
        why = snapshot.why_missing(CPU_LAYOUT)
        if config.full_pcpus_only:
            yield f"{FULL_PCPUS_ONLY}, which is not checked: {why}"
        if ALIGN_BY_SOCKET in config.cpu_options:
            yield f"{ALIGN_BY_SOCKET}, which is not checked: {why}"
    if (
        PREFER_CLOSEST in config.topology_options
        and not state.distances
        and config.policy in (Policy.RESTRICTED, Policy.BEST_EFFORT)
    ):
        yield f"{PREFER_CLOSEST}, which is not checked: {snapshot.why_missing(DISTANCES)}"
    zones = state.all_zones.bit_count()
    if config.knows_options and config.policy is not Policy.NONE and zones > config.max_zones:
        yield (
            f"the kubelet's real settings: with {MAX_ZONES} at {config.max_zones}, it would not"
            f" start on these {zones} zones"
        )


def _unknown_totals(question: Question) -> Iterator[str]:
    snapshot = question.node.snapshot
    if not question.state.totals:
        why = f"{NODE} has no allocatable" if snapshot.node else snapshot.why_missing(NODE)
        yield f"the node's totals, which are not checked: {why}"
    elif not totals.are_known(question.state):
        yield "the requests of some pods, which are not known"

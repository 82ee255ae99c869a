"""The answer of `fit`: a verdict, why, what would change it, and what it rests on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from shim.base.errors import UsageError
from shim.base.kubelet_files import CPU, DEVICES, MEMORY
from shim.core.admission import totals
from shim.core.admission.admit import admit
from shim.core.admission.config import Config, Policy
from shim.core.admission.hints import SearchLimitError
from shim.core.admission.state import KubeletState
from shim.core.admission.verdict import Verdict, Verdicts
from shim.core.analysis.fit import changes, settings, shortfalls
from shim.core.analysis.fit.changes import Change
from shim.core.analysis.fit.kubelet_state import before_admitting
from shim.core.analysis.fit.shortfalls import ZoneReport
from shim.core.analysis.inspection import Inspection
from shim.core.model import holdings
from shim.core.model.pods import Pod
from shim.core.model.snapshot import CPU_LAYOUT, NODE, PODS, PUBLISHED, checkpoint_name
from shim.core.model.units import is_extended

LACKS = "no "  # With a resource, the reason for a pod that cannot go to the node at all.


@dataclass(frozen=True, slots=True)
class Answer:
    pod: Pod
    config: Config
    verdicts: Verdicts
    zones: list[ZoneReport]
    changes: list[Change]
    caveats: list[str]
    blind: bool  # An input that decides it was not read.

    @property
    def certain(self) -> bool:
        return len(self.verdicts.possible) == 1 and not self.blind

    @property
    def verdict(self) -> Verdict:
        return self.verdicts.worst

    def obstacles(self) -> Iterator[str]:
        for zone in self.zones:
            yield from (f"zone {zone.zone}: {line}" for line in zone.describe())


def fit(node: Inspection, pod: Pod, config: Config) -> Answer:
    state = before_admitting(pod, node)
    verdicts = admit(state, pod.spec, config)
    absent = _absent_resources(state, pod)
    if absent and verdicts.worst.admitted:
        verdicts = _without(absent[0], verdicts, state)
        return Answer(pod, config, verdicts, [], [], node.caveats(), blind=False)
    verdict = verdicts.worst
    zones = shortfalls.by_zone(state, verdict.failure) if verdict.failure else []
    found = [] if verdict.admitted else changes.find(state, pod.spec, config, zones)
    caveats = [*_caveats(node, state, pod, config), *node.caveats()]
    if unread := _unread_inputs(node, pod):
        verdicts = _in_doubt(verdicts, unread, config)
    return Answer(pod, config, verdicts, zones, found, caveats, blind=bool(unread))


def fit_each(node: Inspection, pods: list[Pod], given: settings.Known) -> list[Answer]:
    node.need_reply()
    known, snapshot = settings.find(node, given), node.snapshot
    if not known.policy:
        why = f"{PUBLISHED} names none" if snapshot.published else snapshot.why_missing(PUBLISHED)
        raise UsageError(
            f"the topology manager's policy is not known: {why}; pass --topology-policy with the"
            " kubelet's topologyManagerPolicy"
        )
    assumed = list(known.assumed)
    if not known.scope and known.policy is not Policy.NONE:
        assumed.insert(0, "The scope is taken to be the default, container; see --topology-scope.")
    if len(pods) > 1:
        assumed.append("Each pod of the file is looked at alone, not beside the others.")
    try:
        answers = [fit(node, pod, known.config(known.policy)) for pod in pods]
    except SearchLimitError as error:
        raise UsageError(f"cannot tell: {error}; ask about a pod that needs fewer zones") from None
    return [replace(answer, caveats=assumed + answer.caveats) for answer in answers]


def _unread_inputs(node: Inspection, pod: Pod) -> list[str]:
    """Those that could show holdings in this pod's way."""
    files = [CPU, MEMORY] if pod.spec.guaranteed else []
    if any(map(is_extended, pod.spec.resource_names)):
        files.append(DEVICES)
    lacking = node.lacking_checkpoints()
    unread = [name for name in map(checkpoint_name, files) if name in lacking]
    return [*unread, PODS] if files and node.snapshot.pods is None else unread


def _in_doubt(verdicts: Verdicts, unread: list[str], config: Config) -> Verdicts:
    possible = verdicts.possible
    if verdicts.worst.admitted:
        strict = config.policy in (Policy.RESTRICTED, Policy.SINGLE_NUMA_NODE)
        reason = "TopologyAffinityError" if strict else "UnexpectedAdmissionError"
        message = "it fits by the kubelet's List, which may hide what other pods hold"
        possible = [*possible, Verdict(reason, message=message)]
    cause = f"what is in {' and '.join(unread)}, which could not be read"
    return Verdicts(possible, [*verdicts.depends_on, cause])


def fits_without_hidden(node: Inspection, pod: Pod, config: Config) -> bool:
    """Whether the pod would fit if live pods held only what the kubelet lists."""
    state, listed = before_admitting(pod, node), node.need_reply().by_key
    holders = tuple(
        each._replace(held=listed[each.key].container_total, hidden=holdings.NOTHING)
        if each.hidden
        else each
        for each in state.active_pods
    )
    return admit(replace(state, active_pods=holders), pod.spec, config).worst.admitted


def _without(resource: str, verdicts: Verdicts, state: KubeletState) -> Verdicts:
    """A kubelet ignores a resource that its node lacks, but that is no place for the pod."""
    message = "the kubelet would ignore that, but no scheduler would send the pod here"
    refusal = Verdict(f"{LACKS}{resource}", message=message)
    if state.totals:
        return Verdicts([refusal], [])
    cause = f"whether the Node has {resource} without a device plugin, which {NODE} would tell"
    return Verdicts([*verdicts.possible, refusal], [*verdicts.depends_on, cause])


def _absent_resources(state: KubeletState, pod: Pod) -> list[str]:
    names = pod.spec.resource_names.difference(state.all_devices, state.totals or ())
    return sorted(filter(is_extended, names))


def _caveats(node: Inspection, state: KubeletState, pod: Pod, config: Config) -> Iterator[str]:
    snapshot, spec = node.snapshot, pod.spec
    if pod.rejected:
        yield f"It was rejected with {pod.rejection}. This is about the node as it is now."
    if not state.totals:
        why = f"{NODE} has no allocatable" if snapshot.node else snapshot.why_missing(NODE)
        yield f"The node's totals are not checked: {why}."
    elif not totals.are_known(state):
        yield "The node's totals leave out some pods, whose requests are not known."
    if config.full_pcpus_only and not state.cpu_layout:
        yield f"full-pcpus-only is not checked: {snapshot.why_missing(CPU_LAYOUT)}."
    if spec.resource_names and not spec.guaranteed:
        yield "It is not Guaranteed, so it gets no exclusive CPUs or memory."
    if not spec.resource_names:
        yield "Its containers request nothing."
    if spec.has_claims:
        yield "Its resource claims (DRA) are not modelled."
    if spec.pod_requests:
        yield (
            "It has pod-level resources, and is taken to get no exclusive CPUs or memory. Managers"
            " that grant those to a whole pod are not modelled."
        )
    for name in _absent_resources(state, pod):
        yield f"This node has no {name}. The kubelet ignores that, but no scheduler would."
    yield (
        f"Not modelled: replicas, {'other ' * config.full_pcpus_only}policy options, a device"
        " plugin's own preferences, and all but resources (selectors, taints, ports, pressure)."
    )

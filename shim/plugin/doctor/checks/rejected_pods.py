"""Pods that the kubelet rejected, with the cause that its message or a replay shows."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from itertools import product
from typing import NamedTuple

from shim.admission.admit import admit
from shim.admission.bitmask import zones_of
from shim.admission.hints import Budget, SearchLimitError
from shim.base.errors import MissingInputError
from shim.base.grouping import grouped
from shim.model.holdings import NOTHING
from shim.model.kubelet_config import KubeletConfig, Policy, Scope
from shim.model.pods import Pod
from shim.model.rejections import kind_of
from shim.model.units import count, first_few, format_requests, format_zones, is_extended
from shim.plugin.doctor.checks.finding import Finding, Note
from shim.plugin.fit import past, scheduler
from shim.plugin.fit.answer import Answer, add_changes, fit
from shim.plugin.fit.question import Question
from shim.plugin.inspection import Inspection

_MAX_REPLAYS = 10
_GROUP_RULE = (
    "The memory manager lets a zone serve either single-zone blocks or the blocks of one group of "
    "zones, never both."
)
_PLUGIN_IS_LATE = "unregistered device|unhealthy devices"
_INIT_DEVICE = (
    "If the kubelet had just restarted, the cause is init container {container}: the kubelet checks"
    " its {resource} before the device plugin has registered again. Recreate the pod. Take the"
    " device out of that container, or drain before each restart. Otherwise see the device plugin's"
    " log. The shim cannot help."
)
_DEVICES_LACK = "requested number of devices unavailable"
_LEAKED_DEVICE = (
    "By the kubelet's List and checkpoints, the devices are free now. If the next such pod is"
    " rejected too, the kubelet keeps a device for no pod, in its memory alone: restart the"
    " kubelet, once the check restart-safety passes."
)
_BY_MESSAGE = {
    "not multiple cpus per core": "With full-pcpus-only, each container has to ask for whole "
    "cores: make its CPUs a multiple of the threads of a core. The shim cannot help.",
    "not enough free physical CPUs": "With full-pcpus-only, a core with a reserved CPU is not "
    "handed out. Ask for fewer whole cores, or reserve whole cores. The shim cannot help.",
    _PLUGIN_IS_LATE: "The device plugin had not registered or had no "
    "healthy device, as after a reboot. See that it starts early and stays up, then recreate the "
    "pod. The shim cannot help.",
    "rpc error": "A device plugin answered the kubelet with this error. See the plugin's log. The "
    "shim cannot help.",
    "^OutOf[^ ]*/.*capacity: 0": "The node had none of that resource, as before its device plugin "
    "has registered. Recreate the pod once it has. The shim cannot help.",
    "^EmptyPodSharedPoolError": "Containers with exclusive resources take all that the pod asks "
    "for as a whole, and leave nothing for the others. Raise the pod-level request. The shim "
    "cannot help.",
    "^SMTAlignmentError": "With full-pcpus-only, ask for whole cores. The shim cannot help.",
}


class _Cause(NamedTuple):
    remedy: str
    evidence: tuple[str, ...] = ()


def admission_rejections(node: Inspection) -> Iterator[Finding | Note]:
    rejected = (pod for _, pod in sorted(node.need_pods().items()) if pod.rejected)
    alike = grouped(((p.rejection, p.rejection_message, repr(p.spec)), p) for p in rejected)
    for record in node.snapshot.rejections:
        if not any(kind_of(pods[0]) == kind_of(record.pod) for pods in alike.values()):
            pod = record.pod
            yield Note(
                f"{pod.key} was rejected with {pod.rejection} at {past.moment(record.time)}, and is"
                " gone. 'fit' with its name says why."
            )
    by_cause: defaultdict[tuple[str, _Cause], list[Pod]] = defaultdict(list)
    for rank, pods in enumerate(sorted(alike.values(), key=len, reverse=True)):
        remedy, evidence = _cause(node, pods[0], replay=rank < _MAX_REPLAYS)
        latest = max(pods, key=lambda pod: pod.created_at)
        cause = _Cause(remedy, (*_then(node, latest), *evidence))
        by_cause[pods[0].rejection, cause] += pods
    for (reason, cause), pods in sorted(by_cause.items()):
        pods.sort(key=lambda pod: pod.key)
        yield Finding(
            severity="warning",
            summary=f"The kubelet rejected {count(len(pods), 'pod')} with {reason}.",
            evidence=[
                *cause.evidence,
                *(f"{p.key}: {p.rejection_message or reason}" for p in pods),
            ],
            effect="Rejected pods stay Failed, and their controllers may send more to this node.",
            remedy=cause.remedy,
            pods=[pod.key for pod in pods],
        )


def _cause(node: Inspection, pod: Pod, *, replay: bool) -> _Cause:
    if cause := _init_device(pod):
        return cause
    for pattern, remedy in _BY_MESSAGE.items():
        if re.search(pattern, f"{pod.rejection} {pod.rejection_message}"):
            return _Cause(remedy)
    if pod.rejection.startswith("OutOf"):
        return _out_of(node, pod.rejection.removeprefix("OutOf"))
    with suppress(MissingInputError, SearchLimitError):
        if replay and pod.spec.resource_names:
            return _replayed(node, pod)
        if "[memorymanager]" in pod.rejection_message and (groups := _memory_groups(node)):
            remedy = "If the pod needs other zones than theirs, these pods have to go first."
            return _Cause(f"{_GROUP_RULE} {remedy}", groups)
    return _Cause("The message names no cause. 'fit' with the pod's manifest says what is short.")


def _out_of(node: Inspection, resource: str) -> _Cause:
    resizes = tuple(
        f"now: container {status.name} of {each.key} has {format_requests({resource: has})},"
        f" and asks for {format_requests({resource: wanted})}"
        for each in node.decision.surely_live
        if each.pod
        for container in each.pod.spec.containers
        for status in each.pod.statuses
        if status.name == container.name
        and (wanted := container.requests.get(resource, Decimal(0)))
        != (has := status.allocated.get(resource, wanted))
    )
    if resizes:
        return _Cause(
            "While a resize is pending, the scheduler and the kubelet can count different amounts"
            " for that pod. Let it finish or take it back, and then try the rejected pod again.",
            resizes,
        )
    return _Cause("Look for pods that bypass the scheduler: static ones, or ones with nodeName.")


def _then(node: Inspection, pod: Pod) -> list[str]:
    then = past.of(pod, node)
    lines = [then.summary(), *(f"then: {line}" for line in then.lines())]
    if pod.rejection == "TopologyAffinityError":
        lines += scheduler.blind_spots(pod)
    return lines


def _init_device(pod: Pod) -> _Cause | None:
    """A restarting kubelet passes over containers that run, and an init container has ended."""
    if not re.search(_PLUGIN_IS_LATE, pod.rejection_message):
        return None
    for container in pod.spec.containers:
        for resource in filter(is_extended, container.requests):
            if container.role == "init" and resource in pod.rejection_message:
                return _Cause(_INIT_DEVICE.format(container=container.name, resource=resource))
    return None


def _replayed(node: Inspection, pod: Pod) -> _Cause:
    """The cause, by a replay. If the policy is not known, each policy and scope is tried."""
    known = node.kubelet_config
    guesses = [KubeletConfig()]
    if not known.knows_policy:
        guesses = [KubeletConfig(policy, scope) for policy, scope in product(Policy, Scope)]
    for guess in guesses:
        question = replace(Question.about(node, pod), config=(config := known.over(guess)))
        answer = fit(question)
        if answer.blind:
            raise MissingInputError(answer.depends_on[-1])
        if answer.verdict.reason == pod.rejection:
            assumed = f", if the policy is {config.policy} with {config.scope} scope"
            when = "now" if known.knows_policy else f"now{assumed}"
            evidence = tuple(f"{when}: {line}" for line in answer.obstacles())
            return _Cause(_remedy(node, question, answer), evidence)
    if _DEVICES_LACK in pod.rejection_message and answer.verdict.admitted:
        return _Cause(_LEAKED_DEVICE)
    return _Cause("'fit' does not get that reason on the node as it is now. Try the pod again.")


def _fits_without_hidden(node: Inspection, question: Question) -> bool:
    listed, state = node.need_reply().by_key, question.state
    for each in question.state.active_pods:
        if each.hidden:
            held = listed[each.key].container_total if each.key in listed else NOTHING
            state = state.without([each.key]).with_pod(each._replace(held=held))
    return admit(state, question.spec, question.config, Budget()).worst.admitted


def _remedy(node: Inspection, question: Question, answer: Answer) -> str:
    if _fits_without_hidden(node, question):
        return (
            "It fits by the kubelet's List, and not once hidden holdings count. Point the "
            "exporter at the shim, and use the NUMA-aware scheduler."
        )
    sentences = [_GROUP_RULE] if any(zone.group for zone in answer.zones) else []
    for change in add_changes(answer, question).changes[:1]:
        sentences.append(f"It would fit if you {change.text}.")
    return " ".join([*sentences, "'fit POD' has the details."])


def _memory_groups(node: Inspection) -> tuple[str, ...]:
    state, lines = node.kubelet_state, []
    for group in sorted(set(state.memory_groups.values()), key=zones_of):
        holders = state.pods_in_group(group)
        has = "has a block" if len(holders) == 1 else "have blocks"
        alone = " alone" if group.bit_count() == 1 else ""
        lines.append(
            f"now: {first_few(holders, 3)} {has} in {format_zones(zones_of(group))}{alone}"
        )
    return tuple(lines)

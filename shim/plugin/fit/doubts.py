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
    FULL_PCPUS_ONLY,
    MAX_ZONES,
    POD_LEVEL_GATE,
    PREFER_CLOSEST,
    Policy,
)
from shim.model.unjudged import Topic
from shim.plugin.fit import unknown_settings
from shim.plugin.fit.question import Question
from shim.snapshots.snapshot import CPU_LAYOUT, DISTANCES, PODS, checkpoint_name

_STEPS_FOR_EACH_SETTING = 20_000


def unread_inputs(question: Question) -> list[str]:
    """The unread inputs that could show holdings in this pod's way."""
    spec = question.spec
    files = [CPU, MEMORY] if spec.guaranteed else []
    if spec.extended_resources:
        files.append(DEVICES)
    needed = [*map(checkpoint_name, files), PODS] if files else []
    return [name for name in needed if name in question.gaps.unread]


class Doubt(NamedTuple):
    topic: Topic
    text: str  # Completes "It depends on ...".
    may_reject: bool = True  # If False, the doubt could change only where the pod goes.


def find(question: Question, verdicts: Verdicts) -> Iterator[Doubt]:
    yield from (Doubt(Topic.NODE_STATE, text) for text in _of_the_state(question, verdicts))
    yield from (Doubt(Topic.KUBELET_SETTINGS, text) for text in _of_the_settings(question))
    yield from _unknown_settings(question, verdicts)


def _of_the_state(question: Question, verdicts: Verdicts) -> Iterator[str]:
    if not verdicts.complete:
        yield "more of the kubelet's choices than were tried"
    if outdated := question.gaps.pods_outdated:
        yield f"which pods have come and gone: {outdated}"
    if any(each.admitted for each in verdicts.possible):
        yield from _unknown_totals(question)
    for name in sorted(question.spec.extended_resources):
        has_none = (question.state.totals or {}).get(name) == 0
        if has_none and verdicts.worst.reason == f"OutOf{name}":
            yield f"whether a DeviceClass backs {name}, in which case the kubelet skips it"


def _of_the_settings(question: Question) -> Iterator[str]:
    if other := question.gaps.other_settings:
        yield f"{' and '.join(other)} of the given file, since the node is judged as it runs now"
    for setting in question.demand.unmodelled(question.state, question.config):
        yield f"{setting}, which is on and not modelled"
    if question.takes_from_zones:
        yield from _settings_without_input(question)
    may_be_pooled = question.spec.pod_requests and question.spec.guaranteed
    if may_be_pooled and "gates" not in question.config.sources:
        yield f"the gate {POD_LEVEL_GATE}, under which pod-level resources are pinned too"
    if question.class_is_up_to_release and not question.state.release:
        yield "the cluster's release: only from 1.34 to 1.36 do its empty resources unpin it"


def _unknown_settings(question: Question, verdicts: Verdicts) -> Iterator[Doubt]:
    """The unknown settings under which the answer would be another."""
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
        text = unknown_settings.describe(may_reject, question)
        yield Doubt(Topic.KUBELET_SETTINGS, text, any(may_reject.values()))


def _as_answer(verdict: Verdict) -> object:
    """A no is a no, whatever its reason."""
    return verdict.admitted and verdict.result


def _settings_without_input(question: Question) -> Iterator[str]:
    config, state, gaps = question.config, question.state, question.gaps
    if question.has_exclusive_cpus and not state.cpu_layout:
        why = gaps.why_missing(CPU_LAYOUT)
        if config.full_pcpus_only:
            yield f"{FULL_PCPUS_ONLY}, which is not checked: {why}"
        if ALIGN_BY_SOCKET in config.cpu_options:
            yield f"{ALIGN_BY_SOCKET}, which is not checked: {why}"
    may_span_zones = config.policy in (Policy.RESTRICTED, Policy.BEST_EFFORT)
    if PREFER_CLOSEST in config.topology_options and may_span_zones and not state.distances:
        yield f"{PREFER_CLOSEST}, which is not checked: {gaps.why_missing(DISTANCES)}"
    zones = state.all_zones.bit_count()
    if config.knows_options and config.policy is not Policy.NONE and zones > config.max_zones:
        yield (
            f"the kubelet's real settings: with {MAX_ZONES} at {config.max_zones}, it would not"
            f" start on these {zones} zones"
        )


def _unknown_totals(question: Question) -> Iterator[str]:
    if not question.state.totals:
        yield f"the node's totals, which are not checked: {question.gaps.why_no_totals}"
    elif not totals.are_known(question.state):
        yield "the requests of some pods, which are not known"

"""How many replicas a node has room for, and if none, how near it comes."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from shim.admission import totals
from shim.admission.admit import admit
from shim.admission.hints import Budget, SearchLimitError
from shim.admission.state import KubeletState
from shim.admission.verdict import Verdicts
from shim.model.constraints import ClusterNode
from shim.model.kubelet_config import KubeletConfig
from shim.model.pods import PodKey
from shim.model.units import format_amount
from shim.model.unjudged import Topic, Unjudged
from shim.model.workloads import Workload
from shim.plugin.fit import caveats, unknown_settings
from shim.plugin.fit.answer import Answer
from shim.plugin.fit.question import Question
from shim.plugin.inspection import Inspection


class Miss(NamedTuple):
    distance: float  # The largest share of a request that is lacking.
    cause: str
    detail: str = ""


class Room(NamedTuple):
    answer: Answer  # The answer for the first replica.
    node: ClusterNode | None  # The node as its snapshot has it.
    replicas: int = 0  # How many fit once the workload's older pods have gone.
    beside_older: int = 0  # How many fit while the older pods are still there.
    sure: int = 0  # How many of `replicas` fit whatever was not judged.
    certain: bool = True
    not_judged: Sequence[Unjudged] = ()
    miss: Miss | None = None


class _Count(NamedTuple):
    replicas: int
    sure: int  # The other replicas depend on what the kubelet picks by chance.
    certain: bool


def room(node: Inspection, answer: Answer, workload: Workload, older: Set[PodKey]) -> Room:
    """The node's room for the workload. It keeps the conclusion, and not each zone's holders."""
    question, saved = Question.about(node, workload.pod, older), node.snapshot.node
    empty = Room(replace(answer, zones=[]), saved and saved.for_scheduling, certain=answer.certain)
    if not answer.verdict.admitted:
        return empty._replace(miss=_miss(question, answer))
    limit = _limit(question, workload, least=1)  # A critical pod is admitted beyond the totals.
    if not limit:
        return empty._replace(miss=Miss(1, "too few healthy devices by the scheduler's count"))
    found = _count(question, question.state, question.config, limit)
    sure, doubts = _what_is_sure(question, answer, found)
    beside_older = found.replicas
    if older:
        now = Question.about(node, workload.pod)
        limit = 0 if workload.keeps_apart else _limit(now, workload, least=0)
        beside_older = _count(now, now.state, now.config, limit).replicas
    together = _at_a_restart(question, min(found.replicas, workload.replicas or 1))
    return empty._replace(
        answer=replace(empty.answer, caveats=[*answer.caveats, *together]),
        replicas=found.replicas,
        beside_older=beside_older,
        sure=sure,
        certain=answer.certain and found.certain and not doubts,
        not_judged=doubts,
    )


def _limit(question: Question, workload: Workload, *, least: int) -> int:
    limits = [max(least, int(totals.room_for(question.state, question.spec)))]
    if not workload.constraints.node_name:  # Else no scheduler is asked.
        limits += totals.room_for_devices(question.state, question.spec).values()
    if workload.is_daemon_set or workload.keeps_apart:
        limits.append(1)
    return min(limits)


def _what_is_sure(question: Question, answer: Answer, found: _Count) -> tuple[int, list[Unjudged]]:
    """An unknown setting can matter to a later replica, and not to the first."""
    if answer.not_judged:
        return 0, answer.not_judged
    sure, doubts, settings = found.sure, [], []
    if sure < found.replicas:
        doubts.append(Unjudged(Topic.NODE_STATE, "what the kubelet picks by chance"))
    for setting, state, config in unknown_settings.possibilities(question):
        if (fewer := _count(question, state, config, found.replicas).replicas) < found.replicas:
            sure = min(sure, fewer)
            settings.append(setting)
    if settings:
        text = unknown_settings.describe(dict.fromkeys(settings), question)
        doubts.append(Unjudged(Topic.KUBELET_SETTINGS, text))
    return sure, doubts


def _count(question: Question, state: KubeletState, config: KubeletConfig, limit: int) -> _Count:
    """Counts replicas as if they came at once, before an init container gives its memory back."""
    if not question.takes_from_zones:
        return _Count(limit, limit, certain=True)
    state, sure, certain = replace(state, totals=None), 0, True
    for number in range(limit):
        try:
            verdicts = admit(state, question.spec, config, Budget())
        except SearchLimitError:
            return _Count(number, sure, certain=False)
        if not verdicts.worst.admitted:
            return _Count(number, sure, certain and _has_one_outcome(verdicts))
        sure += certain
        certain &= number + 1 == limit or _has_one_outcome(verdicts)
        state = verdicts.worst.allocations[0].taken_from(state)
    return _Count(limit, sure, certain)


def _at_a_restart(question: Question, replicas: int) -> Iterator[str]:
    """Warn if replicas take what a restart asks for again. The answer covers a lone replica."""
    has_init = any(each.role == "init" for each in question.spec.containers)
    if not question.takes_from_zones or not (question.config.full_pcpus_only or has_init):
        return
    state = replace(question.state, totals=None)
    for number in range(1, replicas + 1):
        verdict = admit(state, question.spec, question.config, Budget()).worst
        if cause := caveats.why_a_restart_rejects(question, state, verdict):
            if number > 1:
                yield f"With {number} on a node, a restart of the kubelet may reject them: {cause}."
            return
        state = verdict.allocations[0].taken_from(state)


def _has_one_outcome(verdicts: Verdicts) -> bool:
    """Devices from several zones are picked by chance, which decides what the next pod finds."""
    by_chance = any(each.by_chance for each in verdicts.worst.allocations)
    return verdicts.complete and len(verdicts.possible) == 1 and not by_chance


def _miss(question: Question, answer: Answer) -> Miss:
    reason = answer.verdict.reason
    if reason.startswith("OutOf"):
        return Miss(1 - totals.room_for(question.state, question.spec), reason)
    if not answer.zones or not all(zone.shortfalls for zone in answer.zones):
        return Miss(1, reason)
    nearest = min(answer.zones, key=lambda zone: zone.distance)
    names = " and ".join(each.resource for each in nearest.shortfalls)
    amounts = " and ".join(
        f"{format_amount(each.resource, each.short)} {each.resource}" for each in nearest.shortfalls
    )
    return Miss(nearest.distance, f"{reason} for {names}", f"zone {nearest.zone} lacks {amounts}")

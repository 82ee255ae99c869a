"""How many replicas a node has room for, and if none, how near it comes."""

from dataclasses import replace
from typing import NamedTuple

from shim.core.admission import totals
from shim.core.admission.admit import admit
from shim.core.admission.hints import Budget, SearchLimitError
from shim.core.admission.verdict import Verdicts
from shim.core.analysis.fit.answer import Answer
from shim.core.analysis.fit.question import Question
from shim.core.analysis.fit.shortfalls import ZoneReport
from shim.core.model.kubelet_config import Policy
from shim.core.model.units import format_amount


class Miss(NamedTuple):
    distance: float  # The largest share of a request that is lacking.
    cause: str
    detail: str = ""


class Room(NamedTuple):
    answer: Answer  # For the first replica.
    replicas: int
    certain: bool
    miss: Miss | None


def room(question: Question, answer: Answer, *, most: int | None = None) -> Room:
    """Only a conclusion is kept, without each zone's holders."""
    brief = replace(answer, zones=[])
    if not answer.verdict.admitted:
        return Room(brief, 0, answer.certain, _miss(question, answer))
    limit = max(1, int(totals.room_for(question.state, question.spec)))
    replicas, certain = _count(question, min(limit, most or limit))
    return Room(brief, replicas, certain and answer.certain, None)


def _count(question: Question, limit: int) -> tuple[int, bool]:
    """As if they came at once, so that no init container has given its memory back."""
    if limit == 1 or not question.takes_from_zones:
        return limit, True
    state, certain = replace(question.state, totals=None), True
    for number in range(limit):
        try:
            verdicts = admit(state, question.spec, question.config, Budget())
        except SearchLimitError:
            return number, False
        certain &= _has_one_outcome(verdicts, question.config.policy)
        if not verdicts.worst.admitted:
            return number, certain
        state = verdicts.next_state()
    return limit, certain


def _has_one_outcome(verdicts: Verdicts, policy: Policy) -> bool:
    """Devices from several zones are picked by chance, which decides what the next pod finds."""
    is_spread = any(len(each.device_zones) > 1 for each in verdicts.worst.containers)
    is_left_to_chance = is_spread and policy in (Policy.RESTRICTED, Policy.BEST_EFFORT)
    return verdicts.complete and len(verdicts.possible) == 1 and not is_left_to_chance


def _miss(question: Question, answer: Answer) -> Miss:
    reason = answer.verdict.reason
    if reason.startswith("OutOf"):
        return Miss(1 - totals.room_for(question.state, question.spec), reason)
    if not answer.zones or not all(zone.shortfalls for zone in answer.zones):
        return Miss(1, reason)
    nearest = min(answer.zones, key=_distance)
    names = " and ".join(each.resource for each in nearest.shortfalls)
    amounts = " and ".join(format_amount(each.resource, each.short) for each in nearest.shortfalls)
    return Miss(_distance(nearest), f"{reason} for {names}", f"zone {nearest.zone} lacks {amounts}")


def _distance(zone: ZoneReport) -> float:
    return max(each.short / each.wanted for each in zone.shortfalls)

"""The answer of `fit`: a verdict, why, what would change it, and what it rests on."""

from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace

from shim.admission.admit import admit
from shim.admission.hints import Budget, SearchLimitError
from shim.admission.provider import UNEXPECTED
from shim.admission.verdict import Placement, Verdict, worst_of
from shim.base.errors import MissingInputError, UsageError
from shim.base.settings import SCHEDULER_NAME
from shim.corrections.outcome import Outcome
from shim.model.holdings import Holdings
from shim.model.kubelet_config import KubeletConfig
from shim.model.pods import Pod, PodKey
from shim.model.unjudged import Topic, Unjudged
from shim.plugin import grants
from shim.plugin.fit import caveats, changes, doubts, past, removals, scheduler, shortfalls
from shim.plugin.fit.past import Past
from shim.plugin.fit.question import Question
from shim.plugin.fit.scheduler import SchedulersView
from shim.plugin.fit.shortfalls import ZoneReport
from shim.plugin.fit.trials import Change, Trials
from shim.plugin.grants import Grant
from shim.plugin.inspection import Inspection
from shim.snapshots.snapshot import PUBLISHED

LACKS = "no "  # With a resource, the reason for a pod that cannot go to the node at all.
_STEPS_FOR_CHANGES = _STEPS_FOR_REMOVALS = 30_000
_STEPS_WHEN_EMPTY = 5_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    pod: Pod
    config: KubeletConfig
    outcomes: list[Verdict]
    branched_on: list[str]  # What decides between the outcomes.
    doubts: list[str]  # What could lead to yet another outcome.
    not_judged: list[Unjudged] = field(default_factory=list)  # What could turn a yes into a no.
    blind: bool  # An input that could show holdings in the pod's way was not read.
    grants: dict[str, Grant]  # By container.
    zones: list[ZoneReport]
    caveats: list[str]
    changes: list[Change] = field(default_factory=list)
    past: Past | None = None  # Set if the pod was rejected.
    scheduler: SchedulersView | None = None  # Needs published figures, and a pod not yet here.
    running: bool = False  # If the pod runs, the one outcome is what it has.

    @property
    def depends_on(self) -> list[str]:
        return self.branched_on + self.doubts

    @property
    def certain(self) -> bool:
        return len(self.outcomes) == 1 and not self.depends_on and not self.not_judged

    @property
    def verdict(self) -> Verdict:
        return worst_of(self.outcomes)

    def obstacles(self) -> Iterator[str]:
        for zone in self.zones:
            yield from (f"zone {zone.zone}: {line}" for line in zone.describe())


def ask(
    node: Inspection, pod: Pod, *, with_changes: bool, without: Set[PodKey] = frozenset()
) -> Answer:
    node.need_reply()
    holder = next((each for each in node.decision.holders if each.key == pod.key), None)
    if pod.admitted and holder and holder.pod and holder.pod.uid == pod.uid:
        return _as_it_runs(node, pod, holder)
    if pod.phase == "Running":
        raise UsageError(f"{pod.key} is Running, but this node's kubelet does not list it")
    config, snapshot = node.kubelet_config, node.snapshot
    if not config.knows_policy:
        why = f"{PUBLISHED} names none" if snapshot.published else snapshot.why_missing(PUBLISHED)
        raise UsageError(
            f"the topology manager's policy is not known: {why}; pass --topology-policy with the"
            " kubelet's topologyManagerPolicy, or --kubelet-config"
        )
    question = Question.about(node, pod, without)
    try:
        answer = fit(question)
    except SearchLimitError as error:
        raise UsageError(f"cannot tell: {error}; ask about a pod that needs fewer zones") from None
    if pod.rejected:
        answer = replace(answer, past=past.of(pod, node))
    if not node.has_pending(pod) and not without and pod.scheduler != SCHEDULER_NAME:
        with suppress(MissingInputError):
            view = scheduler.view(pod, node, answer.verdict)
            answer = replace(answer, scheduler=view)
    return add_changes(answer, question) if with_changes else answer


def _as_it_runs(node: Inspection, pod: Pod, outcome: Outcome) -> Answer:
    containers, topology = grants.held_by_containers(outcome, node), node.topology
    placements = [
        Placement(
            each.name,
            each.held._replace(memory=each.blocks).zones(topology),
            Holdings(cpus=each.held.cpus).zones(topology),
            Holdings(devices=each.held.devices).zones(topology),
        )
        for each in containers
    ]
    return Answer(
        pod=pod,
        config=node.kubelet_config,
        outcomes=[Verdict(containers=tuple(placements))],
        branched_on=[],
        doubts=[],
        blind=False,
        grants={each.name: each.grant for each in containers},
        zones=[],
        caveats=["To ask about one more like it, pass its manifest with -f.", *node.caveats()],
        running=True,
    )


def fit(question: Question) -> Answer:
    state, spec = question.state, question.spec
    verdicts = admit(state, spec, question.config, Budget())
    outcomes, failure = verdicts.possible, verdicts.worst.failure
    branched_on, open_doubts = verdicts.depends_on, list(doubts.find(question, verdicts))
    unread = doubts.unread_inputs(question)
    if question.absent_resources and verdicts.worst.admitted:
        refusal = _lacks(question.absent_resources[0])
        if state.totals:
            outcomes, branched_on, open_doubts, unread = [refusal], [], [], []
        else:  # The Node may have it without a device plugin.
            outcomes = [*outcomes, refusal]
    if "rpc error" in question.pod.rejection_message and verdicts.worst.admitted:
        again = Verdict(UNEXPECTED, message="the device plugin refused it last time")
        outcomes = [*outcomes, again]
        branched_on = [*branched_on, "whether the device plugin refuses it again"]
    if unread:
        text = f"what is in {' and '.join(unread)}, which could not be read"
        open_doubts.append(doubts.Doubt(Topic.NODE_STATE, text))
        if all(each.admitted for each in outcomes):
            outcomes = [*outcomes, _rejected_for_hidden(question.config)]
    return Answer(
        pod=question.pod,
        config=question.config,
        outcomes=outcomes,
        branched_on=branched_on,
        doubts=[each.text for each in open_doubts],
        not_judged=[
            Unjudged(each.topic, each.text)
            for each in open_doubts
            if each.may_reject and worst_of(outcomes).admitted
        ],
        blind=bool(unread),
        grants={
            each.name: grants.of(each, question.demand, state.allocatable)
            for each in spec.containers
        },
        zones=shortfalls.by_zone(state, failure) if failure else [],
        caveats=list(caveats.find(question, verdicts)),
    )


def add_changes(answer: Answer, question: Question) -> Answer:
    if answer.verdict.admitted or answer.blind or question.absent_resources:
        return answer
    to_the_pod = Trials(question, steps=_STEPS_FOR_CHANGES)
    to_the_node = Trials(question, steps=_STEPS_FOR_REMOVALS)
    found = [*changes.find(to_the_pod), *removals.find(to_the_node, answer.zones)]
    remarks = list(_even_when_empty(question))
    if to_the_pod.cut_short or to_the_node.cut_short:
        remarks.append("The search for changes was cut short, so there may be a smaller one.")
    elif not found:
        remarks.append("No cut of its requests and no removal of evictable pods was found to help.")
    return replace(answer, changes=found, caveats=[*remarks, *answer.caveats])


def _even_when_empty(question: Question) -> Iterator[str]:
    empty = replace(question, state=question.state.emptied())
    with suppress(SearchLimitError):
        verdicts = admit(empty.state, question.spec, question.config, Budget(_STEPS_WHEN_EMPTY))
        if verdicts.complete and not any(each.admitted for each in verdicts.possible):
            yield "It would not be admitted even with no other pod here, so waiting cannot help."
            for policy in question.config.policy.laxer:
                under = replace(empty, config=replace(question.config, policy=policy))
                if Trials(under, steps=_STEPS_WHEN_EMPTY).fits(question.spec):
                    yield f"Under the topology policy {policy}, the empty node would admit it."
                    return


def _lacks(resource: str) -> Verdict:
    """A kubelet ignores a resource that its node lacks, but that is no place for the pod."""
    message = "no scheduler would send the pod here, unless a DeviceClass backs that resource"
    return Verdict(f"{LACKS}{resource}", message=message)


def _rejected_for_hidden(config: KubeletConfig) -> Verdict:
    message = "it fits by the kubelet's List, which may hide what other pods hold"
    return Verdict(
        "TopologyAffinityError" if config.policy.is_strict else UNEXPECTED, message=message
    )

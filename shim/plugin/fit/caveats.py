"""What is worth knowing beside a verdict, and does not put it in doubt."""

from collections.abc import Iterator

from shim.admission import restart
from shim.admission.hints import SearchLimitError
from shim.admission.state import KubeletState
from shim.admission.topology_manager import count_permutations
from shim.admission.verdict import Failure, Verdict, Verdicts
from shim.model.kubelet_config import STRICT_RESERVATION
from shim.model.tally import tally
from shim.model.units import format_apart
from shim.plugin.fit.question import Question
from shim.plugin.inspection import INFERRED

_PERMUTATIONS_A_MINUTE = 200_000_000  # A public report has 21 minutes for 255 ** 4 of them.


def find(question: Question, verdicts: Verdicts) -> Iterator[str]:
    pod, verdict = question.pod, verdicts.worst
    if question.config.sources.get("full_pcpus_only") == INFERRED:
        yield "full-pcpus-only is taken to be on: a pod here has an SMTAlignmentError."
    if not pod.spec.resource_names:
        yield "Its containers request nothing."
    if pod.spec.has_claims:
        yield "Its resource claims (DRA) are not judged: the scheduler allocates those."
    for name in question.dra_backed:
        yield f"Its {name} is not judged: it comes through a claim (DRA), so the kubelet skips it."
    for name in question.absent_resources if verdict.failure else ():
        yield f"This node has no {name}."
    if verdict.failure:
        yield from _larger_than_any_zone(question, verdict.failure)
    yield from _devices_without_zones(question)
    is_pinned = verdict.admitted and question.takes_from_zones
    if is_pinned and (cause := why_a_restart_rejects(question, question.state, verdict)):
        yield f"Once it runs, a restart of the kubelet may reject it: {cause}."
    if verdict.admitted and _empties_the_shared_pool(question):
        yield (
            f"It takes the last shared CPU. Under {STRICT_RESERVATION} that leaves none for other"
            " pods, and the kubelet does not start again while it runs."
        )
    permutations = sum(count_permutations(each, question.config.policy) for each in verdicts.hints)
    if permutations >= _PERMUTATIONS_A_MINUTE:
        yield (
            "Admission itself may take minutes or longer, and holds up other pods: the kubelet"
            f" tries at least {permutations:,} combinations of zones."
        )
    yield from question.gaps.caveats


def _devices_without_zones(question: Question) -> Iterator[str]:
    state = question.state
    for name in sorted(question.spec.resource_names & state.all_devices.keys()):
        if state.all_zones.bit_count() > 1 and set(state.all_devices[name]) == {0}:
            yield f"Nothing aligns its {name}: the device plugin gives those devices no zone."


def why_a_restart_rejects(question: Question, state: KubeletState, verdict: Verdict) -> str:
    """What `doctor` would say under restart-safety, once the pod runs. Empty for nothing."""
    try:
        again = restart.once_it_runs(state, question.spec, verdict.allocations[0], question.config)
    except SearchLimitError:
        return ""
    who = again.failure and again.failure.container
    return f"container {who}: {again.message}" if who else again.message


def _larger_than_any_zone(question: Question, failure: Failure) -> Iterator[str]:
    capacity = tally([question.state.allocatable], question.state.topology)
    for resource, amount in failure.requested.items():
        sizes = [n for (zone, name), n in capacity.items() if name == resource and zone is not None]
        if sizes and amount > max(sizes):
            wanted, largest = format_apart(resource, amount, max(sizes))
            yield f"No zone has {wanted} {resource} even with no pods: the largest has {largest}."


def _empties_the_shared_pool(question: Question) -> bool:
    if STRICT_RESERVATION not in question.config.cpu_options or not question.has_exclusive_cpus:
        return False
    return question.spec.peak(lambda each: each.whole_cpus) >= len(question.state.free_cpus)

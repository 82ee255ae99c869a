"""What is worth knowing beside a verdict, and does not put it in doubt."""

from collections.abc import Iterator

from shim.core.admission.topology_manager import count_permutations
from shim.core.admission.verdict import Failure, Verdicts
from shim.core.analysis.fit.question import Question
from shim.core.analysis.inspection import INFERRED
from shim.core.model.kubelet_config import STRICT_RESERVATION, Policy
from shim.core.model.tally import tally
from shim.core.model.units import format_amount

_PERMUTATIONS_A_MINUTE = 200_000_000  # A public report has 21 minutes for 255 ** 4 of them.


def find(question: Question, verdicts: Verdicts) -> Iterator[str]:
    pod, verdict = question.pod, verdicts.worst
    yield from _assumed_settings(question)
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
    yield from question.node.caveats()


def _assumed_settings(question: Question) -> Iterator[str]:
    config = question.config
    if question.node.configz_failure:
        yield f"The kubelet's /configz was not read: {question.node.configz_failure}."
    if (
        "scope" not in config.sources
        and not config.knows_options
        and config.policy is not Policy.NONE
    ):
        yield "The scope is taken to be the default, container; see --topology-scope."
    if config.sources.get("full_pcpus_only") == INFERRED:
        yield "full-pcpus-only is taken to be on: a pod here has an SMTAlignmentError."
    if not config.knows_options and question.has_exclusive_cpus:
        other = "other " if config.full_pcpus_only else ""
        yield f"The kubelet's {other}policy options are taken to be off; see --kubelet-config."


def _larger_than_any_zone(question: Question, failure: Failure) -> Iterator[str]:
    capacity = tally([question.state.allocatable], question.state.topology)
    for resource, amount in failure.requested.items():
        sizes = [n for (zone, name), n in capacity.items() if name == resource and zone is not None]
        if sizes and amount > max(sizes):
            wanted, largest = format_amount(resource, amount), format_amount(resource, max(sizes))
            yield f"No zone has {wanted} {resource} even with no pods: the largest has {largest}."


def _empties_the_shared_pool(question: Question) -> bool:
    if STRICT_RESERVATION not in question.config.cpu_options or not question.has_exclusive_cpus:
        return False
    return question.spec.peak(lambda each: each.whole_cpus) >= len(question.state.free_cpus)

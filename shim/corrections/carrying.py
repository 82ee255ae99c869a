"""Lists what the scheduler's pods do not hold under a pod that it counts: the carrier.

A pod that the scheduler does not count would keep the fingerprints apart for as long as it is
listed, and the scheduler closes such a node. So its name goes, and its holdings are carried. The
zones' figures stay the same, and the holders' socket goes on naming the pod. What the kubelet
gives to no pod, such as an unhealthy device, is carried in the same way.
"""

from collections import defaultdict
from collections.abc import Iterable

from shim.api import v1_pb2 as v1
from shim.base.modes import InformerMode
from shim.corrections.outcome import Action, Outcome, Status
from shim.corrections.scheduler import is_counted, is_exclusive_to_scheduler
from shim.model import holdings
from shim.model.holdings import Holdings, Zones
from shim.model.node import ALL_PODS, EXCLUSIVE_PODS
from shim.model.pods import Pod
from shim.model.reply import Entry
from shim.model.state import NodeState
from shim.model.topology import Topology
from shim.model.units import first_few


def carry_uncounted(outcomes: list[Outcome], state: NodeState, mode: InformerMode) -> list[Outcome]:
    uncounted = uncounted_holders(outcomes, state, mode)
    if not uncounted or not _admissions_are_over(outcomes, state):
        return outcomes
    candidates = exclusive_carriers(outcomes, mode)
    if not candidates and state.fingerprint_method != EXCLUSIVE_PODS:
        uncounted = [each for each in uncounted if not _is_pooled(each, mode)]
        candidates = _counted(outcomes, mode) if uncounted else []
    if not candidates:
        return outcomes
    carrier = min(candidates, key=_preference)
    keys = sorted(each.key for each in uncounted)
    held = holdings.combine(each.held for each in uncounted)
    reason = f"it also lists the holdings of {first_few(keys, 3)}"
    return _replacing(
        outcomes,
        [_carrying(carrier, held, state.topology, reason)]
        + [_carried(each, carrier, mode) for each in uncounted],
    )


def carry_unavailable(
    outcomes: list[Outcome], state: NodeState, mode: InformerMode, unavailable: Holdings
) -> list[Outcome]:
    """Carry what no pod can have. That may last for good, so no pod may join the fingerprint."""
    if not unavailable:
        return outcomes
    candidates = sorted(_served(outcomes), key=_preference)
    carrier = next((o for o in candidates if o.served and o.served.is_in_a_zone), None)
    if not carrier and state.fingerprint_method == ALL_PODS:
        carrier = next(iter(candidates), None)
    if not carrier:
        return outcomes
    reason = "it also lists what the kubelet withholds from every pod"
    return _replacing(outcomes, [_carrying(carrier, unavailable, state.topology, reason)])


def uncounted_holders(
    outcomes: list[Outcome], state: NodeState, mode: InformerMode
) -> list[Outcome]:
    def is_uncounted(outcome: Outcome) -> bool:
        if _is_pooled(outcome, mode):
            return state.fingerprint_method != ALL_PODS
        if outcome.pod:
            return outcome.pod.phase != "Unknown" and not is_counted(outcome.pod, mode)
        lookup = state.lookups.get(outcome.key)  # The watch may only be late.
        return lookup is not None and lookup.found is None

    # An entry with nothing but unknown fields stays, since those cannot be carried.
    return [each for each in _served(outcomes) if is_uncounted(each) and each.held]


def exclusive_carriers(outcomes: list[Outcome], mode: InformerMode) -> list[Outcome]:
    """The pods that exporter and scheduler count under either method, whatever the pods list."""
    return [o for o in _counted(outcomes, mode) if o.pod and is_exclusive_to_scheduler(o.pod)]


def _is_pooled(outcome: Outcome, mode: InformerMode) -> bool:
    """Whether the pod is counted, and holds as a whole what the scheduler looks for in containers.

    Under the exclusive method, only an exporter would have it in its fingerprint.
    """
    pod = outcome.pod
    if not pod or not pod.spec.pod_requests or not is_counted(pod, mode):
        return False
    return not is_exclusive_to_scheduler(pod)


def _served(outcomes: list[Outcome]) -> list[Outcome]:
    return [o for o in outcomes if o.served and o.status is not Status.LISTED_TWICE]


def _counted(outcomes: list[Outcome], mode: InformerMode) -> list[Outcome]:
    return [o for o in _served(outcomes) if o.pod and is_counted(o.pod, mode)]


def _admissions_are_over(outcomes: list[Outcome], state: NodeState) -> bool:
    """Until admissions end the figures may lack a pod, so the mismatch must hold the scheduler."""
    watched = state.pods or {}

    def is_settled(pod: Pod) -> bool:
        if not pod.pending_for_zones:
            return True
        return pod.admitted and watched.get(pod.key) == pod  # A GET does not tell its age.

    pods = [*watched.values(), *(each.pod for each in outcomes if each.pod)]
    return not state.just_bound and all(map(is_settled, pods))


def _preference(outcome: Outcome) -> tuple[object, ...]:
    """Sorts the carrier likeliest to stay first: NFD loses a scan if a listed pod has gone."""
    pod = outcome.pod
    return not pod or pod.phase != "Running", not pod or pod.deleting, outcome.key


def _replacing(outcomes: list[Outcome], changed: Iterable[Outcome]) -> list[Outcome]:
    by_key = {each.key: each for each in changed}
    return [by_key.get(each.key, each) for each in outcomes]


def _carried(outcome: Outcome, carrier: Outcome, mode: InformerMode) -> Outcome:
    served, why = None, "the scheduler does not count it"
    if _is_pooled(outcome, mode):
        served, why = outcome.entry.emptied, "the scheduler does not take it for exclusive"
    reason = f"{why}, so exporters find its holdings under {carrier.key}"
    return outcome.changed(served, Action.CARRIED, reason)._replace(carrier=carrier.key)


def _carrying(carrier: Outcome, held: Holdings, topology: Topology, reason: str) -> Outcome:
    """A scheduler with preemption keeps the carrier's own placement only if the additions have the
    name of a pinned container, come before it, and have one zone each."""
    assert carrier.served
    own = carrier.served.containers
    name, _ = max(own, key=lambda each: (bool(each[1].cpus), bool(each[1])), default=("", None))
    parts = _by_zone(holdings.cpus_as_devices(held, topology))
    more = v1.PodResources(containers=[holdings.as_container(name, part) for part in parts])
    served = Entry(more.SerializeToString() + carrier.served.raw, carrier.key)
    return carrier.changed(served, Action.CARRY, reason)


def _by_zone(held: Holdings) -> list[Holdings]:
    parts: defaultdict[Zones, list[Holdings]] = defaultdict(list)
    parts[()].append(Holdings(cpus=held.cpus, claims=held.claims))
    for device in held.devices:
        parts[device.zones].append(Holdings(devices=(device,)))
    for block in held.memory:
        parts[block.zones].append(Holdings(memory=(block,)))
    return list(filter(None, (holdings.combine(parts[zones]) for zones in sorted(parts))))

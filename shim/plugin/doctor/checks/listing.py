"""The two faults of the kubelet's List that the shim corrects."""

from collections import Counter
from collections.abc import Iterator

from shim.corrections import balances
from shim.corrections.outcome import Outcome, Status
from shim.model.holdings import Holdings
from shim.model.reply import Reply
from shim.model.tally import describe, tally
from shim.model.topology import Topology
from shim.model.units import count
from shim.plugin.doctor.checks.finding import Finding, Note
from shim.plugin.inspection import Inspection

_CORRECTED = "The shim's socket has this right, so see that the exporter reads that one."


def terminated_pods(node: Inspection) -> Iterator[Finding | Note]:
    node.need_reply()
    pods, served = node.need_pods(), node.snapshot.served
    if dead := node.decision.listed_as(Status.TERMINATED, Status.UNCONFIRMED):
        keys = sorted(outcome.entry.key for outcome in dead)
        held = tally((outcome.entry.holdings for outcome in dead), node.topology)
        if not +held:
            yield Note(f"The kubelet lists {count(len(dead), 'terminated pod')}, holding nothing.")
            return
        corrected = served is not None and not any(
            key in served.by_key and served.by_key[key].holds_resources for key in keys
        )
        remedy = "Point the exporter at the shim's socket, or upgrade the kubelet to 1.34."
        yield Finding(
            severity="warning",
            summary=f"The kubelet lists {count(len(dead), 'terminated pod')}.",
            evidence=[*describe(held), *(f"{key}: {pods[key].phase}" for key in keys)],
            effect="An exporter on the kubelet's socket counts what they held as used, so the "
            "scheduler avoids zones that have room.",
            remedy=_CORRECTED if corrected else remedy,
            pods=keys,
            amounts=held,
            corrected=corrected,
        )


def hidden_resources(node: Inspection) -> Iterator[Finding]:
    node.need_pods()
    hiding = [outcome for outcome in node.decision.outcomes if outcome.added or outcome.pooled]
    hiding.sort(key=lambda outcome: outcome.key)
    if hiding:
        served = node.snapshot.served
        corrected = served is not None and all(_shows(served, outcome) for outcome in hiding)
        remedy = "Point the exporter at a shim that reads the checkpoints."
        if corrected:
            remedy = _CORRECTED
        if any(map(_has_oversized_init, hiding)):
            remedy += (
                " To get the resources back, let init containers ask for no more than the app."
            )
        pods = count(len(hiding), "pod")
        yield Finding(
            severity="warning",
            summary=f"The kubelet's list of containers leaves out some of what {pods} "
            f"{'holds' if len(hiding) == 1 else 'hold'}.",
            evidence=[line for each in hiding for line in _hidden_parts(each, node.topology)],
            effect="An exporter on the kubelet's socket counts it as free, so pods are sent to "
            "zones that reject them.",
            remedy=remedy,
            pods=[outcome.entry.key for outcome in hiding],
            amounts=balances.added(node.decision, node.topology),
            corrected=corrected,
        )


def _hidden_parts(outcome: Outcome, topology: Topology) -> Iterator[str]:
    parts = [(f"container {name}", held) for name, held in outcome.added]
    for holder, held in (*parts, ("as a whole", outcome.pooled)):
        for line in describe(tally([held], topology)):
            yield f"{outcome.key}, {holder}, {line}"


def _shows(served: Reply, outcome: Outcome) -> bool:
    entry = served.by_key.get(outcome.entry.key)
    return bool(
        entry
        and outcome.served
        and not _amounts(outcome.served.container_total) - _amounts(entry.container_total)
    )


def _amounts(held: Holdings) -> Counter[str]:
    amounts = Counter(resource for resource, _ in {device.key for device in held.devices})
    amounts["cpu"] = len(set(held.cpus))
    for block in held.memory:
        amounts[block.resource] += block.size
    return amounts


def _has_oversized_init(outcome: Outcome) -> bool:
    """Only CPUs and devices stay with an init container, and a sidecar is using its own."""
    pod = outcome.pod
    if not pod or not outcome.added:
        return False
    lasting = {each.name for each in pod.spec.containers if each.role != "init"}
    lasting |= {each.name for each in pod.statuses if each.running and pod.phase == "Running"}
    apps = _amounts(outcome.entry.container_total)
    requests = {each.name: each.requests for each in pod.spec.containers}
    return any(
        requests.get(name, {}).get(resource, amount) > apps[resource]
        for name, held in outcome.added
        if name not in lasting
        for resource, amount in (+_amounts(held._replace(memory=()))).items()
    )

"""The far end: what an exporter has published, and whether a scheduler would take it."""

from collections.abc import Iterator

from shim.base.errors import MissingInputError
from shim.base.modes import InformerMode, Mode
from shim.corrections import fingerprint
from shim.corrections.decision import Options, decide
from shim.model.kubelet_config import Policy
from shim.model.node import PublishedTopology
from shim.model.pods import PodKey
from shim.model.units import first_few
from shim.plugin import figures
from shim.plugin.doctor.checks.finding import Finding, Note
from shim.plugin.inspection import Inspection
from shim.snapshots.snapshot import PODS, PUBLISHED


def published_topology(node: Inspection) -> Iterator[Finding | Note]:
    if (published := node.snapshot.published) is None:
        raise node.lacks(PUBLISHED)
    node.need_pods()
    yield from _policy(node, published)
    yield _figures(node, published)
    yield from _unlisted_resources(node, published)
    yield _fingerprint(node, published)


def _policy(node: Inspection, published: PublishedTopology) -> Iterator[Finding | Note]:
    own, policy = node.snapshot.kubelet_config, published.topology_policy
    if own and "policy" in own.sources and policy not in ("", own.policy):
        yield Finding(
            severity="warning",
            summary=f"The published policy is {policy}, and the kubelet's is {own.policy}.",
            evidence=["the exporter has stopped, or read the policy before it changed"],
            effect="The scheduler judges this node by another policy than its kubelet does.",
            remedy="Restart the exporter, and see where it takes the policy from.",
        )
    elif policy == Policy.RESTRICTED:
        yield Finding(
            severity="warning",
            summary=f"The scheduler's plugin filters no node whose policy is {policy}.",
            evidence=[f"it filters only under {Policy.SINGLE_NUMA_NODE}"],
            effect="It sends pods here whatever the zones have, and the kubelet rejects them.",
            remedy=f"If no pod here needs more than one zone, use {Policy.SINGLE_NUMA_NODE}, and"
            " drain the node first. Else ask 'fit' before you send a pod.",
        )
    elif policy != Policy.SINGLE_NUMA_NODE:
        yield Note(
            f"The published policy is {policy or 'empty'}, so the scheduler's plugin does not"
            " filter this node."
        )


def _figures(node: Inspection, published: PublishedTopology) -> Finding | Note:
    if not published.available:
        raise MissingInputError(f"{PUBLISHED} has no zone with resources")
    found = figures.compare(node, published)
    if not found:
        return Note("The published figures are the true ones.")
    return Finding(
        severity="warning",
        summary=found.summary,
        evidence=found.lines,
        effect="The scheduler avoids zones that have room, or sends pods to zones that have none.",
        remedy=found.remedy,
        pods=found.pods,
    )


def _unlisted_resources(node: Inspection, published: PublishedTopology) -> Iterator[Finding]:
    absent = sorted(figures.unaligned(node) - {resource for _, resource in published.available})
    if absent and published.topology_policy == "single-numa-node":
        yield Finding(
            severity="critical",
            summary=f"No published zone has {' or '.join(absent)}.",
            evidence=[f"the kubelet's {resource} manager is off" for resource in absent],
            effect="The scheduler refuses this node for every pod that requests any.",
            remedy="Point the exporter at the shim's socket. If it is there, restart the exporter: "
            "it reads allocatable only at its start.",
        )


def _fingerprint(node: Inspection, published: PublishedTopology) -> Finding | Note:
    pods, method = node.need_pods(), published.fingerprint_method
    if not published.fingerprint:
        return Note("No fingerprint is published, which a scheduler with its cache on needs.")
    if not published.fingerprint.startswith(fingerprint.PREFIX):
        raise MissingInputError(
            f"the published fingerprint is not of the form {fingerprint.PREFIX}"
        )
    if any(not pod.spec.complete for pod in pods.values()):
        raise MissingInputError(f"{PODS} lacks some pods' containers; take a new snapshot")
    counted = {mode: fingerprint.schedulers_pods(pods, mode, method) for mode in InformerMode}
    matching = [m.title() for m in counted if fingerprint.of(counted[m]) == published.fingerprint]
    verdict = f"The published fingerprint satisfies informerMode {' and '.join(matching)}"
    wanted = node.options.match_scheduler or InformerMode.DEDICATED  # The scheduler's default.
    if wanted.title() in matching:
        return Note(f"{verdict}.")

    seen = _exporters_pods(node, published, [*counted.values()])
    odd = sorted(set(counted[wanted]).symmetric_difference(seen or ())) if seen is not None else []
    evidence = [
        f"{key} ({pods[key].phase if key in pods else 'not in the API server'}) is counted by the "
        f"{'exporter' if key in (seen or ()) else 'scheduler'} alone"
        for key in odd
    ]
    remedy = (
        "Point the exporter at the shim's socket, and see that --match-scheduler is the "
        "scheduler's informerMode. A pod that was just bound settles within seconds."
    )
    if stuck := fingerprint.unmatched(decide(node.state, Options(match_scheduler=wanted))):
        evidence.append(f"no reply of the shim can match now, because of {first_few(stuck, 3)}")
        remedy += " For the rest, see 'What no reply can mend' in docs/consumers.md."
    return Finding(
        severity="warning",
        summary=f"{verdict}, but not {wanted.title()}."
        if matching
        else "The published fingerprint satisfies neither informerMode, Shared or Dedicated.",
        evidence=evidence or ["it is of pods that neither the kubelet nor the shim lists now"],
        effect=f"A scheduler with its cache on and informerMode {wanted.title()} keeps its old "
        "figures for this node. After any event of another scheduler's pod there, it refuses the "
        "node for all but BestEffort pods.",
        remedy=remedy if odd else figures.LOOK_AGAIN,
        pods=odd,
    )


def _exporters_pods(
    node: Inspection, published: PublishedTopology, guesses: list[list[PodKey]]
) -> list[PodKey] | None:
    """A hash cannot be undone, so try each reply that the exporter may have read."""
    options = [Options(terminated=mode) for mode in Mode]
    options += [Options(match_scheduler=mode) for mode in InformerMode]
    replies = [reply.entries for reply in (node.snapshot.served, node.snapshot.reply) if reply]
    replies += [decide(node.state, each).for_exporters.entries for each in options]
    lists = [fingerprint.exporters_pods(each, published.fingerprint_method) for each in replies]
    return next((k for k in lists + guesses if fingerprint.of(k) == published.fingerprint), None)

"""The far end: what an exporter has published, and whether a scheduler would take it."""

from collections.abc import Iterator, Sequence

from shim.core.analysis import fingerprint, zones
from shim.core.analysis.checks.finding import Finding, Note
from shim.core.analysis.inspection import Inspection
from shim.core.corrections.decision import Options, decide
from shim.core.corrections.scheduler import InformerMode
from shim.core.corrections.terminated import Mode
from shim.core.model.node import PublishedTopology
from shim.core.model.pods import PodKey
from shim.core.model.reply import Entry
from shim.core.model.snapshot import PODS, PUBLISHED
from shim.core.model.units import format_amount
from shim.errors import MissingInputError

_LOOK_AGAIN = (
    "Look again after the exporter's interval. If this stays, see the exporter's log, and whether "
    "it still runs."
)


def published_topology(node: Inspection) -> Iterator[Finding | Note]:
    if (published := node.snapshot.published) is None:
        raise node.lacks(PUBLISHED)
    node.need_pods()
    yield _figures(node, published)
    yield _fingerprint(node, published)
    node.need_agreement()
    node.need_checkpoints()


def _figures(node: Inspection, published: PublishedTopology) -> Finding | Note:
    topology = node.need_topology()
    capacity = zones.tally([node.need_allocatable()], topology)
    if not published.available:
        raise MissingInputError(f"{PUBLISHED} has no zone with resources")

    def differences(entries: Sequence[Entry]) -> list[str]:
        free = capacity - zones.subtracted_by_exporter(entries, topology)
        return [
            f"zone {zone}: {format_amount(resource, amount)} {resource} published as free, where "
            f"it is {format_amount(resource, free[zone, resource])}"
            for (zone, resource), amount in sorted(published.available.items())
            if amount != free[zone, resource]
        ]

    wrong = differences(node.decision.for_holders.entries)
    if not wrong or not differences(decide(node.state, Options()).for_holders.entries):
        return Note("The published figures are the true ones.")
    if differences(node.need_reply().entries):
        summary, remedy = "The published figures are old.", _LOOK_AGAIN
    else:
        summary = "The published figures are the kubelet's wrong ones."
        remedy = "The exporter is not reading a shim that corrects: point it at the shim's socket."
    return Finding(
        severity="warning",
        summary=summary,
        evidence=wrong,
        effect="The scheduler avoids zones that have room, or sends pods to zones that have none.",
        remedy=remedy,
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
        "Give the shim --match-scheduler with the scheduler's informerMode, and point the exporter "
        "at it. A pod that is starting or ending settles by itself."
    )
    return Finding(
        severity="warning",
        summary=f"{verdict}, but not {wanted.title()}."
        if matching
        else "The published fingerprint satisfies neither informerMode, Shared or Dedicated.",
        evidence=evidence or ["it is of pods that neither the kubelet nor the shim lists now"],
        effect=f"A scheduler with its cache on and informerMode {wanted.title()} keeps its old "
        "figures for this node, so pods stay Pending.",
        remedy=remedy if odd else _LOOK_AGAIN,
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

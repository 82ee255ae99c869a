"""Whether the shim is installed so that it can work. Most of this is tried as the node is read."""

from collections.abc import Iterator

from shim.base.errors import MissingInputError
from shim.plugin.doctor.checks.finding import Finding, Note
from shim.plugin.inspection import Inspection
from shim.snapshots.snapshot import Problem


def setup(node: Inspection) -> Iterator[Finding | Note]:
    snapshot = node.snapshot
    problems = list(snapshot.problems or ())
    if snapshot.reply and node.state.is_another_node:
        evidence = f"none of the kubelet's pods is on node {snapshot.name} in the API server"
        remedy = "Set --node-name to the name that 'kubectl get nodes' shows."
        problems.append(Problem("The node name seems wrong.", evidence, remedy))
    for summary, evidence, remedy in problems:
        yield Finding(
            severity="critical",
            summary=summary,
            evidence=[evidence],
            effect="Exporters get uncorrected replies, or none.",
            remedy=remedy,
        )
    if node.options.dry_run:
        yield Note("The shim is in a dry run, --terminated keep, and changes no reply.")
    if snapshot.problems is None:
        raise MissingInputError("the sockets and the API server of a live node; run doctor there")

"""Runs the checks in checks/. A new one needs a function there, and a line here."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from shim.base.errors import MissingInputError, UnreadInputError
from shim.plugin.doctor.checks import (
    alignment,
    cgroups,
    consistency,
    holders,
    listing,
    published,
    rejected_pods,
    restart,
    setup,
)
from shim.plugin.doctor.checks.finding import Finding, Note
from shim.plugin.inspection import Inspection


class Check(NamedTuple):
    find: Callable[[Inspection], Iterator[Finding | Note]]
    # Without what a check needs here, its findings stand, but it does not pass.
    needs_agreement: bool = True  # The kubelet and the API server tell of the same pods.
    needs_checkpoints: bool = False

    def run(self, node: Inspection) -> Iterator[Finding | Note]:
        yield from self.find(node)
        if self.needs_checkpoints:
            node.need_checkpoints()
        if self.needs_agreement:
            node.need_agreement()


CHECKS = {
    "terminated-pods": Check(listing.terminated_pods),
    "hidden-resources": Check(listing.hidden_resources, needs_checkpoints=True),
    "exclusive-cpus-shared": Check(cgroups.exclusive_cpus_shared),
    "pinning-lost": Check(cgroups.pinning_lost),
    "kubepods-memory-limit": Check(cgroups.kubepods_memory_limit, needs_agreement=False),
    "admission-rejections": Check(rejected_pods.admission_rejections),
    "duplicate-assignment": Check(holders.duplicate_assignment),
    "unhealthy-devices": Check(holders.unhealthy_devices),
    "unaligned-resources": Check(alignment.unaligned_resources, needs_agreement=False),
    "misaligned-pods": Check(alignment.misaligned_pods),
    "checkpoint-consistency": Check(
        consistency.checkpoint_consistency, needs_agreement=False, needs_checkpoints=True
    ),
    "restart-safety": Check(restart.restart_safety, needs_checkpoints=True),
    "published-topology": Check(published.published_topology, needs_checkpoints=True),
    "setup": Check(setup.setup, needs_agreement=False),
}


@dataclass(frozen=True, slots=True)
class Report:
    findings: list[tuple[str, Finding]]
    notes: list[tuple[str, str]]
    skipped: dict[str, str]
    passed: list[str]
    blind: list[str]  # The skipped checks whose input should have been there.

    def has_found(self, check: str) -> bool:
        return any(name == check for name, _ in self.findings)

    def fails(self, least_severity: str) -> bool:
        """Whether the gate fails. A corrected finding passes, and an unread input never does."""
        severities = {finding.severity for _, finding in self.findings if not finding.corrected}
        return bool(self.blind) or least_severity in severities or "critical" in severities


def diagnose(node: Inspection, ignore: Collection[str] = ()) -> Report:
    report = Report([], [], {}, [], [])
    for name, check in CHECKS.items():
        if name in ignore:
            continue
        before = len(report.findings)
        try:
            for result in check.run(node):
                if isinstance(result, Note):
                    report.notes.append((name, result.text))
                else:
                    report.findings.append((name, result))
        except MissingInputError as error:
            report.skipped[name] = str(error)
            if isinstance(error, UnreadInputError):
                report.blind.append(name)
        if len(report.findings) == before and name not in report.skipped:
            report.passed.append(name)
    return report

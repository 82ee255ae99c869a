"""Runs the checks in checks/. A new one needs a function there, and a line here."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from shim.base.errors import MissingInputError, UnreadInputError
from shim.core.analysis.checks import (
    alignment,
    cgroups,
    checkpoints,
    holders,
    listing,
    published,
    rejections,
    setup,
)
from shim.core.analysis.checks.finding import Finding, Note
from shim.core.analysis.inspection import Inspection

CHECKS: dict[str, Callable[[Inspection], Iterator[Finding | Note]]] = {
    "terminated-pods": listing.terminated_pods,
    "hidden-resources": listing.hidden_resources,
    "exclusive-cpus-shared": cgroups.exclusive_cpus_shared,
    "pinning-lost": cgroups.pinning_lost,
    "kubepods-memory-limit": cgroups.kubepods_memory_limit,
    "admission-rejections": rejections.admission_rejections,
    "duplicate-assignment": holders.duplicate_assignment,
    "unhealthy-devices": holders.unhealthy_devices,
    "misaligned-pods": alignment.misaligned_pods,
    "checkpoint-consistency": checkpoints.checkpoint_consistency,
    "published-topology": published.published_topology,
    "setup": setup.setup,
}


@dataclass(frozen=True, slots=True)
class Report:
    findings: list[tuple[str, Finding]]
    notes: list[tuple[str, str]]
    skipped: dict[str, str]
    passed: list[str]
    blind: list[str]  # The skipped checks whose input should have been there.


def diagnose(node: Inspection, ignore: Collection[str] = ()) -> Report:
    report = Report([], [], {}, [], [])
    for name, check in CHECKS.items():
        if name in ignore:
            continue
        before = len(report.findings)
        try:
            for result in check(node):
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

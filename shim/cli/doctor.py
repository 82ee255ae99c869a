"""`doctor`: what is wrong with the node, with evidence, effect and remedy."""

import argparse
from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Column
from rich.text import Text

from shim.cli import inputs, output
from shim.core.documents import Document
from shim.core.findings import Finding, Report, diagnose
from shim.errors import UsageError

_MAX_EVIDENCE_LINES = 10


def run(arguments: argparse.Namespace) -> int:
    _, node = inputs.read_files(arguments, check_setup=True)
    report = diagnose(node)
    if arguments.output == "json":
        output.show_json(_document(report))
    else:
        output.show(*_parts(report))
    if not report.findings and not report.passed:
        raise UsageError("nothing to examine: every check lacks its input")
    return 1 if report.findings else 0


def _document(report: Report) -> Document:
    return {
        "findings": [
            {
                "check": check,
                "severity": finding.severity,
                "summary": finding.summary,
                "evidence": finding.evidence,
                "effect": finding.effect,
                "remedy": finding.remedy,
                "pods": [*map(str, finding.pods)],
                "amounts": output.amounts(finding.amounts),
            }
            for check, finding in report.findings
        ],
        "skipped": [{"check": check, "reason": why} for check, why in report.skipped.items()],
        "passed": report.passed,
    }


def _parts(report: Report) -> Iterator[RenderableType]:
    for check, finding in report.findings:
        style = "bold red" if finding.severity == "critical" else "bold yellow"
        yield Text.assemble((f"{finding.severity.upper():9}", style), " ", (check, "bold"))
        yield _details(finding)
        yield Text()
    summary = output.table(Column(width=8), Column(), header=False)
    for check, why in report.skipped.items():
        summary.add_row(Text("SKIPPED", "bold"), output.plain(f"{check}: {why}"))
    if report.passed:
        summary.add_row(Text("PASSED", "bold green"), Text(", ".join(report.passed)))
    yield summary


def _details(finding: Finding) -> RenderableType:
    evidence = finding.evidence[:_MAX_EVIDENCE_LINES]
    if more := len(finding.evidence) - len(evidence):
        evidence.append(f"and {more} more; -o json has them all")
    table = output.table(Column(width=8, style="dim"), Column(), header=False)
    table.add_row("", output.plain(finding.summary))
    table.add_row("Evidence", output.lines(evidence))
    table.add_row("Effect", output.plain(finding.effect))
    table.add_row("Remedy", output.plain(finding.remedy))
    return table

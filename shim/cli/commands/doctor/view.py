"""`doctor`: what is wrong with the node, with evidence, effect and remedy."""

import argparse
from collections.abc import Iterable, Iterator

from rich.console import RenderableType
from rich.table import Column
from rich.text import Text

from shim.base.errors import UsageError
from shim.cli import output
from shim.cli import where as inputs
from shim.core.analysis.checks.finding import Finding
from shim.core.analysis.doctor import CHECKS, Report, diagnose
from shim.core.analysis.inspection import Inspection
from shim.formats.documents import Document

_MAX_EVIDENCE_LINES = 10


def run(arguments: argparse.Namespace) -> int:
    ignored = ignored_checks(arguments)
    if inputs.is_many(arguments):
        from shim.cli.commands.doctor import fleet_view as doctor_cluster

        return doctor_cluster.run(arguments)
    report = diagnose(inputs.read_files(arguments, check_setup=True)[1], ignored)
    if arguments.output == "json":
        output.show_json(_document(report) | {"ignored": ignored})
    else:
        output.show(*_parts(report))
    need_a_result(report)
    return int(fails(report, arguments.fail_on))


def ignored_checks(arguments: argparse.Namespace) -> list[str]:
    names = [name.strip() for names in arguments.ignore for name in names.split(",")]
    for name in names:
        if name not in CHECKS:
            raise UsageError(f"--ignore cannot be {name[:60]!r}: choose from {', '.join(CHECKS)}")
    return list(dict.fromkeys(names))


def examine(node: Inspection, arguments: argparse.Namespace) -> Report:
    report = diagnose(node, ignored_checks(arguments))
    need_a_result(report)
    return report


def need_a_result(report: Report) -> None:
    if not report.findings and not report.passed:
        raise UsageError("nothing to examine: every check lacks its input or is ignored")


def fails(report: Report, fail_on: str | None) -> bool:
    """As a gate, it lets pass what the shim corrects, and never what it could not see."""
    return bool(report.blind) or any(
        fail_on is None or (not finding.corrected and fail_on in ("warning", finding.severity))
        for _, finding in report.findings
    )


def heading(check: str, finding: Finding) -> Text:
    if finding.corrected:
        return Text.assemble(("CORRECTED", "bold green"), " ", (check, "bold"))
    style = "bold red" if finding.severity == "critical" else "bold yellow"
    return Text.assemble((f"{finding.severity.upper():9}", style), " ", (check, "bold"))


def finding_document(finding: Finding) -> Document:
    return {
        "severity": finding.severity,
        "summary": finding.summary,
        "evidence": finding.evidence,
        "effect": finding.effect,
        "remedy": finding.remedy,
        "pods": [*map(str, finding.pods)],
        "amounts": output.amounts(finding.amounts),
        "corrected": finding.corrected,
    }


def _document(report: Report) -> Document:
    return {
        "findings": [{"check": check, **finding_document(each)} for check, each in report.findings],
        "notes": [{"check": check, "text": text} for check, text in report.notes],
        "skipped": [
            {"check": check, "reason": why, "fails": check in report.blind}
            for check, why in report.skipped.items()
        ],
        "passed": report.passed,
    }


def _parts(report: Report) -> Iterator[RenderableType]:
    for check, finding in report.findings:
        yield heading(check, finding)
        yield _details(finding)
        yield Text()
    summary = output.table(Column(width=8), Column(), header=False)
    for check, text in report.notes:
        summary.add_row(Text("NOTE", "bold"), output.plain(f"{check}: {text}"))
    for check, why in report.skipped.items():
        summary.add_row(Text("SKIPPED", "bold"), output.plain(f"{check}: {why}"))
    if report.passed:
        summary.add_row(Text("PASSED", "bold green"), Text(", ".join(report.passed)))
    yield summary
    if report.blind:
        yield blind_line(report.blind)


def blind_line(checks: Iterable[str]) -> Text:
    names = ",".join(checks)
    return Text(f"Inputs that a node should have were not read. To accept that: --ignore {names}")


def _details(finding: Finding) -> RenderableType:
    table = output.table(Column(width=8, style="dim"), Column(), header=False)
    table.add_row("", output.plain(finding.summary))
    table.add_row("Evidence", output.lines(output.at_most(finding.evidence, _MAX_EVIDENCE_LINES)))
    table.add_row("Effect", output.plain(finding.effect))
    table.add_row("Remedy", output.plain(finding.remedy))
    return table

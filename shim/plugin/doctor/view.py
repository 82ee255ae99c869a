"""One node's findings."""

from collections.abc import Iterable, Iterator

from rich.console import RenderableType
from rich.text import Text

from shim.kube.documents import Document
from shim.plugin import output
from shim.plugin.doctor.checks.finding import Finding
from shim.plugin.doctor.examination import Report

_MAX_EVIDENCE_LINES = 10


def show(report: Report, ignored: list[str], form: output.Form) -> None:
    if form.is_document:
        form.dump(_document(report) | {"ignored": ignored})
    else:
        output.show(*_parts(report))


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
    summary = output.labelled(style="")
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
    table = output.labelled()
    table.add_row("", output.plain(finding.summary))
    table.add_row("Evidence", output.lines(output.at_most(finding.evidence, _MAX_EVIDENCE_LINES)))
    table.add_row("Effect", output.plain(finding.effect))
    table.add_row("Remedy", output.plain(finding.remedy))
    return table

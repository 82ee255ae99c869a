"""`doctor --all-nodes`: the findings of each check, with their nodes, and the placement."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from rich.console import RenderableType
from rich.table import Column
from rich.text import Text

from shim.base.grouping import grouped
from shim.kube.documents import Document
from shim.model.units import count, first_few
from shim.plugin import output
from shim.plugin.doctor import view
from shim.plugin.doctor.checks.finding import Finding
from shim.plugin.doctor.examination import CHECKS, Report
from shim.plugin.doctor.placement import Placement
from shim.plugin.nodes.reading import Fleet

_MAX_LINES = 10
_STEP_STYLES = {"ok": "bold green", "missing": "bold yellow", "unknown": "bold"}
_VERDICTS = {
    True: "Pods can be placed by zone:",
    False: "To place pods by zone, a step is missing:",
    None: "Whether pods can be placed by zone is not known:",
}


class _Kind(NamedTuple):
    """The key by which findings are grouped and sorted."""

    corrected: bool
    severity: str
    rank: int
    check: str


class _Skip(NamedTuple):
    check: str
    reason: str
    fails: bool


def shortened(report: Report) -> Report:
    findings = [
        (check, replace(each, evidence=each.evidence[:_MAX_LINES], pods=each.pods[:_MAX_LINES]))
        for check, each in report.findings
    ]
    return replace(report, findings=findings)


def show(fleet: Fleet[Report], placement: Placement | None, form: output.Form) -> None:
    if form.is_document:
        form.dump(_document(fleet) | {"placement": placement and _placement_document(placement)})
    else:
        output.show(*_parts(fleet), *(_placement_parts(placement) if placement else ()))


def _findings(fleet: Fleet[Report]) -> list[tuple[_Kind, list[tuple[str, Finding]]]]:
    groups = grouped(
        (_Kind(each.corrected, each.severity, list(CHECKS).index(check), check), (name, each))
        for name, report in fleet.done.items()
        for check, each in report.findings
    )
    return [(kind, groups[kind]) for kind in sorted(groups)]


def _skips(fleet: Fleet[Report]) -> dict[_Skip, list[str]]:
    return grouped(
        (_Skip(check, reason, check in report.blind), name)
        for name, report in fleet.done.items()
        for check, reason in report.skipped.items()
    )


def _notes(fleet: Fleet[Report]) -> dict[tuple[str, str], list[str]]:
    return grouped((note, name) for name, report in fleet.done.items() for note in report.notes)


def _document(fleet: Fleet[Report]) -> Document:
    findings = [
        {
            "check": kind.check,
            "severity": kind.severity,
            "corrected": kind.corrected,
            "nodes": [{"node": name, **view.finding_document(each)} for name, each in found],
        }
        for kind, found in _findings(fleet)
    ]
    return {
        "nodes": list(fleet.done),
        "findings": findings,
        "notes": [
            {"check": check, "text": text, "nodes": nodes}
            for (check, text), nodes in _notes(fleet).items()
        ],
        "skipped": [{**skip._asdict(), "nodes": nodes} for skip, nodes in _skips(fleet).items()],
        **output.unread(fleet),
    }


def _parts(fleet: Fleet[Report]) -> Iterator[RenderableType]:
    for kind, found in _findings(fleet):
        nodes = count(len({name for name, _ in found}), "node")
        yield Text.assemble(view.heading(kind.check, found[0][1]), f" on {nodes}")
        yield _details(kind.check, found)
        yield Text()
    notes = sorted(_notes(fleet).items(), key=lambda pair: -len(pair[1]))
    lines = [f"Note on {first_few(names, 3)}: {text}" for (_, text), names in notes]
    yield from map(output.plain, output.at_most(lines, _MAX_LINES))
    skips = _skips(fleet)
    for skip, names in skips.items():
        yield output.plain(f"Skipped {skip.check} on {first_few(names, 3)}: {skip.reason}")
    if blind := {skip.check for skip in skips if skip.fails}:
        yield view.blind_line(sorted(blind))
    yield from output.failure_lines(fleet)
    clean = sum(not report.findings for report in fleet.done.values())
    yield output.plain(f"{output.how_many_read(fleet)}; no findings on {clean}.")


def _details(check: str, found: list[tuple[str, Finding]]) -> RenderableType:
    table = output.labelled()
    label, lines = "Nodes", [f"{name}: {finding.summary}" for name, finding in found]
    if check == "restart-safety":
        label = "Drain"
        lines = [f"{name}, for {_pods(each)}" for name, each in found]
    remedies = list(dict.fromkeys(finding.remedy for _, finding in found))
    table.add_row(label, output.lines(output.at_most(lines, _MAX_LINES)))
    table.add_row("Remedy", output.lines(output.at_most(remedies, 3)))
    return table


def _pods(finding: Finding) -> str:
    more = ", and perhaps more" if len(finding.pods) == _MAX_LINES else ""
    return ", ".join(map(str, finding.pods)) + more


def _placement_document(placement: Placement) -> Document:
    steps = [step._asdict() for step in placement.steps]
    return {"ready": placement.is_ready, "steps": steps, "notes": placement.notes}


def _placement_parts(placement: Placement) -> Iterator[RenderableType]:
    table = output.table(Column(width=8), Column(width=9), Column(), header=False)
    for name, status, text in placement.steps:
        table.add_row(Text(status.upper(), _STEP_STYLES[status]), name, output.plain(text))
    yield from (output.plain(f"\nNote: {note}") for note in placement.notes)
    yield Text(f"\n{_VERDICTS[placement.is_ready]}", "bold")
    yield table

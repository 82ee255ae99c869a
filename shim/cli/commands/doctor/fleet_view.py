"""`doctor --all-nodes`: the findings of each check, with their nodes."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from rich.console import RenderableType
from rich.table import Column
from rich.text import Text

from shim.cli import output
from shim.cli.commands.doctor import view as doctor
from shim.core.analysis.checks.finding import Finding
from shim.core.analysis.doctor import CHECKS, Report
from shim.core.analysis.inspection import Inspection
from shim.core.model.units import count, first_few
from shim.nodes import cluster as remote

_MAX_LINES = 10
_Groups = dict[tuple[str, str, bool], list[tuple[str, Finding]]]


def run(arguments: argparse.Namespace) -> int:
    def examine(node: Inspection) -> Report:
        report = doctor.examine(node, arguments)
        findings = [
            (check, replace(each, evidence=each.evidence[:_MAX_LINES], pods=each.pods[:_MAX_LINES]))
            for check, each in report.findings
        ]
        return replace(report, findings=findings)

    results = remote.examine_all(arguments, examine)
    groups: _Groups = defaultdict(list)
    skipped: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    blind: set[tuple[str, str]] = set()
    for name, report in results.done.items():
        for check, finding in report.findings:
            groups[check, finding.severity, finding.corrected].append((name, finding))
        for check, why in report.skipped.items():
            skipped[check, why].append(name)
            if check in report.blind:
                blind.add((check, why))
    order = list(CHECKS)
    groups = {
        key: groups[key] for key in sorted(groups, key=lambda k: (k[2], k[1], order.index(k[0])))
    }
    clean = [name for name, report in results.done.items() if not report.findings]
    if arguments.output == "json":
        output.show_json(
            {
                "nodes": list(results.done),
                "findings": [
                    {
                        "check": check,
                        "severity": severity,
                        "corrected": corrected,
                        "nodes": [{"node": n, **doctor.finding_document(f)} for n, f in found],
                    }
                    for (check, severity, corrected), found in groups.items()
                ],
                "skipped": [
                    {"check": c, "reason": why, "nodes": n, "fails": (c, why) in blind}
                    for (c, why), n in skipped.items()
                ],
                "failed": output.failures(results.failed),
            }
        )
    else:
        output.show(
            *_findings(groups),
            *(
                output.plain(f"Skipped {check} on {first_few(nodes, 3)}: {why}")
                for (check, why), nodes in skipped.items()
            ),
            *([doctor.blind_line(sorted({check for check, _ in blind}))] if blind else []),
            *output.failure_lines(results.failed),
            output.plain(
                f"Read {len(results.done)} of {results.total}; no findings on {len(clean)}."
            ),
        )
    failing = any(doctor.fails(report, arguments.fail_on) for report in results.done.values())
    return output.status_of(results.done, results.failed) or int(failing)


def _findings(groups: _Groups) -> Iterator[RenderableType]:
    for (check, _, _), found in groups.items():
        nodes = count(len({name for name, _ in found}), "node")
        yield Text.assemble(doctor.heading(check, found[0][1]), f" on {nodes}")
        table = output.table(Column(width=8, style="dim"), Column(), header=False)
        lines = [f"{name}: {finding.summary}" for name, finding in found]
        remedies = list(dict.fromkeys(finding.remedy for _, finding in found))
        table.add_row("Nodes", output.lines(output.at_most(lines, _MAX_LINES)))
        table.add_row("Remedy", output.lines(output.at_most(remedies, 3)))
        yield table
        yield Text()

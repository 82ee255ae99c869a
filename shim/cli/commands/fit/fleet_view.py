"""`fit --all-nodes`: where a pod would be admitted, and the other nodes by reason."""

import argparse
from collections import defaultdict
from dataclasses import replace

from rich.table import Column
from rich.text import Text

from shim.base.errors import UsageError
from shim.cli import output
from shim.cli.commands.fit import view as fit
from shim.core.analysis.fit.answer import Answer
from shim.core.analysis.inspection import Inspection
from shim.core.model.pods import Pod
from shim.core.model.units import count, first_few
from shim.nodes import cluster as remote

_MAX_NODES_SHOWN = 20


def run(arguments: argparse.Namespace, pods: list[Pod]) -> int:
    if len(pods) > 1:
        raise UsageError("for many nodes, give a file with one pod")

    def examine(node: Inspection) -> Answer:
        return replace(fit.answer_each(arguments, node, pods)[0], zones=[])

    results = remote.examine_all(arguments, examine)
    admitted = {name: each for name, each in results.done.items() if not _objection(each)}
    rejected: defaultdict[str, list[str]] = defaultdict(list)
    caveats: defaultdict[str, list[str]] = defaultdict(list)
    for name, answer in results.done.items():
        if name not in admitted:
            rejected[_objection(answer)].append(name)
        for caveat in answer.caveats:
            caveats[caveat].append(name)
    if arguments.output == "json":
        output.show_json(
            {
                "admitted": bool(admitted),
                "admitted_on": list(admitted),
                "rejected_on": [{"reason": why, "nodes": names} for why, names in rejected.items()],
                "nodes": [
                    {"node": name, **fit.document(each)} for name, each in results.done.items()
                ],
                "failed": output.failures(results.failed),
            }
        )
    else:
        asked = count(len(results.done), "node")
        table = output.table(Column(max_width=44), Column(), header=False)
        for name, answer in admitted.items():
            varies = ["or other zones"] * (len(answer.verdicts.possible) > 1)
            table.add_row(output.plain(name), output.lines(fit.placement(answer.verdict) + varies))
        output.show(
            output.plain(
                "No node could be asked."
                if not results.done
                else f"{pods[0].key} would be admitted on {len(admitted)} of {asked}.",
                "bold",
            ),
            *([table] if admitted else []),
            *(
                Text.assemble(
                    output.plain(f"{reason} on {count(len(names), 'node')}: ", "bold red"),
                    output.plain(first_few(names, _MAX_NODES_SHOWN)),
                )
                for reason, names in rejected.items()
            ),
            *output.failure_lines(results.failed),
            *(
                output.plain(
                    caveat
                    if len(names) == len(results.done)
                    else f"{first_few(names, 3)}: {caveat}",
                    "yellow",
                )
                for caveat, names in caveats.items()
            ),
        )
    return 0 if admitted else output.status_of(results.done, results.failed) or 1


def _objection(answer: Answer) -> str:
    """A kubelet ignores a resource that its node lacks, but that is no place for the pod."""
    absent = answer.absent_resources
    return answer.verdict.reason or (f"no {absent[0]}" if absent else "")

"""`fit --all-nodes`: where a pod would be admitted, and the other nodes by reason."""

from collections import defaultdict
from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Column
from rich.text import Text

from shim.cli import output
from shim.cli.commands.fit import view
from shim.core.analysis.fit.answer import Answer
from shim.core.model.pods import Pod
from shim.core.model.units import count, first_few
from shim.formats.documents import Document
from shim.nodes.fleet import Fleet

_MAX_NODES_SHOWN = 20


def show(pod: Pod, fleet: Fleet[Answer], scheduler_message: str, *, as_json: bool) -> None:
    if as_json:
        output.show_json(_document(fleet) | {"scheduler_message": scheduler_message})
    else:
        output.show(*_parts(pod, fleet), *view.quoted(scheduler_message))


def _admitted(fleet: Fleet[Answer]) -> dict[str, Answer]:
    return {name: answer for name, answer in fleet.done.items() if answer.verdict.admitted}


def _nodes_by_reason(fleet: Fleet[Answer]) -> dict[str, list[str]]:
    nodes = defaultdict(list)
    for name, answer in fleet.done.items():
        if not answer.verdict.admitted:
            nodes[answer.verdict.reason].append(name)
    return nodes


def _document(fleet: Fleet[Answer]) -> Document:
    admitted, rejected = _admitted(fleet), _nodes_by_reason(fleet)
    return {
        "admitted": bool(admitted),
        "admitted_on": list(admitted),
        "rejected_on": [{"reason": reason, "nodes": names} for reason, names in rejected.items()],
        "nodes": [{"node": name, **view.document(answer)} for name, answer in fleet.done.items()],
        "failed": output.failures(fleet),
    }


def _parts(pod: Pod, fleet: Fleet[Answer]) -> Iterator[RenderableType]:
    admitted, asked = _admitted(fleet), count(len(fleet.done), "node")
    headline = f"{pod.key} would be admitted on {len(admitted)} of {asked}."
    yield output.plain(headline if fleet.done else "No node could be asked.", "bold")
    if admitted:
        yield _placements(admitted)
    for reason, names in _nodes_by_reason(fleet).items():
        label = output.plain(f"{reason} on {count(len(names), 'node')}: ", "bold red")
        yield Text.assemble(label, output.plain(first_few(names, _MAX_NODES_SHOWN)))
    yield from output.failure_lines(fleet)
    yield from (output.plain(line, "yellow") for line in _caveats(fleet))


def _placements(admitted: dict[str, Answer]) -> RenderableType:
    table = output.table(Column(max_width=44), Column(), header=False)
    for name, answer in admitted.items():
        lines = view.placement(answer.verdict)
        if len(answer.outcomes) > 1:
            lines.append("or other zones")
        table.add_row(output.plain(name), output.lines(lines))
    return table


def _caveats(fleet: Fleet[Answer]) -> Iterator[str]:
    nodes = defaultdict(list)
    for name, answer in fleet.done.items():
        if answer.scheduler and answer.scheduler.explanation:
            nodes[view.schedulers_view(answer.scheduler)].append(name)
        for caveat in answer.caveats:
            nodes[caveat].append(name)
    for caveat, names in nodes.items():
        is_everywhere = len(names) == len(fleet.done)
        yield caveat if is_everywhere else f"{first_few(names, 3)}: {caveat}"

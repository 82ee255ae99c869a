"""The answer for one node."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Column
from rich.text import Text

from shim.cli import output
from shim.core.admission.verdict import Verdict
from shim.core.analysis.fit.answer import LACKS, Answer
from shim.core.analysis.fit.shortfalls import Share, ZoneReport
from shim.core.model.units import format_amount, format_zones
from shim.formats.documents import Document

_MAX_ZONES_SHOWN, _MAX_HOLDERS_SHOWN = 8, 3


def show(node: str, answers: list[Answer], *, as_json: bool) -> None:
    if as_json:
        decisive = next((each for each in answers if not each.verdict.admitted), answers[0])
        output.show_json({"node": node, **document(decisive), "pods": [*map(document, answers)]})
        return
    for answer in answers:
        if answer is not answers[0]:
            output.show(Text("\n"))
        output.show(*picture(answer))


def document(answer: Answer) -> Document:
    config, verdicts = answer.config, answer.verdicts
    return {
        "pod": str(answer.pod.key),
        **_verdict_document(answer.verdict),
        "certain": answer.certain,
        "outcomes": [*map(_verdict_document, verdicts.possible)],
        "depends_on": verdicts.depends_on,
        "topology_policy": config.policy,
        "topology_scope": config.scope,
        "container": answer.verdict.failure and answer.verdict.failure.container,
        "zones": [*map(_zone_document, answer.zones)],
        "changes": [
            {"text": change.text, "limits": change.limits, "remove": [*map(str, change.remove)]}
            for change in answer.changes
        ],
        "caveats": answer.caveats,
    }


def _verdict_document(verdict: Verdict) -> Document:
    return {
        "admitted": verdict.admitted,
        "reason": verdict.reason,
        "message": verdict.message,
        "containers": [container._asdict() for container in verdict.containers],
    }


def _zone_document(zone: ZoneReport) -> Document:
    return {
        "zone": zone.zone,
        "obstacles": zone.describe(),
        "shortfalls": [
            {
                "resource": each.resource,
                "wanted": each.wanted,
                "free": each.free,
                "short": each.short,
                "holders": [{**share._asdict(), "pod": str(share.pod)} for share in each.holders],
            }
            for each in zone.shortfalls
        ],
    }


def placement(verdict: Verdict) -> list[str]:
    lines = []
    for each in verdict.containers:
        parts = [format_zones(each.zones) if each.zones else "not tied to a zone"]
        for what, place in (("CPUs", each.cpu_zones), ("devices", each.device_zones)):
            if place and place != each.zones:
                parts.append(f"{what} from {format_zones(place)}")
        lines.append(f"container {each.name}: {'; '.join(parts)}")
    return lines


def picture(answer: Answer) -> Iterator[RenderableType]:
    verdict, (possible, depends_on) = answer.verdict, answer.verdicts
    if verdict.admitted:
        word = Text("would be admitted", "bold green")
    elif verdict.reason.startswith(LACKS):
        may = "cannot" if answer.certain else "probably cannot"
        word = output.plain(f"{may} go on this node, which has {verdict.reason}", "bold red")
    elif any(each.admitted for each in possible):
        word = output.plain(f"may be admitted, or rejected with {verdict.reason}", "bold yellow")
    else:
        word = output.plain(f"would be rejected with {verdict.reason}", "bold red")
    yield Text.assemble(output.plain(answer.pod.key), " ", word, ".")
    table = output.table(Column(width=8, style="dim"), Column(), header=False)
    table.add_row("Policy", Text(f"{answer.config.policy}, {answer.config.scope} scope"))
    for number, each in enumerate(each for each in possible if each.admitted):
        table.add_row("Or" if number else "Zones", output.lines(placement(each)))
    if depends_on:
        table.add_row("Depends", output.lines(f"on {cause}" for cause in depends_on))
    if not verdict.admitted:
        container = verdict.failure and verdict.failure.container
        table.add_row(
            "Why",
            output.plain(
                f"container {container}: {verdict.message}" if container else verdict.message
            ),
        )
    first = answer.pod.spec.containers[0].name
    if verdict.failure and verdict.failure.container not in (None, first):
        table.add_row("", Text("Below, the pod's earlier containers have had their share."))
    for zone in answer.zones[:_MAX_ZONES_SHOWN]:
        table.add_row(f"Zone {zone.zone}", output.lines(_zone_lines(zone)))
    if len(answer.zones) > _MAX_ZONES_SHOWN:
        table.add_row("", Text("-o json has the other zones"))
    if answer.changes:
        changes = ", or if you ".join(change.text for change in answer.changes)
        table.add_row("Change", output.plain(f"It would fit if you {changes}."))
    elif not (verdict.admitted or answer.blind or verdict.reason.startswith(LACKS)):
        table.add_row(
            "Change", Text("No cut of its requests and no removal of pods was found to help.")
        )
    yield table
    yield from (output.plain(note, "yellow") for note in answer.caveats)


def _zone_lines(zone: ZoneReport) -> Iterator[str]:
    lines = zone.describe()
    for shortfall in zone.shortfalls:
        yield lines.pop(0)
        for share in shortfall.holders[:_MAX_HOLDERS_SHOWN]:
            yield f"  {_share(shortfall.resource, share)}"
        if (more := len(shortfall.holders) - _MAX_HOLDERS_SHOWN) > 0:
            yield f"  and {more} more"
    yield from lines
    if not lines and not zone.shortfalls:
        yield "it has enough"


def _share(resource: str, share: Share) -> str:
    hidden = f", {format_amount(resource, share.hidden)} of it hidden" if share.hidden else ""
    return f"{share.pod} holds {format_amount(resource, share.amount)}{hidden}"

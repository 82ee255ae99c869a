"""The answer for one node."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Column
from rich.text import Text

from shim.cli import output
from shim.core.admission.verdict import Verdict
from shim.core.analysis.fit.answer import LACKS, Answer
from shim.core.analysis.fit.shortfalls import Share, ZoneReport
from shim.core.analysis.grants import Grant
from shim.core.model.kubelet_config import KubeletConfig
from shim.core.model.units import count, format_amount, format_zones
from shim.formats.documents import Document

_MAX_ZONES_SHOWN, _MAX_HOLDERS_SHOWN, _MAX_OUTCOMES_SHOWN = 8, 3, 4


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
    config, verdict = answer.config, answer.verdict
    return {
        "pod": str(answer.pod.key),
        **_verdict_document(verdict, answer),
        "certain": answer.certain,
        "outcomes": [_verdict_document(each, answer) for each in answer.outcomes],
        "depends_on": answer.depends_on,
        "topology_policy": config.policy,
        "topology_scope": config.scope,
        "policy_options": config.options,
        "sources": config.sources,
        "container": verdict.failure and verdict.failure.container,
        "zones": [*map(_zone_document, answer.zones)],
        "changes": [
            {**each._asdict(), "remove": [*map(str, each.remove)]} for each in answer.changes
        ],
        "caveats": answer.caveats,
    }


def _verdict_document(verdict: Verdict, answer: Answer) -> Document:
    containers = [
        each._asdict() | answer.grants[each.name]._asdict() for each in verdict.containers
    ]
    return {
        "admitted": verdict.admitted,
        "reason": verdict.reason,
        "message": verdict.message,
        "containers": containers,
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
    verdict = answer.verdict
    yield Text.assemble(output.plain(answer.pod.key), " ", _headline(answer), ".")
    table = output.table(Column(width=8, style="dim"), Column(), header=False)
    table.add_row("Policy", output.plain(_settings(answer.config)))
    admitted = [each for each in answer.outcomes if each.admitted]
    for number, each in enumerate(admitted[:_MAX_OUTCOMES_SHOWN]):
        table.add_row("Or" if number else "Zones", output.lines(placement(each)))
    if len(admitted) > _MAX_OUTCOMES_SHOWN:
        table.add_row("", Text("-o json has the other outcomes"))
    if admitted:
        table.add_row("Gets", output.lines(map(_grant, answer.grants, answer.grants.values())))
    if answer.depends_on:
        table.add_row("Depends", output.lines(f"on {cause}" for cause in answer.depends_on))
    container = verdict.failure and verdict.failure.container
    if verdict.message:
        why = f"container {container}: {verdict.message}" if container else verdict.message
        table.add_row("Why", output.plain(why))
    if container and container != answer.pod.spec.containers[0].name:
        table.add_row("", Text("Below, the pod's earlier containers have had their share."))
    for zone in answer.zones[:_MAX_ZONES_SHOWN]:
        table.add_row(f"Zone {zone.zone}", output.lines(_zone_lines(zone)))
    if len(answer.zones) > _MAX_ZONES_SHOWN:
        table.add_row("", Text("-o json has the other zones"))
    if answer.changes:
        changes = ", or if you ".join(change.text for change in answer.changes)
        table.add_row("Change", output.plain(f"It would fit if you {changes}."))
    yield table
    yield from (output.plain(note, "yellow") for note in answer.caveats)


def _headline(answer: Answer) -> Text:
    reason = answer.verdict.reason
    would = "would probably" if answer.doubts else "would"
    if not reason:
        return Text(f"{would} be admitted", "bold yellow" if answer.doubts else "bold green")
    if reason.startswith(LACKS):
        cannot = "cannot" if answer.certain else "probably cannot"
        return output.plain(f"{cannot} go on this node, which has {reason}", "bold red")
    if any(each.admitted for each in answer.outcomes):
        return output.plain(f"may be admitted, or rejected with {reason}", "bold yellow")
    return output.plain(f"{would} be rejected with {reason}", "bold red")


def _settings(config: KubeletConfig) -> str:
    settings = ", ".join([config.policy, f"{config.scope} scope", *config.options])
    return f"{settings} (from {' and '.join(sorted(set(config.sources.values())))})"


def _grant(container: str, grant: Grant) -> str:
    cpus, memory = grant.why_cpus_are_shared, grant.why_memory_is_not_pinned
    if cpus and cpus == memory:
        return f"container {container}: shared CPUs and unpinned memory ({cpus})"
    cpus = f"shared CPUs ({cpus})" if cpus else count(grant.exclusive_cpus, "exclusive CPU")
    memory = f"unpinned memory ({memory})" if memory else "pinned memory"
    return f"container {container}: {cpus} and {memory}"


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

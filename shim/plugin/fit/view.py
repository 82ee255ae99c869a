"""The answer for one node."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from shim.admission.provider import HANGS
from shim.admission.verdict import Verdict
from shim.kube.documents import Document
from shim.model.kubelet_config import KubeletConfig
from shim.model.pods import Pod
from shim.model.units import format_zones
from shim.plugin import output
from shim.plugin.fit.answer import LACKS, Answer
from shim.plugin.fit.constraints import KEPT_OFF
from shim.plugin.fit.past import Past
from shim.plugin.fit.scheduler import SchedulersView
from shim.plugin.fit.shortfalls import ZoneReport
from shim.plugin.fit.status import Status

_MAX_ZONES_SHOWN, _MAX_HOLDERS_SHOWN, _MAX_OUTCOMES_SHOWN = 8, 3, 4


def show(node: str, answers: list[Answer], status: Status, form: output.Form) -> None:
    if form.is_document:
        decisive = next((each for each in answers if not each.verdict.admitted), answers[0])
        pods = [*map(document, answers)]
        form.dump({"node": node, **document(decisive), "pods": pods, **status.document()})
        return
    output.show_unwrapped(*status.first_lines())
    for answer in answers:
        if answer is not answers[0]:
            output.show(Text("\n"))
        output.show(*picture(answer))
    output.show(*status.last_lines())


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
        "sources": config.sources_for_admission,
        "container": verdict.failure and verdict.failure.container,
        "zones": [*map(_zone_document, answer.zones)],
        "changes": [
            {**each._asdict(), "remove": [*map(str, each.remove)]} for each in answer.changes
        ],
        "caveats": answer.caveats,
        "running": answer.running,
        "scheduler": answer.scheduler and answer.scheduler._asdict(),
        "rejection": answer.past and _past_document(answer.pod, answer.past),
    }


def _past_document(pod: Pod, past: Past) -> Document:
    record = past.record
    return {
        "reason": pod.rejection,
        "message": pod.rejection_message,
        "scheduler": pod.scheduler,
        "controller": pod.controller,
        "time": record and record.time,
        "pods": record and record.pods,
        "zones_age": record.zones_age if record and record.zones else None,
        "zones": [*map(_zone_document, past.zones)],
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


def _placement(verdict: Verdict) -> list[str]:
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
    if answer.past:
        yield from _past(answer.pod, answer.past)
    subject = "Now it" if answer.past else answer.pod.key
    yield Text.assemble(output.plain(subject), " ", _headline(answer), ".")
    table = output.labelled()
    if answer.config.knows_policy:
        table.add_row("Policy", output.plain(_settings(answer.config)))
    admitted = [each for each in answer.outcomes if each.admitted]
    for number, each in enumerate(admitted[:_MAX_OUTCOMES_SHOWN]):
        table.add_row("Or" if number else "Zones", output.lines(_placement(each)))
    if len(admitted) > _MAX_OUTCOMES_SHOWN:
        table.add_row("", Text("-o json has the other outcomes"))
    if admitted:
        grants = (f"container {name}: {each.describe()}" for name, each in answer.grants.items())
        table.add_row("Has" if answer.running else "Gets", output.lines(grants))
    if causes := other_doubts(answer):
        table.add_row("Depends", output.lines(f"on {cause}" for cause in causes))
    container = verdict.failure and verdict.failure.container
    if verdict.message:
        why = f"container {container}: {verdict.message}" if container else verdict.message
        table.add_row("Why", output.plain(why))
    if container and container != answer.pod.spec.containers[0].name:
        table.add_row("", Text("Below, the pod's earlier containers have had their share."))
    _add_zones(table, answer.zones)
    if answer.changes:
        changes = ", or if you ".join(change.text for change in answer.changes)
        table.add_row("Change", output.plain(f"It would fit if you {changes}."))
    if answer.scheduler:
        table.add_row("Plugin", output.plain(schedulers_view(answer.scheduler)))
    yield table
    yield from (output.plain(note, "yellow") for note in answer.caveats)


def other_doubts(answer: Answer) -> list[str]:
    named = {each.text for each in answer.not_judged}
    return [cause for cause in answer.depends_on if cause not in named]


def schedulers_view(view: SchedulersView) -> str:
    does = "lets it through" if view.passes else "holds it back"
    return (
        f"By the published figures, the scheduler's NUMA plugin {does}. {view.explanation}".strip()
    )


def _past(pod: Pod, past: Past) -> Iterator[RenderableType]:
    yield output.plain(f"{pod.key} was rejected with {pod.rejection}.", "bold")
    table = output.labelled()
    if pod.rejection_message:
        table.add_row("Kubelet", output.plain(pod.rejection_message))
    if pod.scheduler:
        sender = f"the scheduler {pod.scheduler}, unless the pod was made with a nodeName"
        table.add_row("Sent by", output.plain(sender))
    if pod.controller:
        table.add_row("Made by", output.plain(f"{pod.controller}, which may make more like it"))
    table.add_row("Then", output.plain(past.summary()))
    _add_zones(table, past.zones)
    yield table
    yield Text()


def _add_zones(table: Table, zones: list[ZoneReport]) -> None:
    for zone in zones[:_MAX_ZONES_SHOWN]:
        table.add_row(f"Zone {zone.zone}", output.lines(_zone_lines(zone)))
    if len(zones) > _MAX_ZONES_SHOWN:
        table.add_row("", Text("-o json has the other zones"))


def _headline(answer: Answer) -> Text:
    if answer.running:
        does = "runs" if answer.pod.phase == "Running" else "has been admitted, and is starting"
        return Text(f"{does} on this node", "bold green")
    reason = answer.verdict.reason
    is_in_doubt = answer.doubts or answer.not_judged
    would = "would probably" if is_in_doubt else "would"
    if not reason:
        return Text(f"{would} be admitted", "bold yellow" if is_in_doubt else "bold green")
    if reason.startswith(KEPT_OFF):
        return output.plain(f"cannot go on this node: it is {reason}", "bold red")
    if reason.startswith(LACKS):
        cannot = "cannot" if answer.certain else "probably cannot"
        return output.plain(f"{cannot} go on this node, which has {reason}", "bold red")
    may_be_admitted = any(each.admitted for each in answer.outcomes)
    if reason == HANGS:
        hangs = "may" if may_be_admitted else would
        return output.plain(f"{hangs} hang the kubelet's admission", "bold red")
    if may_be_admitted:
        return output.plain(f"may be admitted, or rejected with {reason}", "bold yellow")
    return output.plain(f"{would} be rejected with {reason}", "bold red")


def _settings(config: KubeletConfig) -> str:
    settings = ", ".join([config.policy, f"{config.scope} scope", *config.options])
    return f"{settings} (from {' and '.join(sorted(set(config.sources.values())))})"


def _zone_lines(zone: ZoneReport) -> Iterator[str]:
    lines = zone.describe()
    for shortfall in zone.shortfalls:
        yield lines.pop(0)
        for share in shortfall.holders[:_MAX_HOLDERS_SHOWN]:
            yield f"  {share.describe(shortfall.resource)}"
        if (more := len(shortfall.holders) - _MAX_HOLDERS_SHOWN) > 0:
            yield f"  and {more} more"
    yield from lines
    if not lines and not zone.shortfalls:
        yield "it has enough"

"""`fit` across nodes: how many replicas fit where, and the other nodes by cause."""

from collections import defaultdict
from collections.abc import Iterator

from rich.text import Text

from shim.kube.documents import Document
from shim.model.units import count, first_few, format_zones
from shim.plugin import output
from shim.plugin.fit import view
from shim.plugin.fit.answer import Answer
from shim.plugin.fit.replicas import Room
from shim.plugin.fit.rollout import Rollout
from shim.plugin.fit.status import Status
from shim.plugin.nodes.reading import Fleet, T, by_cause

_MAX_ROWS, _MAX_CAUSES, _MAX_NAMES = 6, 4, 3


def show(rollouts: list[Rollout], fleet: Fleet[T], status: Status, form: output.Form) -> None:
    if form.is_document:
        decisive = next((each for each in rollouts if each.fit < each.wanted), rollouts[0])
        more = {"templates": [_summary(each) for each in rollouts], **status.document()}
        nodes = [_node_document(name, room) for name, room in decisive.rooms.items()]
        form.dump({**_summary(decisive), "nodes": nodes, **output.unread(fleet), **more})
        return
    output.show_unwrapped(*status.first_lines())
    for rollout in rollouts:
        _show_rollout(rollout, form)
    output.show(*output.failure_lines(fleet), *status.last_lines())
    output.show(*(output.plain(line, "yellow") for line in _caveats(rollouts)))


def _summary(rollout: Rollout) -> Document:
    admitted = [name for name, room in rollout.rooms.items() if room.answer.verdict.admitted]
    reasons = {name: rollout.rooms[name].answer.verdict.reason for name in rollout.misses}
    return {
        "pod": str(rollout.workload.pod.key),
        "replicas": {
            "wanted": rollout.wanted,
            "fit": rollout.fit,
            "running": len(rollout.running),
            "outdated": len(rollout.update.outdated),
            "hangs": rollout.update.why_it_hangs,
            "certain": rollout.certain,
            "more_on": rollout.more_on,
        },
        "admitted": bool(admitted),
        "admitted_on": admitted,
        "rejected_on": [{"reason": r, "nodes": names} for r, names in by_cause(reasons).items()],
        "excluded_from": [{"cause": c, "nodes": n} for c, n in by_cause(rollout.excluded).items()],
        "unjudged": rollout.unjudged,
    }


def _node_document(name: str, room: Room) -> Document:
    more = {"replicas": room.replicas, "miss": room.miss and room.miss._asdict()}
    return {"node": name, **view.document(room.answer), **more}


def _show_rollout(rollout: Rollout, form: output.Form) -> None:
    if hangs := rollout.update.why_it_hangs:
        output.show(output.plain(hangs, "bold red"))
    output.show(_headline(rollout))
    rows = [(name, n, _place(rollout.rooms[name].answer)) for name, n in rollout.more_on.items()]
    shown = rows if form.is_wide else rows[:_MAX_ROWS]
    form.rows(("NODE", "REPLICAS", "THE FIRST IN"), shown)
    if len(shown) < len(rows):
        output.show(Text(f"and {count(len(rows) - len(shown), 'more node')}; -o wide has them all"))
    output.show_unwrapped(*_rejections(rollout, form))
    if not rollout.more_on and rollout.fit < rollout.wanted:
        output.show(*_removals(rollout))


def _removals(rollout: Rollout) -> Iterator[Text]:
    """The removals that would make room for one replica, those of the fewest pods first."""
    found = [
        (len(change.remove), name, change.text)
        for name, room in rollout.rooms.items()
        for change in room.answer.changes
        if change.remove
    ]
    for _, name, text in sorted(found)[:_MAX_NAMES]:
        yield output.plain(f"One would fit on {name} if you {text}.")


def _headline(rollout: Rollout) -> Text:
    fits = "fit" if rollout.certain else "probably fit"
    text = f"{rollout.workload.pod.key}: {rollout.wanted} wanted, and {rollout.fit} {fits}"
    if rollout.running:
        text += f", with the {len(rollout.running)} that it has"
    if outdated := rollout.update.outdated:
        text += f", in place of {count(len(outdated), 'older pod')}"
    text += f". There is room on {len(rollout.more_on)} of {count(len(rollout.rooms), 'node')}."
    return output.plain(text, "bold red" if rollout.fit < rollout.wanted else "bold green")


def _place(answer: Answer) -> str:
    zones = sorted({zone for each in answer.verdict.containers for zone in each.zones})
    place = format_zones(zones) if zones else "no particular zone"
    return place if len(answer.outcomes) == 1 else f"{place}, or others"


def _rejections(rollout: Rollout, form: output.Form) -> Iterator[Text]:
    misses = rollout.misses
    groups = by_cause({name: miss.cause for name, miss in misses.items()})
    most = len(misses) + len(rollout.excluded) if form.is_wide else None
    lines = []
    for cause, names in groups.items():
        nearest = [f"{n} ({misses[n].detail})" if misses[n].detail else n for n in names]
        lines.append(f"{cause} on {count(len(names), 'node')}: {first_few(nearest, most or 2)}")
    yield from (output.plain(line, "red") for line in output.at_most(lines, most or _MAX_CAUSES))
    lines = [
        f"Kept off {count(len(names), 'node')} by {cause}: {first_few(names, most or _MAX_NAMES)}"
        for cause, names in by_cause(rollout.excluded).items()
    ]
    yield from map(output.plain, output.at_most(lines, most or _MAX_CAUSES))


def _caveats(rollouts: list[Rollout]) -> Iterator[str]:
    nodes, read = defaultdict[str, dict[str, None]](dict), set[str]()
    for rollout in rollouts:
        named = {each.text for each in rollout.not_judged}
        if others := [text for text in rollout.unjudged if text not in named]:
            yield f"Not judged for {rollout.workload.pod.key}: {'; '.join(others)}."
        read.update(rollout.rooms)
        for name, room in rollout.rooms.items():
            for caveat in _caveats_of(room, named):
                nodes[caveat][name] = None
    lines = [
        caveat if len(names) == len(read) else f"{first_few(list(names), _MAX_NAMES)}: {caveat}"
        for caveat, names in sorted(nodes.items(), key=lambda pair: -len(pair[1]))
    ]
    yield from output.at_most(lines, _MAX_ROWS)


def _caveats_of(room: Room, named: set[str]) -> Iterator[str]:
    """A node's caveats, less the doubts in `named`, which were given for the whole rollout."""
    answer = room.answer
    causes = dict.fromkeys([*answer.depends_on, *(each.text for each in room.not_judged)])
    if answer.scheduler and answer.scheduler.explanation:
        yield view.schedulers_view(answer.scheduler)
    yield from (
        f"It depends on {cause}."
        for cause in causes
        if not any(text.endswith(cause) for text in named)
    )
    yield from answer.caveats

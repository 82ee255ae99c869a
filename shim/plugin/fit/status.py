"""A yes counts only if nothing that could turn it into a no is left unjudged and not ignored."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import NamedTuple

from rich.text import Text

from shim.kube.documents import Document
from shim.model.units import count
from shim.model.unjudged import Unjudged
from shim.plugin import output
from shim.plugin.fit.subjects import Subject
from shim.plugin.nodes.reading import Reserved

_MAX_RESERVATIONS = 10
_WHY_RESERVED = {
    "chosen": ", which is about to be bound there",
    "preempted": ", which has preempted there",
    "waiting": ", which has waited longer or has a higher priority",
}


class Status(NamedTuple):
    subject: Subject
    lacks_room: bool
    of_the_answers: list[Unjudged]
    ignored: list[str]

    @property
    def code(self) -> int:
        if self.lacks_room or self.subject.waits_for:
            return 1
        return 2 if self._open else 0

    def first_lines(self) -> Iterator[Text]:
        if self.subject.waits_for:
            key = self.subject.workloads[0].pod.key
            yield output.plain(f"{key} waits for {self.subject.waits_for}.", "bold red")
        if self.code == 2:
            names = ",".join(dict.fromkeys(each.topic for each in self._open))
            yield output.plain(f"Cannot tell. Not judged: {_texts(self._open)}.", "bold yellow")
            yield output.plain(f"To accept that: --ignore {names}")

    def last_lines(self) -> Iterator[Text]:
        if self.subject.scheduler_message:
            yield output.plain(f"The scheduler says: {self.subject.scheduler_message}")
        if self.subject.reserved:
            yield from map(output.plain, _reserved_lines(self.subject.reserved))
        shown = self._open if self.code == 2 else []
        if others := [each for each in self._all if each not in shown]:
            yield output.plain(f"Not judged: {_texts(others)}.", "yellow")

    def document(self) -> Document:
        reserved = self.subject.reserved or Reserved()
        return {
            "not_judged": [
                {"name": each.topic, "text": each.text, "ignored": each.topic in self.ignored}
                for each in self._all
            ],
            "waits_for": self.subject.waits_for,
            "scheduler_message": self.subject.scheduler_message,
            "reserved_for": None if reserved.doubt else [*map(asdict, reserved.reservations)],
        }

    @property
    def _all(self) -> list[Unjudged]:
        return list(dict.fromkeys([*self.of_the_answers, *self.subject.not_judged]))

    @property
    def _open(self) -> list[Unjudged]:
        return [each for each in self._all if each.topic not in self.ignored]


def _reserved_lines(reserved: Reserved) -> Iterator[str]:
    if reserved.doubt:
        yield f"The scheduler could not be asked for whom: {reserved.doubt}."
    elif not reserved.reservations:
        yield "By now no reservation is in the pod's way."
    for each in reserved.reservations[:_MAX_RESERVATIONS]:
        yield f"Room on {each.node} is reserved for {each.pod}{_WHY_RESERVED.get(each.kind, '')}."
    if more := len(reserved.reservations[_MAX_RESERVATIONS:]):
        yield f"-o json has {count(more, 'more reservation')}."


def _texts(not_judged: Iterable[Unjudged]) -> str:
    return "; ".join(each.text for each in not_judged)

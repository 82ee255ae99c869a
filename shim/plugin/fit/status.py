"""A yes counts only if nothing that could turn it into a no is left unjudged and not ignored."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich.text import Text

from shim.kube.documents import Document
from shim.model.unjudged import Unjudged
from shim.plugin import output
from shim.plugin.fit.subjects import Subject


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
        shown = self._open if self.code == 2 else []
        if others := [each for each in self._all if each not in shown]:
            yield output.plain(f"Not judged: {_texts(others)}.", "yellow")

    def document(self) -> Document:
        return {
            "not_judged": [
                {"name": each.topic, "text": each.text, "ignored": each.topic in self.ignored}
                for each in self._all
            ],
            "waits_for": self.subject.waits_for,
            "scheduler_message": self.subject.scheduler_message,
        }

    @property
    def _all(self) -> list[Unjudged]:
        return list(dict.fromkeys([*self.of_the_answers, *self.subject.not_judged]))

    @property
    def _open(self) -> list[Unjudged]:
        return [each for each in self._all if each.topic not in self.ignored]


def _texts(not_judged: Iterable[Unjudged]) -> str:
    return "; ".join(each.text for each in not_judged)

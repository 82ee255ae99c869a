"""What one socket serves: an outcome for each pod, and the List that they make."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from shim.corrections.outcome import Outcome
from shim.model.pods import PodKey
from shim.model.reply import Entry, Reply


@dataclass(frozen=True, eq=False)
class Listing:
    reply: Reply
    outcomes: list[Outcome]

    @property
    def entries(self) -> list[Entry]:
        return [outcome.served for outcome in self.outcomes if outcome.served]

    @cached_property
    def by_key(self) -> dict[PodKey, Outcome]:
        return {outcome.key: outcome for outcome in reversed(self.outcomes)}

    def encode(self, reply: Reply | None = None) -> bytes:
        return b"".join(self.parts(reply))

    def parts(self, reply: Reply | None = None) -> Iterator[bytes]:
        """Apply this to the reply that it was made for, or to an equal one."""
        reply = reply or self.reply
        assert reply == self.reply
        return reply.parts(self._replaced, self._inserted)

    @cached_property
    def _replaced(self) -> dict[Entry, Entry | None]:
        return {o.listed: o.served for o in self.outcomes if o.listed and o.served is not o.listed}

    @cached_property
    def _inserted(self) -> list[Entry]:
        return [each.served for each in self.outcomes if each.served and not each.listed]

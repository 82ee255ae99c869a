"""The one decision: what is served for a node in a given state.

`serve` and the commands that inspect a node both gather a NodeState and call `decide`, so they
cannot disagree. Showing a dead pod wastes room, and hiding a live one gets pods rejected: in doubt,
every correction leaves an entry as it is.
"""

from dataclasses import dataclass
from functools import cached_property

from shim.core.corrections import hidden, pod_level, scheduler, split, terminated
from shim.core.corrections.outcome import Outcome, Status
from shim.core.corrections.scheduler import InformerMode
from shim.core.corrections.terminated import Mode
from shim.core.model.pods import PodKey
from shim.core.model.reply import Entry, Reply
from shim.core.model.state import NodeState


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    terminated: Mode = Mode.OMIT
    split_memory: bool = False
    match_scheduler: InformerMode | None = None

    @classmethod
    def named(cls, terminated: str, match_scheduler: str, *, split_memory: bool) -> "Options":
        mode = None if match_scheduler == "off" else InformerMode(match_scheduler)
        return cls(terminated=Mode(terminated), split_memory=split_memory, match_scheduler=mode)


@dataclass(frozen=True, eq=False)
class Decision:
    state: NodeState
    options: Options
    outcomes: list[Outcome]

    @property
    def entries(self) -> list[Entry]:
        return [outcome.served for outcome in self.outcomes if outcome.served]

    @cached_property
    def by_key(self) -> dict[PodKey, Outcome]:
        return {outcome.entry.key: outcome for outcome in reversed(self.outcomes)}

    def listed_as(self, *statuses: Status) -> list[Outcome]:
        return [each for each in self.outcomes if each.status in statuses and each.listed]

    def encode(self, reply: Reply | None = None) -> bytes:
        """Apply this to the reply that it was made for, or to an equal one."""
        reply = reply or self.state.reply
        assert reply == self.state.reply
        return reply.encode(self._replaced, self._inserted)

    @cached_property
    def _replaced(self) -> dict[Entry, Entry | None]:
        return {o.listed: o.served for o in self.outcomes if o.listed and o.served is not o.listed}

    @cached_property
    def _inserted(self) -> list[Entry]:
        return [each.entry for each in self.outcomes if not each.listed]


def decide(state: NodeState, options: Options) -> Decision:
    outcomes = terminated.correct(state, options.terminated)
    if state.checkpoints:
        outcomes = pod_level.correct(outcomes, state.checkpoints)
        outcomes = hidden.correct(outcomes, state.checkpoints)
        if options.split_memory:
            outcomes = split.correct(outcomes, state.checkpoints)
    if options.match_scheduler and options.terminated is not Mode.KEEP:
        outcomes = scheduler.correct(outcomes, state, options.match_scheduler)
    return Decision(state, options, outcomes)

"""The one decision: who holds what on a node in a given state, and what each socket serves.

Showing a dead pod wastes room, and hiding a live one gets pods rejected. So in doubt, every
correction leaves a holding listed.

The true holders come first. Dead pods go before anything is added, since an id is added only if no
entry that stays has it. Memory is split last, since added blocks take part. The exporters' List is
then made from that truth, and never the other way round.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from shim.base.modes import OFF, InformerMode, Mode
from shim.corrections import (
    carrying,
    devices,
    hidden,
    missing_cpus,
    nfd,
    pod_level,
    scheduler,
    split,
    terminated,
    unavailable,
    unread,
)
from shim.corrections.devices import OfferedDevices
from shim.corrections.outcome import Action, Listing, Outcome, Status
from shim.model.holdings import Holdings
from shim.model.pods import PodKey
from shim.model.reply import Entry
from shim.model.state import NodeState


class Audience(Enum):
    """The two kinds of client. Each has its own socket."""

    EXPORTERS = auto()  # Need zones that add up, and the scheduler's set of pods.
    HOLDERS = auto()  # Need to know which pod really holds what.


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    terminated: Mode = Mode.OMIT
    split_memory: bool = False
    match_scheduler: InformerMode | None = None

    @classmethod
    def named(cls, terminated: str, match_scheduler: str, *, split_memory: bool) -> "Options":
        mode = None if match_scheduler == OFF else InformerMode(match_scheduler)
        return cls(terminated=Mode(terminated), split_memory=split_memory, match_scheduler=mode)

    @property
    def names(self) -> dict[str, str]:
        return {"terminated": self.terminated, "match_scheduler": self.match_scheduler or OFF}

    @property
    def dry_run(self) -> bool:
        return self.terminated is Mode.KEEP

    @property
    def informer_mode(self) -> InformerMode | None:
        """The informer mode to match, or None if exporters get the same List as everyone else."""
        return None if self.dry_run else self.match_scheduler


EVERY_CORRECTION = Options(split_memory=True)  # What is true of a node, whatever `serve` is set to.


@dataclass(frozen=True, eq=False)
class Decision:
    state: NodeState
    options: Options
    outcomes: list[Outcome]  # With each holding under its true holder, even in a dry run.

    def listed_as(self, *statuses: Status) -> list[Outcome]:
        return [each for each in self.outcomes if each.status in statuses and each.listed]

    @cached_property
    def holders(self) -> list[Outcome]:
        """The pods whose holdings are really taken, whatever `--terminated` is set to."""
        return [each for each in self.outcomes if each.served and each.status.may_be_live]

    @property
    def surely_live(self) -> list[Outcome]:
        return [each for each in self.outcomes if each.listed and each.status.is_surely_live]

    @property
    def unconfirmed(self) -> list[PodKey]:
        """Listed pods that seem to have ended, and are kept since nothing vouches for that."""
        in_doubt = self.listed_as(
            Status.UNCONFIRMED,
            Status.STATIC_POD_MAY_RUN,
            Status.STATIC_POD_RUNS_AGAIN,
            Status.UNKNOWN,
        )
        return [each.key for each in in_doubt if each.pod]

    @cached_property
    def to_look_up(self) -> list[Entry]:
        return terminated.to_look_up(self.outcomes, self.state)

    def listing(self, audience: Audience) -> Listing:
        return self.for_exporters if audience is Audience.EXPORTERS else self.for_holders

    @cached_property
    def for_holders(self) -> Listing:
        if self.options.dry_run:
            return Listing(self.state.reply, [_not_applied(each) for each in self.outcomes])
        return Listing(self.state.reply, self.outcomes)

    @cached_property
    def for_exporters(self) -> Listing:
        mode, state, outcomes = self.options.informer_mode, self.state, self._with_guesses.outcomes
        if not mode:
            return self._with_guesses
        if state.knows_phases:
            outcomes = scheduler.correct(outcomes, state, mode)
            outcomes = carrying.carry_uncounted(outcomes, state, mode)
        outcomes = carrying.carry_unavailable(outcomes, state, mode, self.unavailable)
        return Listing(state.reply, nfd.correct(outcomes, state.topology, self.devices.aliases))

    @cached_property
    def _with_guesses(self) -> Listing:
        guessed = hidden.with_unclaimed(self.outcomes, self.state)
        is_same = self.options.dry_run or guessed is self.outcomes
        return self.for_holders if is_same else Listing(self.state.reply, guessed)

    @cached_property
    def why_zones_may_look_freer(self) -> str:
        """Why exporters get no List. Their last figures then stand, for the pods of that time."""
        if self.options.dry_run:
            return ""
        return unread.why_zones_may_look_freer(self.state, self.holders)

    @cached_property
    def devices(self) -> OfferedDevices:
        return devices.offered(self.state, self.for_holders.entries)

    @cached_property
    def unavailable(self) -> Holdings:
        return unavailable.find(self.state, self._with_guesses.entries, self.devices)

    @cached_property
    def depends_on_fingerprint_method(self) -> bool:
        """Something has to be carried, and no pod is counted under both methods."""
        mode = self.options.informer_mode
        if not mode:
            return False
        if not self.unavailable and not carrying.uncounted_holders(self.outcomes, self.state, mode):
            return False
        return not carrying.exclusive_carriers(self.for_exporters.outcomes, mode)


def decide(state: NodeState, options: Options) -> Decision:
    state = missing_cpus.correct(state)
    outcomes = terminated.correct(state, options.terminated)
    if state.checkpoints:
        outcomes = hidden.with_unlisted_pods(outcomes, state)
        outcomes = pod_level.correct(outcomes, state.checkpoints)
        outcomes = hidden.correct(outcomes, state)
        if options.split_memory:
            outcomes = split.correct(outcomes, state.checkpoints)
    return Decision(state, options, outcomes)


def _not_applied(outcome: Outcome) -> Outcome:
    if not outcome.changes:
        return outcome
    change = Action.KEEP, f"{outcome.changes[0][1]}, but this is a dry run"
    return outcome._replace(served=outcome.listed, changes=(change,))

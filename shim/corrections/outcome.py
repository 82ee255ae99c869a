"""What becomes of one pod in a reply, and why. Each correction maps outcomes to outcomes."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, StrEnum
from functools import cached_property
from typing import NamedTuple

from shim.model import holdings
from shim.model.holdings import NOTHING, Containers, Holdings
from shim.model.pods import Pod, PodKey
from shim.model.reply import Entry, Reply
from shim.model.state import NodeState


class Status(Enum):
    """Whether the pod behind an entry is dead. The value is the reason that users see."""

    LIVE = "live"
    STILL_RUNNING = "a container still runs"
    NAME_REUSED = "a live pod has taken its name"
    TERMINATED = "terminated"
    UNCONFIRMED = "its end is not confirmed"
    STATIC_POD_EDITED = "its static pod has been edited since it ended"
    STATIC_POD_MAY_RUN = "its static pod ended before the kubelet started, and may run again"
    STATIC_POD_RUNS_AGAIN = "its static pod has been given more since it ended"
    UNKNOWN = "its phase is not known"
    LISTED_TWICE = "its name is listed twice"

    @property
    def may_be_live(self) -> bool:
        """Whether the pod may still run, so that its holdings count as taken."""
        return self is not Status.TERMINATED

    @property
    def is_surely_live(self) -> bool:
        """Whether the pod is known to be live. Only such a pod may be blamed for a fault."""
        return self in (Status.LIVE, Status.STILL_RUNNING, Status.NAME_REUSED)


class Action(StrEnum):
    KEEP = "keep"
    DROP = "drop"
    EMPTY = "empty"
    ADD = "add"
    SPLIT = "split"
    RECOUNT = "recount"
    INSERT = "insert"
    MARK = "mark"
    CARRY = "carry"
    CARRIED = "carried"


class Outcome(NamedTuple):
    listed: Entry | None  # None if only the shim lists the pod.
    served: Entry | None  # None if the pod is left out.
    pod: Pod | None
    status: Status
    changes: tuple[tuple[Action, str], ...] = ()
    added: Containers = ()  # Containers that the kubelet does not list, by name.
    pooled: Holdings = NOTHING  # What the pod holds as a whole and no container listed.
    counted_once: Holdings | None = None  # What is listed, if containers repeat the pod's.
    carrier: PodKey | None = None  # The pod under which exporters find this pod's holdings.

    @property
    def entry(self) -> Entry:
        entry = self.listed or self.served
        assert entry
        return entry

    @property
    def key(self) -> PodKey:
        return self.pod.key if self.pod else self.entry.key

    @property
    def possible_holder(self) -> Pod | None:
        """The pod whose hidden holdings count: in doubt, it is alive."""
        return None if self.status in (Status.TERMINATED, Status.LISTED_TWICE) else self.pod

    @property
    def held(self) -> Holdings:
        """All that is served for the pod, with its memory split by zone."""
        return self.served.read_holdings() if self.served else NOTHING

    @property
    def hidden(self) -> Holdings:
        """The part of `held` that the kubelet does not list."""
        if not (self.served and self.added):
            return self.pooled
        names = {name for name, _ in self.added}
        added = [held for name, held in self.served.containers if name in names]
        return holdings.combine([self.pooled, *added])

    @property
    def as_listed(self) -> Holdings:
        return self.counted_once or (self.listed.holdings if self.listed else NOTHING)

    @property
    def as_granted(self) -> Holdings:
        """All that the pod holds, with its memory blocks as the kubelet granted them."""
        if not self.changes:
            return self.as_listed
        parts = [self.as_listed, *(held for _, held in self.added)]
        if not self.entry.pod_level:  # Else the listed holdings include it.
            parts.append(self.pooled)
        return holdings.combine(parts)

    @property
    def action(self) -> Action:
        return self.changes[0][0] if self.changes else Action.KEEP

    @property
    def reason(self) -> str:
        reasons = [reason for _, reason in self.changes]
        if not reasons or self.status not in (Status.LIVE, Status.TERMINATED):
            reasons.insert(0, self.status.value)
        return "; ".join(reasons)

    def is_unknown_in(self, state: NodeState) -> bool:
        """Whether the watch lacks the pod, and no GET has told of its name either."""
        return not self.pod and self.key not in state.lookups

    def changed(
        self,
        served: Entry | None,
        action: Action,
        reason: str,
        *,
        added: Containers = (),
        pooled: Holdings | None = None,
    ) -> "Outcome":
        return self._replace(
            served=served,
            changes=(*self.changes, (action, reason)),
            added=self.added + added,
            pooled=pooled or self.pooled,
        )


@dataclass(frozen=True, eq=False)
class Listing:
    """What one socket serves: an outcome for each pod, and the List that they make."""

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
        """The encoded List, made from the reply that this listing is for, or an equal one."""
        reply = reply or self.reply
        assert reply == self.reply
        return reply.parts(self._replaced, self._inserted)

    @cached_property
    def _replaced(self) -> dict[Entry, Entry | None]:
        return {o.listed: o.served for o in self.outcomes if o.listed and o.served is not o.listed}

    @cached_property
    def _inserted(self) -> list[Entry]:
        return [each.served for each in self.outcomes if each.served and not each.listed]

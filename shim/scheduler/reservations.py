"""A reservation is room on one node for one pod that is not bound yet.

A node's reservations have one order: the chosen pods, and then the others by priority. Among
equals, those that have preempted come first, and then the oldest. A pod passes only if it leaves
room for the reservations that are ahead of it, so no two pods can block each other.

Take zones with 7 and 5 free CPUs, and reservations of 7, 6 and 3 in that order. The first gets zone
0. The second then fits nowhere, so it keeps nothing. The third gets zone 1. A new pod of 2 CPUs is
refused, though 2 are left: the kubelet would admit it first, into zone 0, and the 7 would not fit.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from shim.admission.state import KubeletState, key_of
from shim.model.pods import PodKey
from shim.scheduler.replay import Replay
from shim.scheduler.shapes import Shape

Rank = tuple[float, int, float, str]  # The pod with the lower rank is ahead.
FIRST: Rank = (float("-inf"), 0, 0, "")
LAST: Rank = (float("inf"), 0, 0, "")


class Kind(StrEnum):
    """The kinds of reservation, in the order in which their pods will be bound."""

    CHOSEN = "chosen"  # kube-scheduler has chosen the node, and has yet to bind the pod.
    WAITING = "waiting"  # The pod was refused, and room for it has come since.
    PREEMPTED = "preempted"  # The room will come when the pods that are leaving have gone.


_TURNS = {kind: turn for turn, kind in enumerate(Kind)}


@dataclass(frozen=True, eq=False, slots=True)
class Reservation:
    kind: Kind
    shape: Shape
    victims: frozenset[str] = frozenset()  # By UID. The watch may not show them leaving yet.
    node: str = ""  # A reservation that is only being tried has no node, pod or rank.
    pod: PodKey | None = None
    rank: Rank = LAST


def rank_of(kind: Kind, priority: int, since: float, uid: str) -> Rank:
    if kind is Kind.CHOSEN:
        return float("-inf"), 0, since, uid
    return -priority, 0 if kind is Kind.PREEMPTED else 1, since, uid


class Room:
    """One state of a kubelet, as the reservations of its node divide it."""

    def __init__(self, replay: Replay, state: KubeletState, leaving: Collection[PodKey]) -> None:
        self._replay = replay
        self._state = state
        self._leaving = leaving

    def has_place_for(self, newcomer: Reservation, ahead: Sequence[Reservation]) -> bool:
        """Whether the newcomer fits beside each reservation ahead that would fit without it."""
        if self._holds([*ahead, newcomer]):
            return True
        honoured: list[Reservation] = []
        for each in ahead:
            if self._holds([*honoured, each]):
                honoured.append(each)
        return len(honoured) < len(ahead) and self._holds([*honoured, newcomer])

    def _holds(self, reservations: list[Reservation]) -> bool:
        victims = (key_of(uid) for each in reservations for uid in each.victims)
        in_turn = sorted(reservations, key=lambda each: _TURNS[each.kind])
        return self._admits_all(self._state, in_turn, {*self._leaving, *victims})

    def _admits_all(self, state: KubeletState, queue: list[Reservation], gone: set[PodKey]) -> bool:
        """Whether the whole queue is admitted, in every order in which chosen pods may come."""
        if queue[0].kind is Kind.PREEMPTED and gone:
            state, gone = self._replay.without(state, gone), set()
        chosen = {each.shape.key: each for each in queue if each.kind is Kind.CHOSEN}
        for first in chosen.values() or queue[:1]:
            if self._replay.judge(state, first.shape).cause:
                return False
            rest = [each for each in queue if each is not first]
            outcomes = self._replay.after(state, first.shape) if rest else ()
            if not all(self._admits_all(after, rest, gone) for after in outcomes):
                return False
        return True

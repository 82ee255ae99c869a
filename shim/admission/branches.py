"""Where the kubelet might go several ways, a run follows one branch and notes the others."""

from collections import deque
from enum import Enum
from typing import NamedTuple

from shim.model.release import Release


class _Change(NamedTuple):
    last_without: Release  # A release between this and the next may have it, by a backport.
    first_with: Release
    text: str


class Behaviour(Enum):
    """What kubelets do only since some release, oldest first. Nothing but the version tells."""

    KEEPS_MEMORY_GROUPS = _Change(
        Release(30, 3),
        Release(32),
        "before 1.32, it lets a block break the memory manager's groups",
    )
    NARROWS_DEVICE_HINTS = _Change(
        Release(34, 9),
        Release(35, 6),
        "from 1.35.6 on, a device's hints have only zones with such a device",
    )
    DISTRIBUTES_OVER_THE_HINT = _Change(
        Release(37, 999),
        Release(38),
        "from 1.38 on, it distributes CPUs over all hinted zones, and never hangs in that",
    )


class Fork(NamedTuple):
    """A run that is still to be made."""

    branches: tuple[int, ...] = ()  # To follow in turn. Later choices take their first branch.
    cause: str = ""  # What the last of those branches depends on.


class Branches:
    def __init__(self, fork: Fork, release: Release | None) -> None:
        self.not_followed: list[Fork] = []
        self.are_all_noted = True  # False once the kubelet had a choice that cannot be listed.
        self._known = release
        self._to_follow = deque(fork.branches)
        self._followed: list[int] = []
        self._release: dict[Behaviour, bool] = {}

    def choose(self, branches: int, cause: str) -> int:
        """The index of the branch that this run follows. The others are noted for later runs."""
        if branches < 2:
            return 0
        if self._to_follow:
            index = self._to_follow.popleft()
        else:
            index = 0
            self.not_followed += [Fork((*self._followed, n), cause) for n in range(1, branches)]
        self._followed.append(index)
        return index

    def kubelet_has(self, behaviour: Behaviour) -> bool:
        """One run is of one release, which has every older behaviour too."""
        last_without, first_with, text = behaviour.value
        if self._known and not last_without < self._known < first_with:
            return self._known >= first_with
        if behaviour not in self._release:
            history = list(Behaviour)
            at = history.index(behaviour)
            if self.choose(2, f"the kubelet's release: {text}") == 0:
                self._release |= dict.fromkeys(history[: at + 1], True)
            else:
                self._release |= dict.fromkeys(history[at:], False)
        return self._release[behaviour]

"""What a refused pod is told. kube-scheduler counts the nodes of each text into one message.

It writes each message that has changed to its pod, within its rate limit, and schedules nothing
meanwhile. One shim that goes away changes the message of every waiting pod. So only some messages
may change in a second, and the other pods keep theirs until they are tried again.
"""

from collections import Counter
from collections.abc import Callable, Mapping

from shim.base.sharing import shared
from shim.scheduler.causes import Cause
from shim.scheduler.pending import PendingPod

_BURST = 20


class Messages:
    def __init__(self, gap: float, clock: Callable[[], float]) -> None:
        self._gap = gap
        self._clock = clock
        self._next_change = float("-inf")

    def texts(self, pod: PendingPod, refused: Mapping[str, Cause]) -> dict[str, str]:
        """The text for each node."""
        counts = tuple(sorted((c.text, n) for c, n in Counter(refused.values()).items()))
        could_stay = sum(count for _, count in pod.told) == len(refused)
        if counts != pod.told and could_stay and not self._may_change():
            as_before = (text for text, count in pod.told for _ in range(count))
            return dict(zip(refused, as_before, strict=True))
        pod.told = shared(counts)
        return {name: cause.text for name, cause in refused.items()}

    def _may_change(self) -> bool:
        now = self._clock()
        if self._next_change > now:
            return False
        self._next_change = max(self._next_change, now - _BURST * self._gap) + self._gap
        return True

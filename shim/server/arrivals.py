"""Pods that take from a zone, and were bound or admitted moments ago.

A scheduler that takes new figures forgets the pods that it has just bound. So while there is such a
pod, nothing is done to make the fingerprints match. Once the pod has started, the figures have it.
"""

import math
from time import monotonic

from shim.model.pods import Pod, PodKey


class Arrivals:
    def __init__(self, period: float) -> None:
        self._period = period
        self._pending: dict[PodKey, float] = {}  # When each pod's period ends, the latest last.
        self._last_end = -math.inf  # Of the pods that are no longer Pending.

    @property
    def settled_at(self) -> float:
        """A List that is sent from then on has no such pod."""
        return max(self._last_end, next(reversed(self._pending.values()), -math.inf))

    def note(self, key: PodKey, before: Pod | None, pod: Pod | None) -> None:
        if not pod or not pod.pending_for_zones:
            end = min(self._pending.pop(key, -math.inf), monotonic())
            self._last_end = max(self._last_end, end)
        elif not before or (before.uid, before.admitted) != (pod.uid, pod.admitted):
            self._pending.pop(key, None)
            self._pending[key] = monotonic() + self._period

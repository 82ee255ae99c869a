"""Which pods have to go so that another fits: SelectVictimsOnNode of kube-scheduler's preemption.

Take zones of 4 GPUs, a pod that wants 4, and four pods of 2: a and c in one zone, b and d in the
other. All four are taken off, and then put back from the most important on. With a back, the pod
still has the other zone. With b back too it has none, so b is a victim. c is reprieved, and d is
the second victim.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def select(pods: Sequence[T], fits_without: Callable[[list[T]], bool]) -> list[T] | None:
    """The victims, or None if the pod does not fit even without all. The first pod is spared first.

    No single victim of the result could be spared.
    """
    victims = list(pods)
    if not fits_without(victims):
        return None

    def reprieve(start: int, count: int) -> int:
        """Put that run of victims back, as far as the pod still fits. Return how many remain."""
        if fits_without(victims[:start] + victims[start + count :]):
            del victims[start : start + count]
            return 0
        if count == 1:
            return 1
        remaining = reprieve(start, count // 2)
        return remaining + reprieve(start + remaining, count - count // 2)

    # More room is not always better, so a reprieve can make an earlier victim needless.
    before = len(victims) + 1
    while 0 < len(victims) < before:
        before = len(victims)
        reprieve(0, before)
    return victims

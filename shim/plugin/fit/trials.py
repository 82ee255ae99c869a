"""Tries changes on the model of admission, within one budget for them all."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from shim.admission.admit import admit
from shim.admission.hints import Budget, SearchLimitError
from shim.model.pods import PodKey, PodSpec
from shim.plugin.fit.question import Question

_STEPS_FOR_EACH = 5_000


class Change(NamedTuple):
    text: str  # Completes "It would fit if you ...".
    limits: Mapping[str, int] = {}  # The most that any container may then ask for.
    remove: Sequence[PodKey] = ()
    containers: Mapping[str, Mapping[str, str]] = {}  # New quantities, by container and resource.


class Trials:
    def __init__(self, question: Question, *, steps: int) -> None:
        self.question = question
        self.cut_short = False
        self._steps = steps

    def fits(self, spec: PodSpec, without: Collection[PodKey] = ()) -> bool:
        """Whether the pod is admitted whichever way the kubelet goes."""
        if self._steps <= 0:  # Making the state would cost more than the steps that are left.
            self.cut_short = True
            return False
        state = self.question.state.without(set(without))
        allowance = min(self._steps, _STEPS_FOR_EACH)
        budget = Budget(allowance)
        try:
            verdicts = admit(state, spec, self.question.config, budget)
        except SearchLimitError:
            self.cut_short = True
            return False
        finally:
            self._steps -= allowance - budget.left
        self.cut_short |= not verdicts.complete
        return verdicts.complete and verdicts.worst.admitted


def last(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """The highest number for which `holds` is true, by bisection. It must be true for `low`."""
    while low < high:
        middle = (low + high + 1) // 2
        if holds(middle):
            low = middle
        else:
            high = middle - 1
    return low

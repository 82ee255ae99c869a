"""Admissions within a budget of steps."""

from contextlib import suppress
from dataclasses import replace

from shim.admission.hints import Budget
from shim.admission.state import key_of
from shim.feed import state_format
from shim.model.pods import Pod
from shim.scheduler.replay import Replay, UnforeseenError
from tests.support.first_fit import GPU, Ask, FirstFit, spec_of


def test_a_budget_that_runs_out_never_leaves_a_part_of_the_outcomes():
    """With three unhealthy GPUs in one zone, six would fit a zone, and the pod is rejected."""
    report = state_format.parse(FirstFit(gpus=3, policy="restricted", pins_cpus=False).state({}, 1))
    state, found = replace(report.state, capacity={GPU: 9}), set()
    for steps in range(100):
        replay = Replay(report.config, Budget(steps))
        with suppress(UnforeseenError):
            outcomes = replay.outcomes(state, spec_of(Ask(1, 6)), Pod(key_of("p"), "p"))
            found.add(frozenset(len(each.taken.devices) for each in outcomes))
    assert found == {frozenset([0, 6])}

"""A kubelet's state on its way from a shim to the extender."""

import random
from collections import Counter

import pytest

from shim.admission.state import Report
from shim.api import state_pb2 as wire
from shim.base.errors import FormatError
from shim.feed import state_format
from shim.model.kubelet_config import KubeletConfig, Policy, Scope
from shim.plugin.inspection import Inspection
from shim.scheduler.node import Node
from shim.scheduler.shapes import Shape
from shim.snapshots import archive, snapshot_format
from tests.support.first_fit import Ask, FirstFit, spec_of
from tests.support.harness import RECORDINGS, SITUATIONS

CONFIG = KubeletConfig(
    Policy.RESTRICTED, Scope.POD, True, frozenset("a"), frozenset("b"), gates={"CPUManager": True}
)


@pytest.mark.parametrize("situation", SITUATIONS)
def test_a_real_kubelets_state_arrives_whole(situation):
    node = Inspection(snapshot_format.parse(archive.read_directory(RECORDINGS / situation)))
    sent = node.kubelet_state
    report = state_format.parse(
        state_format.Encoder().encode(Report(sent, CONFIG, 7, admitting=True))
    )
    assert (report.config, report.pods_version, report.admitting) == (CONFIG, 7, True)
    for name in (
        "topology",
        "free_cpus",
        "free_memory",
        "free_devices",
        "all_devices",
        "memory_groups",
    ):
        assert getattr(report.state, name) == getattr(sent, name)


def test_a_zone_past_the_limit_is_refused():
    state = wire.State.FromString(FirstFit().state({}, 1))
    state.cells[2**31].values.append(0)
    with pytest.raises(FormatError, match="past the limit of 1024"):
        state_format.parse(state.SerializeToString())


def test_a_damaged_state_is_refused_or_can_be_judged():
    chance, kubelet = random.Random(0), FirstFit()
    kubelet.admit("a", [Ask(3, 2)])
    outcomes, whole = Counter(), kubelet.state(kubelet.held, 1)
    for _ in range(1500):
        data, node = bytearray(whole), Node()
        data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            report = state_format.parse(bytes(data))
        except FormatError:
            outcomes["refused"] += 1
            continue
        if not isinstance(report, str):
            node.receive(report)
            node.assume("b", spec_of(Ask(2, 1)))
            cause = node.judge(Shape.of(spec_of(Ask(1, is_init=True), Ask(3, 1)))).cause
            outcomes["no" if cause else "yes"] += 1
    assert outcomes.keys() == {"refused", "no", "yes"}

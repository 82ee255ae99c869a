"""Under --match-scheduler, the exporter's set of pods is the scheduler's."""

import json
from dataclasses import replace

import pytest

from shim.api import v1_pb2 as v1
from shim.base.modes import InformerMode, Mode
from shim.corrections import fingerprint
from shim.corrections.decision import Options, decide
from shim.corrections.scheduler import is_counted
from shim.kubelet.replies import parse_reply
from shim.model.pods import Pod, PodKey
from shim.model.state import NodeState
from shim.plugin.inspection import Inspection
from shim.snapshots import archive, snapshot_format
from tests.support import exporter
from tests.support.harness import RECORDINGS, SITUATIONS, truth
from tests.support.nodes import corrected, listing

METHODS = ("all", "with-exclusive-resources")


def parsed(decision):
    return v1.ListPodResourcesResponse.FromString(decision.encode()).pod_resources


@pytest.mark.parametrize("situation", SITUATIONS)
@pytest.mark.parametrize("mode", InformerMode)
@pytest.mark.parametrize("method", METHODS)
def test_exporter_and_scheduler_count_the_same_recorded_pods_and_the_zones_stay_exact(
    situation, mode, method
):
    files = archive.read_directory(RECORDINGS / situation)
    state = Inspection(snapshot_format.parse(files)).state
    pods = parsed(decide(state, Options(match_scheduler=mode, split_memory=True)).for_exporters)
    counted = exporter.schedulers(json.loads(files["pods.json"])["items"], mode, method)
    if (situation, mode) == ("1.31.4/marked-failed", "shared"):  # No pod runs that could carry.
        counted = [("default", "still-running")]
    assert exporter.fingerprinted(pods, method) == counted
    if expected := truth(situation)["free"]:
        allocatable = v1.AllocatableResourcesResponse.FromString(files["allocatable.pb"])
        free = exporter.free(allocatable, pods, {0: range(8), 1: range(8, 16)})
        assert {str(zone): left for zone, left in free.items()} == expected


def pod_object(name, phase, **requests):
    resources = {"requests": requests, "limits": requests}
    init = {"name": "init", "resources": resources}
    return {
        "metadata": {"namespace": "x", "name": name, "uid": name},
        "spec": {"containers": [{"name": "app", "resources": resources}], "initContainers": [init]},
        "status": {"phase": phase},
    }


def entry(name):
    return {"namespace": "x", "name": name, "containers": [{"name": "app"}]}


NODE = [
    pod_object("guaranteed", "Running", cpu="500m", memory="1Gi"),
    pod_object("licensed", "Running", **{"example.com/licence": "1"}),
    pod_object("burstable", "Running", memory="1Gi", **{"kubernetes.io/batteries": "1"}),
    pod_object("pending", "Pending", cpu="1", memory="1Gi"),
    pod_object("odd", "Unknown"),
    pod_object("listed", "Succeeded"),
    pod_object("unlisted", "Failed", cpu="1", memory="1Gi"),
    pod_object("unlisted-live", "Running", cpu="1", memory="1Gi"),
]
LISTED = listing(
    *map(entry, ("guaranteed", "licensed", "burstable", "pending", "odd", "listed", "gone"))
)


def test_each_action_has_its_reason_and_no_live_pod_is_made_up():
    decision = corrected(LISTED, NODE, match=InformerMode.DEDICATED)
    uncounted = "it holds nothing, and the scheduler does not count it"
    marked = "the scheduler takes it for exclusive, so it gets a block of size 0"
    assert {key.name: (each.action, each.reason) for key, each in decision.by_key.items()} == {
        "guaranteed": ("mark", marked),
        "licensed": ("mark", marked),
        "burstable": ("keep", "live"),
        "pending": ("mark", marked),
        "odd": ("keep", "live"),
        "listed": ("empty", "terminated, but the scheduler counts it"),
        "gone": ("drop", f"its phase is not known; {uncounted}"),
        "unlisted": ("insert", f"terminated and not listed, but the scheduler counts it; {marked}"),
    }
    empty_block = {"memory_type": "memory", "size": 0, "topology": {"nodes": [{"ID": 0}]}}
    containers = [{"name": "app", "memory": [empty_block]}]
    assert parsed(decision)[-1] == v1.PodResources(
        namespace="x", name="unlisted", containers=containers
    )


def test_the_empty_block_is_in_a_zone_that_the_node_has():
    state = {"policyName": "Static", "machineState": {"8": {"cells": [8]}, "2": {"cells": [2]}}}
    files = {"memory_manager_state": json.dumps(state).encode()}
    marked = corrected(LISTED, NODE, files, match=InformerMode.SHARED).entries[0]
    assert marked.holdings.zones({}) == (2,)


@pytest.mark.parametrize("mode", InformerMode)
def test_nothing_changes_in_a_dry_run_without_phases_or_under_a_wrong_node_name(mode):
    assert corrected(LISTED, NODE, mode=Mode.KEEP, match=mode).encode() == LISTED
    assert corrected(LISTED, [pod_object("other", "Failed")], match=mode).encode() == LISTED
    blind = decide(NodeState(parse_reply(LISTED)), Options(match_scheduler=mode))
    assert blind.for_exporters.encode() == LISTED


def test_the_fingerprint_is_the_one_that_the_exporters_library_computes():
    keys = [PodKey("default", "web"), PodKey("podresources-shim", "shim")]
    assert fingerprint.of(keys) == fingerprint.of(reversed(keys)) == "pfp0v001987980c95faebe2d"


@pytest.mark.parametrize(
    ("requests", "expected"),
    [
        ({"cpu": "1", "memory": "1"}, True),
        ({"cpu": "500m", "memory": "1"}, True),
        ({"cpu": "2"}, False),
        ({"cpu": "0", "memory": "0"}, False),
        ({"example.com/licence": "0"}, True),
    ],
)
def test_what_the_scheduler_takes_for_exclusive_is_marked(requests, expected):
    pods = [pod_object("a", "Running", **requests)]
    (served,) = corrected(listing(entry("a")), pods, match=InformerMode.SHARED).entries
    assert served.is_in_a_zone is expected


@pytest.mark.parametrize(
    ("requests", "expected"),
    [
        ({"cpu": "1"}, True),
        ({"cpu": "1500m"}, False),
        ({"cpu": "0"}, False),
        ({"ephemeral-storage": "1"}, False),
    ],
)
def test_a_pod_that_is_guaranteed_as_a_whole_is_exclusive_by_its_containers(requests, expected):
    """With pod-level resources, a Guaranteed pod's containers need not ask for memory."""
    pod = pod_object("a", "Running", **requests)
    pod["spec"]["resources"] = {"limits": {"cpu": "2", "memory": "1Gi"}}
    pod["status"]["qosClass"] = "Guaranteed"
    (served,) = corrected(listing(entry("a")), [pod], match=InformerMode.SHARED).entries
    assert served.is_in_a_zone is expected


@pytest.mark.parametrize("phase", ["Running", "Succeeded"])
@pytest.mark.parametrize("names", [["x", "y"], []])
def test_the_first_listed_container_gets_the_empty_block(phase, names):
    listed = {"namespace": "x", "name": "a", "containers": [{"name": name} for name in names]}
    pods = [pod_object("a", phase, cpu="1", memory="1Gi")]
    files = {"cpu_manager_state": b'{"policyName": "static", "defaultCpuSet": "0-3"}'}
    decision = corrected(listing(listed), pods, files, match=InformerMode.DEDICATED)
    expected = v1.PodResources(**listed)
    first = expected.containers[0] if names else expected.containers.add()
    first.memory.add(memory_type="memory", topology={"nodes": [{"ID": 0}]})
    assert list(parsed(decision)) == [expected]
    (outcome,) = decision.outcomes
    assert (outcome.listed.key, outcome.pod.uid) == (PodKey("x", "a"), "a")
    assert outcome.served.key == PodKey("x", "a")


def test_a_pod_whose_phase_is_unknown_stays_in_either_mode():
    for mode in InformerMode:
        pods = [pod_object("a", "Unknown", cpu="1", memory="1Gi")]
        assert corrected(listing(entry("a")), pods, match=mode).encode() == listing(entry("a"))


def test_a_deleted_pod_is_not_counted():
    pod = Pod(PodKey("x", "a"), "a", "Succeeded")
    assert is_counted(pod, InformerMode.DEDICATED)
    assert not is_counted(replace(pod, deleted=True), InformerMode.DEDICATED)


def test_a_failed_pod_whose_container_still_runs_is_not_passed_off_as_holding_nothing():
    marked = pod_object("marked", "Failed", cpu="1", memory="1Gi")
    marked["status"]["containerStatuses"] = [{"name": "app", "state": {"running": {}}}]
    assert list(parsed(corrected(listing(), [marked], match=InformerMode.DEDICATED))) == []

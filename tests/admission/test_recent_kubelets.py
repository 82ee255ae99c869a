"""What kubelets from 1.34 on do, through `fit` and through the extender alike.

The expected verdicts are those of the 1.36.3 recordings, of the cases, and of the kubelet's source.
"""

import json
import shutil

import pytest
import yaml

from shim.admission.state import Report
from shim.base.timing import Timing
from shim.feed import state_format
from shim.plugin.inspection import Inspection
from shim.scheduler import objects
from shim.scheduler.cluster import Cluster
from shim.scheduler.queue import Queue
from shim.snapshots import archive, snapshot_format
from tests.support.harness import CASES, RECORDINGS

POD_LEVEL, LEFTOVERS = RECORDINGS / "1.36.3/pod-level", RECORDINGS / "1.36.3/init-leftovers"
DISTRIBUTE, LAUNCHER = CASES / "distribute-hangs-kubelet", CASES / "launcher-on-34-zones"
TWO_CPUS = {"cpu": "2", "memory": "64Mi"}
GATE = "PodLevelResourceManagers"


def extenders_refusal(directory, pod):
    """Why the extender, fed as by that node's shim and its API server, refuses the pod."""
    node = Inspection(snapshot_format.parse(archive.read_directory(directory)))
    report = Report(node.kubelet_state, node.kubelet_config, 0)
    cluster = Cluster(Timing(), lambda: 0, "ours")
    found, status = objects.parse_node((directory / "node.json").read_bytes())
    cluster.put_node(found, status)
    queue = Queue(cluster)
    for each in json.loads((directory / "pods.json").read_text())["items"]:
        if each["status"]["phase"] != "Pending":
            queue.observe(objects.parse_pod(json.dumps(each).encode()))
    cluster.node(found.name).receive(state_format.parse(state_format.Encoder().encode(report)))
    pod = json.loads(json.dumps(pod))
    pod["metadata"] |= {"namespace": "default", "uid": "new"}
    for each in (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ())):
        wanted = each.setdefault("resources", {})
        wanted["requests"] = wanted.get("limits", {}) | wanted.get("requests", {})
    seen = objects.parse_pod(json.dumps(pod).encode())
    if not seen.needs_zones:
        return ""
    cause = queue.filter(seen, [found.name], lambda: True).refused.get(found.name)
    return cause.text if cause else ""


@pytest.fixture
def fit(in_process, tmp_path):
    def run(directory, pod):
        (tmp_path / "pod.json").write_text(json.dumps(pod))
        _, out, _ = in_process("fit", "-f", tmp_path / "pod.json", "--from", directory, "-ojson")
        return json.loads(out)

    return run


@pytest.fixture
def changed(tmp_path):
    def copy(directory, *, version=None, **settings):
        target = shutil.copytree(directory, tmp_path / "node", dirs_exist_ok=True)
        config, node = (
            json.loads((target / name).read_text()) for name in ("kubelet-config.json", "node.json")
        )
        config.get("kubeletconfig", config).update(settings)
        if version is not None:
            node["status"]["nodeInfo"]["kubeletVersion"] = version
        (target / "kubelet-config.json").write_text(json.dumps(config))
        (target / "node.json").write_text(json.dumps(node))
        return target

    return copy


def manifest(*limits, **spec):
    containers = [{"name": f"c{n}", "resources": {"limits": each}} for n, each in enumerate(limits)]
    return {"kind": "Pod", "metadata": {"name": "new"}, "spec": {"containers": containers, **spec}}


def pooled(*limits, **whole):
    return manifest(*limits, resources={"requests": whole, "limits": whole})


def written(path):
    return yaml.safe_load(path.read_text())


def gist(answer):
    return answer["reason"], answer["certain"]


@pytest.mark.parametrize("directory", [POD_LEVEL, LEFTOVERS], ids=lambda path: path.name)
def test_both_give_the_kubelets_verdict_on_each_probe(directory, fit):
    probes = json.loads((directory / "verdicts.json").read_text())["probes"]
    assert {probe["admitted"] for probe in probes} == {True, False}
    for probe in probes:
        answer = fit(directory, probe["pod"])
        zones = {each["name"]: each["zones"] for each in answer["containers"] if each["zones"]}
        assert (*gist(answer), zones) == (probe["reason"], True, probe["zones"]), probe["pod"]
        if not probe["reason"].startswith("OutOf"):  # kube-scheduler checks the totals.
            refusal = extenders_refusal(directory, probe["pod"])
            assert (not refusal) == probe["admitted"], (refusal, probe["pod"])
            assert "not modelled" not in refusal


@pytest.mark.parametrize(
    ("policy", "reason"),
    [("single-numa-node", "TopologyAffinityError"), ("best-effort", "EmptyPodSharedPoolError")],
)
def test_containers_that_leave_nothing_of_the_pods_cpus_to_share(fit, changed, policy, reason):
    node, pod = (
        changed(POD_LEVEL, topologyManagerPolicy=policy),
        pooled(TWO_CPUS, {}, cpu="2", memory="1Gi"),
    )
    assert gist(fit(node, pod)) == (reason, True)
    assert "leave the others none" in extenders_refusal(node, pod)


def test_with_the_gate_unset_pod_level_resources_are_certainly_not_pinned(fit, changed):
    pod = pooled({}, cpu="9", memory="64Mi")  # No zone has that many.
    node = changed(POD_LEVEL, featureGates={}, version="v1.37.1")
    shutil.copy(LEFTOVERS / "node.json", node)
    assert (gist(fit(node, pooled({}, **TWO_CPUS))), extenders_refusal(node, pod)) == (
        ("", True),
        "",
    )
    later = changed(POD_LEVEL, featureGates={}, version="v1.38.0")
    assert not fit(later, pooled({}, **TWO_CPUS))["certain"]
    assert GATE in extenders_refusal(later, pod)


def test_under_the_container_scope_a_container_that_shares_is_not_modelled(fit, changed):
    node, pod = changed(POD_LEVEL, topologyManagerScope="container"), pooled({}, **TWO_CPUS)
    assert (fit(node, pod)["certain"], "not modelled" in extenders_refusal(node, pod)) == (
        False,
        True,
    )
    whole = pooled(TWO_CPUS, **TWO_CPUS)
    answer = fit(node, whole)
    assert (gist(answer), answer["containers"][0]["exclusive_cpus"]) == (("", True), 2)
    assert extenders_refusal(node, whole) == ""


@pytest.mark.parametrize(("version", "cpus"), [("v1.33.4", 2), ("v1.36.3", 0), ("v1.37.0", 2)])
def test_empty_resources_unpin_a_pod_from_1_34_to_1_36(fit, changed, version, cpus):
    answer = fit(changed(POD_LEVEL, version=version), manifest(TWO_CPUS, resources={}))
    assert (answer["certain"], answer["containers"][0]["exclusive_cpus"]) == (True, cpus)


@pytest.mark.parametrize("qos", ["BestEffort", "Guaranteed"])
def test_the_extender_goes_by_the_class_of_a_pod_with_empty_resources(qos):
    pod = manifest({"cpu": "9", "memory": "64Mi"}, resources={}) | {"status": {"qosClass": qos}}
    assert bool(extenders_refusal(POD_LEVEL, pod)) == (qos == "Guaranteed")


def test_the_extender_skips_a_resource_whose_plugin_has_given_way_to_dra():
    directory = CASES / "dra-replaces-plugin"
    pod = manifest({"nvidia.com/gpu": "1"})
    assert extenders_refusal(directory, pod) == ""


def test_the_uncore_option_changes_no_verdict(fit):
    node = CASES / "uncore-option"
    pod = written(node / "pod.yaml")
    assert (gist(fit(node, pod)), extenders_refusal(node, pod)) == (("", True), "")


@pytest.mark.parametrize(
    ("directory", "pod", "version", "hangs"),
    [
        (DISTRIBUTE, DISTRIBUTE / "pod.yaml", "v1.34.3", "loops for ever"),
        (DISTRIBUTE, DISTRIBUTE / "pod.yaml", "v1.38.0-gke.1", ""),
        (DISTRIBUTE, DISTRIBUTE / "even.yaml", "v1.34.3", ""),
        (LAUNCHER / "old", LAUNCHER / "pod.yaml", None, "2^34 sets of zones"),
        (LAUNCHER / "new", LAUNCHER / "pod.yaml", None, ""),
    ],
)
def test_a_pod_that_would_hang_the_kubelet(fit, changed, directory, pod, version, hangs):
    node, pod = changed(directory, version=version), written(pod)
    answer, refusal = fit(node, pod), extenders_refusal(node, pod)
    assert gist(answer) == ("AdmissionHangs" if hangs else "", True)
    assert (bool(refusal), hangs in refusal) == (bool(hangs), True)


def test_with_no_version_to_go_by_the_pod_may_hang_it(fit, changed):
    node, pod = changed(DISTRIBUTE, version=""), written(DISTRIBUTE / "pod.yaml")
    assert gist(fit(node, pod)) == ("AdmissionHangs", False)
    assert extenders_refusal(node, pod)


@pytest.mark.parametrize(("version", "zones"), [("v1.37.2", 1), ("v1.38.0", 8)])
def test_from_1_38_cpus_are_distributed_over_the_whole_hint(fit, changed, version, zones):
    options = {"distribute-cpus-across-numa": "true"}
    node = changed(
        CASES / "reserved-narrows-hint",
        version=version,
        topologyManagerPolicy="best-effort",
        cpuManagerPolicyOptions=options,
    )
    answer = fit(node, manifest({"cpu": "8", "memory": "1Gi", "nvidia.com/gpu": "8"}))
    assert len(answer["containers"][0]["cpu_zones"]) == zones


def test_fit_advises_more_cpus_where_restricted_wants_them_in_more_zones(fit):
    node = CASES / "reserved-narrows-hint"
    assert fit(node, written(node / "pod.yaml"))["changes"][0]["containers"] == {
        "app": {"cpu": "113"}
    }


def test_both_say_that_waiting_cannot_help_and_name_a_policy(fit):
    node = CASES / "never-fits-one-zone"
    pod = written(node / "pod.yaml")
    caveats = " ".join(fit(node, pod)["caveats"])
    assert "waiting cannot help. Under the topology policy restricted" in caveats
    assert "the topology policy restricted would admit it" in extenders_refusal(node, pod)


def test_pods_counts_once_what_each_container_of_a_pool_lists(in_process):
    _, out, _ = in_process("pods", "pooled", "--from", POD_LEVEL)
    assert "zone 0: cpu 2, memory 256Mi" in out

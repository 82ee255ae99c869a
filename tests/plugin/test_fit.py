"""`fit`, on what real kubelets did with random pods, and on a live simulated node."""

import json
import shutil

import pytest
import yaml

from shim.api import v1_pb2 as v1
from shim.sim import render
from shim.sim.managers import MI, Container, Managers, Pod
from shim.sim.node import NAME
from tests.support.harness import CASES, NO_OPTIONS, RECORDINGS, ROOT, arguments, command, truth

VERDICTS = sorted(
    str(path.parent.relative_to(RECORDINGS))
    for path in RECORDINGS.glob("*/*/verdicts.json")
    if not (path.parent / "kubelet-config.json").exists()  # test_recent_kubelets.py has those.
)
SINGLE = "--topology-policy=single-numa-node"
LEFTOVERS = RECORDINGS / "1.31.4/init-leftovers"


def manifest(*limits, **more):
    containers = [{"name": f"c{n}", "resources": {"limits": each}} for n, each in enumerate(limits)]
    return {"kind": "Pod", "metadata": {"name": "new"}, "spec": {"containers": containers, **more}}


@pytest.fixture
def fit(in_process, tmp_path):
    def run(source, pod, *flags):
        (tmp_path / "pod.json").write_text(json.dumps(pod))
        status, out, err = in_process(
            "fit", "-f", tmp_path / "pod.json", "--from", source, "-ojson", *flags
        )
        answer = json.loads(out or json.dumps(err))
        return answer if err else answer | {"status": status}

    return run


def gist(outcome):
    zones = {each["name"]: each["zones"] for each in outcome["containers"] if each["zones"]}
    return outcome["admitted"], outcome["reason"], zones


@pytest.mark.parametrize("situation", VERDICTS)
def test_fit_agrees_with_each_verdict_of_a_real_kubelet(situation, fit, tmp_path):
    source = shutil.copytree(RECORDINGS / situation, tmp_path / "node")
    recorded = json.loads((source / "verdicts.json").read_text())
    flags = (f"--topology-policy={recorded['policy']}", f"--topology-scope={recorded['scope']}")
    flags += (NO_OPTIONS,)
    for probe in recorded["probes"]:
        answer, real = (
            fit(source, probe["pod"], *flags),
            (probe["admitted"], probe["reason"], probe["zones"]),
        )
        assert (answer["certain"], gist(answer)) == (True, real), probe["pod"]["metadata"]
        assert answer["status"] == (0 if probe["admitted"] else 1)
        if (situation, probe["pod"]["metadata"]["name"]) != ("1.30.3/shuffled-7", "probe-23"):
            continue
        # Kubelets from 1.32 on reject this pod. That one let it tie both zones into a group, which
        # outlived the pod: the later probes met another node than the recorded one.
        state = json.loads((source / "kubelet/memory_manager_state").read_text())
        for zone in state["machineState"].values():
            zone["cells"] = [0, 1]
        (source / "kubelet/memory_manager_state").write_text(json.dumps(state))


def test_a_rejection_says_what_is_short_who_has_it_and_what_would_help(fit):
    answer = fit(LEFTOVERS, manifest({"cpu": 5, "memory": "64Mi"}), SINGLE)
    assert (answer["reason"], answer["container"], answer["containers"]) == (
        "TopologyAffinityError",
        "c0",
        [],
    )
    (first,), (second,) = (zone["shortfalls"] for zone in answer["zones"])
    assert [(each["resource"], each["free"], each["short"]) for each in (first, second)] == [
        ("cpu", 0, 5),
        ("cpu", 4, 1),
    ]
    assert sum(each["amount"] for each in first["holders"]) == 7
    assert sum(each["hidden"] for each in first["holders"]) == 4
    cut, removal = answer["changes"]
    assert cut["limits"] == {"cpu": 4}
    assert len(removal["remove"]) == 1
    assert gist(fit(LEFTOVERS, manifest({"cpu": 4, "memory": "64Mi"}), SINGLE)) == (
        True,
        "",
        {"c0": [1]},
    )


def test_a_running_pods_own_manifest_asks_for_one_more(fit):
    items = json.loads((LEFTOVERS / "pods.json").read_text())["items"]
    loader = next(each for each in items if each["metadata"]["name"] == "loader")
    assert gist(fit(LEFTOVERS, loader, SINGLE))[2] == {"fetch": [1], "app": [1]}


def test_where_two_resources_are_short_each_is_cut_no_more_than_needed(fit):
    (cut, *_) = fit(LEFTOVERS, manifest({"cpu": 6, "memory": "2Gi"}), SINGLE)["changes"]
    free = truth("1.31.4/init-leftovers")["free"]["1"]
    assert cut["limits"] == {"cpu": free["cpu"], "memory": free["memory"] // MI * MI}


def test_restricted_says_when_resources_need_different_numbers_of_zones(fit):
    pod = manifest({"cpu": 10, "memory": "64Mi"})
    answer = fit(RECORDINGS / "1.31.4/finished-job", pod, "--topology-policy=restricted")
    assert answer["message"].endswith("they need: cpu 2 zones, memory 1 zone")


def test_the_group_rule_is_named_with_the_pod_in_the_way(fit):
    pod = manifest({"cpu": 1, "memory": "9Gi"})
    answer = fit(ROOT / "tests/cases/memory-group-rule", pod, "--topology-policy=best-effort")
    assert answer["reason"] == "UnexpectedAdmissionError"
    assert "single-zone memory of work/small" in answer["zones"][0]["obstacles"][-1]
    assert [(each["limits"], each["remove"]) for each in answer["changes"]] == [
        ({"memory": 8 * 2**30}, []),
        ({}, ["work/small"]),
    ]


def test_the_nodes_totals_are_checked_last_and_only_if_known(fit, tmp_path):
    pod = manifest({"memory": "4Gi"})
    answer = fit(LEFTOVERS, pod, SINGLE)
    assert (answer["reason"], answer["zones"]) == ("OutOfmemory", [])
    assert fit(LEFTOVERS, manifest({"memory": answer["changes"][0]["limits"]["memory"]}), SINGLE)[
        "admitted"
    ]
    answer = fit(ROOT / "tests/snapshots/format-1", pod, SINGLE)
    assert answer["admitted"]
    assert (answer["certain"], "totals, which are not checked" in answer["depends_on"][0]) == (
        False,
        True,
    )


def test_what_is_not_modelled_or_had_to_be_assumed_is_said(fit):
    pod = manifest({"cpu": 1, "memory": "1Mi"}, resourceClaims=[{"name": "gpu"}])
    answer = fit(LEFTOVERS, pod, SINGLE, "--full-pcpus-only")
    assert [each["name"] for each in answer["not_judged"]] == ["kubelet-settings", "claims"]
    assert "full-pcpus-only, which is not checked" in answer["depends_on"][0]
    assert "pass --topology-policy" in fit(LEFTOVERS, pod)


def ask_about_case(fit, name, policy="restricted"):
    pod = yaml.safe_load((CASES / name / "pod.yaml").read_text())
    return fit(CASES / name, pod, f"--topology-policy={policy}")


@pytest.mark.parametrize("case", ["resize-infeasible", "dra-replaces-plugin"])
def test_a_case_that_the_kubelet_admits_is_admitted_from_a_saved_snapshot_too(
    fit, in_process, tmp_path, case
):
    in_process("snapshot", tmp_path / "saved", "--from", CASES / case)
    pod = yaml.safe_load((CASES / case / "pod.yaml").read_text())
    for source in (CASES / case, tmp_path / "saved"):
        answer = fit(source, pod, SINGLE)
        assert (answer["status"], answer["certain"]) == (0, True)


def test_a_pod_whose_own_status_names_a_claim_needs_no_neighbour(in_process, tmp_path):
    source = shutil.copytree(CASES / "dra-replaces-plugin", tmp_path / "node")
    pods = json.loads((source / "pods.json").read_text())
    del pods["items"][0]["status"]["extendedResourceClaimStatus"]
    (source / "pods.json").write_text(json.dumps(pods))
    status, out, _ = in_process("fit", "starting", "--from", source, SINGLE)
    assert (status, "nvidia.com/gpu is not judged" in out) == (0, True)


def test_an_init_container_that_ties_the_pod_down_is_offered_a_fraction(fit):
    change = ask_about_case(fit, "init-ties-zone", "single-numa-node")["changes"][0]
    assert change["containers"] == {"prepare": {"cpu": "900m"}}


def test_an_admission_that_takes_minutes_is_warned_of(fit):
    answer = ask_about_case(fit, "eight-zones-slow-admission")
    assert (answer["status"], f"{255**4:,} combinations" in answer["caveats"][-1]) == (0, True)
    answer = ask_about_case(fit, "eight-zones-slow-admission", "single-numa-node")
    assert "combinations" not in str(answer["caveats"])


def test_what_the_checkpoints_have_lost_is_not_free(fit):
    """By tests/cases/README.md, 1 CPU and 4Gi are."""
    source = CASES / "leak-after-restart"
    for cpus, memory, status in ((1, "4Gi", 0), (2, "4Gi", 1), (1, "5Gi", 1)):
        pod = manifest({"cpu": cpus, "memory": memory})
        answer = fit(source, pod, SINGLE, NO_OPTIONS, "--ignore=node-state")
        assert (answer["status"], bool(answer["zones"])) == (status, bool(status))


CONFIG = """apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodURLHeader: {Authorization: [s3cret]}
topologyManagerPolicy: restricted
topologyManagerScope: pod
cpuManagerPolicyOptions: {distribute-cpus-across-numa: "true", align-by-socket: "false"}
featureGates: {RotateKubeletServerCertificate: true, CPUManagerPolicyBetaOptions: true}
"""
SMALL = manifest({"cpu": 1, "memory": "1Mi"})


def test_each_setting_comes_from_the_first_source_that_has_it(fit, in_process, tmp_path):
    def settings(source, *flags):
        answer = fit(source, SMALL, *flags)
        assert (answer["caveats"], answer["policy_options"]) == (
            [],
            ["distribute-cpus-across-numa"],
        )
        return answer["topology_policy"], answer["topology_scope"], answer["sources"]["policy"]

    given = f"--kubelet-config={tmp_path}/config"
    configz = json.dumps({"kubeletconfig": yaml.safe_load(CONFIG)})
    for text in (configz, f"kind: ClusterConfiguration\n---\n{CONFIG}"):
        (tmp_path / "config").write_text(text)
        assert settings(LEFTOVERS, given) == ("restricted", "pod", "--kubelet-config")
    assert settings(LEFTOVERS, given, SINGLE) == ("single-numa-node", "pod", "a flag")

    saved = tmp_path / "saved"
    in_process("snapshot", saved, "--from", LEFTOVERS, given)
    published = {"zones": [], "topologyPolicies": ["BestEffortContainerLevel"]}
    (saved / "noderesourcetopology.json").write_text(json.dumps(published))
    assert settings(saved) == ("restricted", "pod", "the snapshot")
    kept = (saved / "kubelet-config.json").read_text()
    assert ("s3cret" in kept, "Rotate" in kept) == (False, False)
    (tmp_path / "config").write_text(CONFIG.replace("topologyManagerPolicy: restricted", ""))
    (saved / "kubelet-config.json").unlink()
    assert settings(saved, given) == ("best-effort", "pod", "the NodeResourceTopology")
    assert fit(LEFTOVERS, SMALL, given)["topology_policy"] == "none"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("kind: Pod", "neither a KubeletConfiguration nor a reply of /configz"),
        (CONFIG.replace("restricted", "strict"), "topologyManagerPolicy"),
        (CONFIG.replace('"false"', "maybe"), "align-by-socket is neither true nor false"),
        (CONFIG + "topologyManagerPolicyOptions: {max-allowable-numa-nodes: x}", "not a number"),
    ],
    ids=["kind", "policy", "option", "number"],
)
def test_a_configuration_that_no_kubelet_would_take_is_refused(fit, tmp_path, text, cause):
    (tmp_path / "config").write_text(text)
    assert cause in fit(LEFTOVERS, SMALL, f"--kubelet-config={tmp_path}/config")


def test_every_file_counts_and_so_does_a_directory(in_process, tmp_path):
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(manifest({"cpu": 5, "memory": "1Mi"})))
    (tmp_path / "b.json").write_text(json.dumps(SMALL))
    (tmp_path / "c.yml").write_text(
        "{apiVersion: kubevirt.io/v1, kind: VMI, metadata: {name: vm}, spec: {}}"
    )
    (tmp_path / "notes.txt").write_text("[")
    for words in (
        [f"-f{tmp_path}/{name}" for name in ("a.yaml", "b.json", "c.yml")],
        [f"-f{tmp_path}"],
    ):
        status, out, _ = in_process("fit", *words, "--from", LEFTOVERS, SINGLE, "-ojson")
        answer = json.loads(out)
        assert (status, [each["admitted"] for each in answer["pods"]]) == (1, [False, True])
        assert "the pods that VMI vm may start" in [each["text"] for each in answer["not_judged"]]
    status, _, err = in_process("fit", f"-f{tmp_path}/c.yml", "--from", LEFTOVERS, SINGLE)
    assert (status, "VMI vm" in err) == (2, True)


def test_of_several_pods_the_first_rejected_decides(fit):
    pods = [manifest({"cpu": cpus, "memory": "1Mi"}) for cpus in (1, 5)]
    answer = fit(LEFTOVERS, {"kind": "List", "items": pods}, SINGLE)
    assert [each["admitted"] for each in (answer, *answer["pods"])] == [False, True, False]


@pytest.mark.parametrize(
    ("policy", "limits", "zones"),
    [
        ("single-numa-node", {"cpu": 4, "memory": "1Gi", "a.io/gpu": 1}, [1]),
        ("restricted", {"cpu": 16, "memory": "15Gi"}, [1, 2, 3, 4]),
        ("restricted", {"cpu": 16, "memory": "1Gi"}, None),
        ("best-effort", {"cpu": 40, "memory": "20Gi", "a.io/gpu": 3}, list(range(10))),
    ],
)
def test_29_zones_are_no_obstacle(fit, tmp_path, policy, limits, zones):
    where = [{"nodes": [{"ID": zone}]} for zone in range(29)]
    allocatable = v1.AllocatableResourcesResponse(
        cpu_ids=range(1, 4 * 29),
        memory=[
            {"memory_type": "memory", "size": 2**32 - n, "topology": t} for n, t in enumerate(where)
        ],
        devices=[
            {"resource_name": "a.io/gpu", "device_ids": [str(n)], "topology": t}
            for n, t in enumerate(where)
        ],
    )
    (tmp_path / "allocatable.pb").write_bytes(allocatable.SerializeToString())
    (tmp_path / "list.pb").touch()
    (tmp_path / "pods.json").write_text('{"items": []}')
    for name, content in render.checkpoints(Managers(cpus_per_zone=2 * 29)).items():
        (tmp_path / "kubelet" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "kubelet" / name).write_bytes(content)
    (tmp_path / "topology.json").write_text(
        json.dumps({z: f"{4 * z}-{4 * z + 3}" for z in range(29)})
    )
    answer = fit(tmp_path, manifest(limits), f"--topology-policy={policy}")
    assert gist(answer)[2].get("c0") == zones


async def ask(node, *words, stdin=b""):
    status, out, err = await command("fit", *words, *arguments(node.flags), stdin=stdin)
    return status, " ".join((out + err).split())


async def test_a_pending_or_rejected_pod_is_found_by_name_under_the_published_policy(node):
    attributes = [{"name": "topologyManagerPolicy", "value": "single-numa-node"}]
    node.api.topologies = {NAME: {"zones": [], "attributes": attributes}}
    node.api.put(render.pod_object(Pod("waiting", (Container(cpus=8, memory=MI),)), ""))
    node.reject(Pod("odd", (Container(cpus=3, memory=MI),)), "SMTAlignmentError")
    node.admit(Pod("starting", (Container(cpus=4, memory=MI),)))

    status, text = await ask(node, "waiting")
    assert (status, "be admitted" in text, "container app: zone 1" in text) == (0, True, True)
    status, text = await ask(node, "default/odd")
    assert (status, "be rejected with SMTAlignmentError" in text) == (1, True)
    assert "at most 2 cpu" in text
    assert "it sees the present only" in text
    assert "container app: zone 0" in (await ask(node, "starting"))[1]


@pytest.mark.parametrize(
    ("words", "stdin", "message"),
    [
        ([], b"", "either a pod's name or -f FILE"),
        (["nobody"], b"", "there is no pod default/nobody"),
        (["-f", "/no/such"], b"", "cannot read /no/such"),
        (["-f-"], b"\x1b[2J: [", "cannot use standard input"),
        (["-f-"], b"a: !!bool maybe", "line 1 has a value that is no bool"),
        (["-f-"], b"a: !!timestamp soon", "line 1 has a value that is no timestamp"),
        (["web", "--ignore=all"], b"", "choose from kubelet-settings"),
        (["-f-"], b"#" * 2**21, "past the limit of 1 MiB"),
        (["-f-", "--from=-"], b"", "standard input to itself"),
        (["web", "--topology-scope=node"], b"", "choose from"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_wrong_use_exits_with_2(node, words, stdin, message):
    status, text = await ask(node, *words, SINGLE, stdin=stdin)
    assert (status, message in text, text.isprintable()) == (2, True, True)


@pytest.mark.parametrize("unread", ["kubelet/cpu_manager_state", "pods.json"])
def test_without_an_input_that_decides_it_no_answer_is_certain(fit, tmp_path, unread):
    pod = manifest({"cpu": "5", "memory": "64Mi"})
    assert fit(LEFTOVERS, pod, SINGLE)["admitted"] is False
    source = shutil.copytree(LEFTOVERS, tmp_path / "node")
    (source / unread).unlink()
    answer = fit(source, manifest({"cpu": "4", "memory": "64Mi"}), SINGLE)
    assert (answer["certain"], answer["admitted"]) == (False, False)
    assert [each["admitted"] for each in answer["outcomes"]] == [True, False]
    assert unread in answer["depends_on"][-1]
    assert fit(source, pod, SINGLE)["certain"] is False
    assert fit(source, manifest({"memory": "64Mi"}), SINGLE)["admitted"] is True


def test_a_pod_cannot_go_where_its_device_is_not(fit, tmp_path):
    pod = manifest({"a.io/gpu": 1})
    answer = fit(LEFTOVERS, pod, SINGLE)
    assert (answer["admitted"], answer["certain"], answer["reason"]) == (False, True, "no a.io/gpu")
    source = shutil.copytree(LEFTOVERS, tmp_path / "node")
    (source / "node.json").unlink()
    answer = fit(source, pod, SINGLE)
    assert (answer["admitted"], answer["certain"]) == (False, False)


async def test_memory_is_free_where_the_kubelet_has_not_booked_it(empty_node):
    """As a real 1.31.4 kubelet did, after a block over both zones had gone."""
    empty_node.run(Pod("moved", (Container(memory=1500 * MI),)))
    booked = empty_node.managers.reserved
    booked[0]["memory"], booked[1]["memory"] = 0, 1500 * MI
    empty_node.write_checkpoints()
    wanted = json.dumps(manifest({"cpu": 1, "memory": "1Gi"})).encode()
    status, text = await ask(empty_node, "-f-", SINGLE, NO_OPTIONS, stdin=wanted)
    assert (status, "container c0: zone 0" in text) == (0, True)


def test_devices_with_no_zone_are_said_to_be_unaligned(fit):
    (caveat,) = ask_about_case(fit, "gpus-report-no-zone", "single-numa-node")["caveats"]
    assert caveat.startswith("Nothing aligns its nvidia.com/gpu")


def test_amounts_that_differ_read_differently(fit):
    answer = ask_about_case(fit, "singleton-blocks-wide", "best-effort")
    assert "192639Mi wanted, 192512Mi free" in answer["zones"][1]["obstacles"][0]


async def test_a_rejected_pods_answer_names_its_scheduler_and_its_controller(node):
    pod = node.as_object(node.reject(Pod("w-1", (Container(cpus=9),)), "TopologyAffinityError"))
    pod["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "w", "controller": True}]
    pod["spec"]["schedulerName"] = "volcano"
    node.api.put(pod)
    text = (await ask(node, "w-1", SINGLE))[1]
    assert "Sent by the scheduler volcano" in text
    assert "Made by ReplicaSet/w, which may make more like it" in text


async def test_the_plugin_is_not_said_to_overlook_an_init_container_for_half_a_core(node):
    attributes = [{"name": "topologyManagerPolicy", "value": "single-numa-node"}]
    resources = [{"name": "cpu", "available": "8"}, {"name": "memory", "available": "1Gi"}]
    zones = [{"name": "node-1", "resources": resources}]
    node.api.topologies = {NAME: {"zones": zones, "attributes": attributes}}
    first = {"name": "i", "resources": {"limits": {"cpu": 2, "memory": "1Mi"}}}
    pod = json.dumps(manifest({"cpu": 3, "memory": "1Mi"}, initContainers=[first])).encode()
    text = (await ask(node, "-f-", "--full-pcpus-only", stdin=pod))[1]
    assert ("knows nothing of full-pcpus-only" in text, "ties the pod" in text) == (True, False)

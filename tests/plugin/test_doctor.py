"""`doctor` on the reported cases, on an exporter's output, and as a gate."""

import json
import shutil

import pytest

from shim.corrections import fingerprint
from shim.kubelet.cgroups import read_cgroups
from shim.model.pods import PodKey
from shim.sim import render
from shim.sim.managers import MI, Container, Pod
from shim.sim.node import NAME
from tests.support import exporter
from tests.support.harness import CASES, RECORDINGS, Client, arguments, command, running

POD_LEVEL = {"restart-safety": "it holds CPUs as a whole pod"}
FINDINGS = {
    "whole-cores-before-restart": {"restart-safety": "default/dpdk"},
    "reserved-memory-invalid": {},
    "held-gpu-unhealthy": {"unhealthy-devices": "default/other"},
    "gpus-report-no-zone": {},
    "restricted-not-filtered": {
        "admission-rejections": "4 wanted, 3 free",
        "published-topology": "filters no node whose policy is restricted",
    },
    "small-pod-keeps-wide-group": {},
    "singleton-blocks-wide": {"admission-rejections": "192639Mi wanted, 192512Mi free"},
    "smt-rejection": {"admission-rejections": "whole cores"},
    "memory-group-rule": {
        "admission-rejections": "work/small has a block in zone 0 alone",
    },
    "wide-block-after-delete": {},
    "leak-after-restart": {"checkpoint-consistency": "zone 0: cpu 2, memory 2Gi", **POD_LEVEL},
    "hugepages-kubepods-limit": {"kubepods-memory-limit": "only 32Gi of ordinary memory"},
    "cpus-far-from-gpus": {"misaligned-pods": "spans 8 zones, where 5 would do"},
    "unhealthy-device-held": {"unhealthy-devices": " holds nvidia.com/gpu GPU-"},
    "unhealthy-beside-idle": {"unhealthy-devices": "d/p holds x.io/gpu g0"},
    "crio-empty-sandbox": {},
    "crio-mixed-cpus": {},
    "cgroup-driver-mismatch": {"kubepods-memory-limit": "same cgroup driver"},
    "pod-level-shared-pool": {
        "hidden-resources": "d/p, as a whole, zone 0: cpu 4, memory 2Gi",
        **POD_LEVEL,
    },
    "pod-level-spare": {
        "hidden-resources": "d/p, as a whole, zone 0: cpu 3, memory 1536Mi",
        **POD_LEVEL,
    },
    "pod-level-repeated": POD_LEVEL,
    "resize-infeasible": {},
    "dra-replaces-plugin": {},
    "dra-who-holds-gpu": {},
    "eight-zones-slow-admission": {},
    "init-ties-zone": {
        "hidden-resources": "work/first",
        "admission-rejections": "900m cpu in container prepare",
    },
    "empty-shared-pool": {"checkpoint-consistency": "none is shared"},
    "cpus-added-kubelet-down": {"checkpoint-consistency": "lacks CPUs 4-7 of the machine"},
    "init-memory-before-restart": {"restart-safety": '["work/store-0", "work/store-1"]'},
    "init-device-after-restart": {"admission-rejections": "the cause is init container selftest"},
    "exporter-skips-mixed-pod": {"published-topology": "leaves the CPUs of work/mixed uncounted"},
    "gpus-without-local-cpus": {},
    "gpu-leaked-in-kubelet": {"admission-rejections": "restart the kubelet"},
    "never-fits-one-zone": {},
    "reserved-narrows-hint": {},
    "uncore-option": {},
    "distribute-hangs-kubelet": {},
    "burstable-not-counted": {"published-topology": "No published zone has memory"},
    "shared-gpu-request-refused": {
        "admission-rejections": "maximum request size for shared resources is 1",
    },
}


@pytest.fixture
def run(in_process):
    return lambda name, source, *flags: json.loads(
        in_process(name, "--from", source, "-ojson", *flags)[1]
    )


def finding(report, check):
    (found,) = [each for each in report["findings"] if each["check"] == check]
    return found


def edited(source, tmp_path, name, old, new):
    copy = shutil.copytree(source, tmp_path / "copy", dirs_exist_ok=True)
    text = (copy / name).read_text()
    assert old in text
    (copy / name).write_text(text.replace(old, new))
    return copy


@pytest.mark.parametrize("case", sorted(path.parent.name for path in CASES.glob("*/topology.json")))
def test_each_reported_case_gets_its_finding_and_no_other(run, case):
    report = run("doctor", CASES / case)
    first = {each["check"]: each for each in reversed(report["findings"])}
    assert first.keys() == FINDINGS[case].keys()
    for check, words in FINDINGS[case].items():
        assert words in json.dumps(first[check])


def test_a_device_far_from_its_pods_cpus_is_a_note(run):
    notes = [each["text"] for each in run("doctor", CASES / "gpus-without-local-cpus")["notes"]]
    assert "work/trainer has no CPU near its nvidia.com/gpu in zone 0." in notes


@pytest.mark.parametrize(
    ("case", "flags", "note"),
    [
        ("gpus-report-no-zone", [], "Nothing aligns nvidia.com/gpu"),
        ("gpus-without-local-cpus", [], "The memory manager is off"),
        ("gpus-report-no-zone", ["--topology-policy=none"], "The topologyManagerPolicy is none"),
        ("smt-rejection", [], "The kubelet lists 1 terminated pod, holding nothing"),
    ],
)
def test_what_may_be_meant_is_a_note(run, case, flags, note):
    notes = run("doctor", CASES / case, *flags)["notes"]
    assert [each["text"] for each in notes if each["text"].startswith(note)] != []


def test_an_idle_device_that_has_gone_from_allocatable_is_a_warning(run, tmp_path):
    counts = '"nvidia.com/gpu": "4"', '"nvidia.com/gpu": "6"'
    report = run("doctor", edited(CASES / "held-gpu-unhealthy", tmp_path, "node.json", *counts))
    assert report["findings"][-1]["evidence"] == ["2 of nvidia.com/gpu"]


def test_a_published_policy_that_is_not_the_kubelets_is_a_warning(run, tmp_path):
    change = "kubelet-config.json", "restricted", "best-effort"
    report = run("doctor", edited(CASES / "restricted-not-filtered", tmp_path, *change))
    summary = "The published policy is restricted, and the kubelet's is best-effort."
    assert finding(report, "published-topology")["summary"] == summary


def test_a_pending_resize_is_named_as_the_cause_of_out_of_cpu(run, tmp_path):
    source = shutil.copytree(CASES / "resize-infeasible", tmp_path / "node")
    pods = json.loads((source / "pods.json").read_text())
    metadata = {"name": "late", "namespace": "work", "uid": "late"}
    pods["items"].append(
        {"metadata": metadata, "status": {"phase": "Failed", "reason": "OutOfcpu"}}
    )
    (source / "pods.json").write_text(json.dumps(pods))
    found = finding(run("doctor", source), "admission-rejections")
    assert "has cpu 2, and asks for cpu 4" in " ".join(found["evidence"])
    assert found["remedy"].startswith("While a resize is pending")


@pytest.mark.parametrize(
    ("case", "free"),
    [
        ("leak-after-restart", {"cpu": 1, "memory": 4 * 2**30}),
        ("unhealthy-beside-idle", {"cpu": 8, "memory": 4 * 2**30, "x.io/gpu": 1}),
        *(
            (case.name, {"cpu": 4, "memory": 2 * 2**30})
            for case in sorted(CASES.glob("pod-level-*"))
        ),
    ],
)
def test_zones_has_what_is_really_free_in_the_reported_cases(run, case, free):
    assert {row["resource"]: row["free"] for row in run("zones", CASES / case)["zones"]} == free


def test_zones_notes_memory_that_only_a_wide_pod_can_have(run):
    document = run("zones", CASES / "wide-block-after-delete")
    assert document["zones"][-1]["free"] == 180 * 2**30
    assert "no single-zone pod can have it" in document["notes"][0]


def test_groups_that_contradict_each_other(run, tmp_path):
    copy = shutil.copytree(CASES / "wide-block-after-delete", tmp_path / "copy")
    state = json.loads((copy / "kubelet/memory_manager_state").read_text())
    state["machineState"]["1"]["cells"] = [1]
    (copy / "kubelet/memory_manager_state").write_text(json.dumps(state))
    found = finding(run("doctor", copy), "checkpoint-consistency")
    assert found["evidence"] == ["zone 0 is in the group 0-1, but zone 1 is in 1"]
    assert found["remedy"].startswith(
        "Drain the node, stop the kubelet, delete memory_manager_state"
    )


@pytest.mark.parametrize("cpus", ["2-15", "0-1"])
def test_a_container_that_is_not_held_to_its_cpus(run, tmp_path, cpus):
    report = run(
        "doctor", edited(CASES / "crio-mixed-cpus", tmp_path, "cgroups.txt", ":2-7", f":{cpus}")
    )
    evidence = f"container app of work/dpdk was given CPUs 4-7, and its cgroup has {cpus}"
    assert finding(report, "pinning-lost")["evidence"] == [evidence]


def test_a_pause_container_is_a_finding_only_where_the_runtime_has_a_remedy(run, tmp_path):
    with_pause = edited(
        CASES / "crio-empty-sandbox", tmp_path, "cgroups.txt", "ad062/", "ad062.scope/"
    )
    remedy = finding(run("doctor", with_pause), "exclusive-cpus-shared")["remedy"]
    assert "infra_ctr_cpuset" in remedy
    on_containerd = run("doctor", RECORDINGS / "1.31.4/finished-job")
    assert "exclusive-cpus-shared" in on_containerd["passed"]
    assert "1 pause container may run on exclusive CPUs" in on_containerd["notes"][0]["text"]


def test_a_live_node_leaves_out_empty_cgroups_and_finds_stray_ones(tmp_path):
    pod, stray = (
        f"kubepods/pod{'a' * 32}",
        f"system.slice/containerd.service/kubepods-pod{'b' * 32}.slice:cri:x",
    )
    for path, populated in (("kubepods", 1), (f"{pod}/busy", 1), (f"{pod}/empty", 0), (stray, 1)):
        (tmp_path / path).mkdir(parents=True)
        (tmp_path / path / "cpuset.cpus.effective").write_text("0\n")
        (tmp_path / path / "cgroup.events").write_text(f"populated {populated}\nfrozen 0\n")
    paths = [line.rpartition("/")[0] for line in read_cgroups(tmp_path).splitlines()]
    assert paths == ["kubepods", f"{pod}/busy", stray]


def test_shrinking_init_containers_is_advised_only_where_it_frees_something(run):
    def advised(situation):
        return (
            "no more than the app"
            in finding(run("doctor", RECORDINGS / situation), "hidden-resources")["remedy"]
        )

    assert (advised("1.31.4/init-leftovers"), advised("1.29.4/sidecar")) == (True, False)


def test_a_late_device_plugin_is_not_blamed_on_the_scheduler(run):
    found = finding(run("doctor", RECORDINGS / "1.33.4/restarted"), "admission-rejections")
    assert "the cause is init container prep" in found["remedy"]
    assert "The shim cannot help" in found["remedy"]


CGROUP_CHECKS = "exclusive-cpus-shared,pinning-lost,kubepods-memory-limit"


async def live(node, *words):
    """A simulated node has no cgroups."""
    flags = arguments({**node.flags, "cgroup_root": node.directory})
    status, out, _ = await command("doctor", "-ojson", *words, f"--ignore={CGROUP_CHECKS}", *flags)
    return status, json.loads(out)


def add_loader(node):
    init = Container("i", cpus=6, role="init")
    node.run(Pod("loader", (init, Container(cpus=1, devices=1)), zones=(1,)))


@pytest.mark.parametrize(("cpus", "helps"), [(6, True), (8, False)])
async def test_the_shim_is_advised_only_if_it_would_have_helped(node, cpus, helps):
    add_loader(node)
    node.reject(Pod("greedy", (Container(cpus=cpus, memory=MI),)), "TopologyAffinityError")
    found = finding((await live(node))[1], "admission-rejections")
    assert ("Point the exporter at the shim" in found["remedy"]) == helps
    assert f"zone 1: cpu is short by {cpus - 2}" in " ".join(found["evidence"])


async def test_doctor_as_a_gate_passes_what_a_running_shim_corrects(node):
    node.run(Pod("loader", (Container("i", cpus=6, role="init"), Container(cpus=1)), zones=(1,)))
    node.finish(node.run(Pod("done", (Container(memory=MI),))))
    async with running(node.flags, checkpoints="false"):
        status, report = await live(node, "--fail-on=warning")
        assert (status, [each["corrected"] for each in report["findings"]]) == (1, [True, False])
        assert (await live(node, "--fail-on=critical"))[0] == 0
        status, report = await live(node, "--fail-on=warning", "--ignore=hidden-resources")
        assert (status, report["ignored"][:1], "hidden-resources" in report["passed"]) == (
            0,
            ["hidden-resources"],
            False,
        )
    async with running(node.flags, kubelet_dir=node.root):
        assert [(await live(node, *gate))[0] for gate in ([], ["--fail-on=warning"])] == [0, 0]
    assert (await live(node, "--fail-on=critical"))[0] == 1  # The shim's socket does not answer.
    status, _, err = await command(
        "doctor", "--ignore=terminated", "--from", CASES / "smt-rejection"
    )
    assert (status, "choose from terminated-pods" in err) == (2, True)


async def test_devices_without_their_checkpoint_are_a_fault_of_the_setup(node, shim):
    add_loader(node)
    moved = (node.root / "device-plugins").rename(node.directory / "elsewhere")
    assert "--device-plugins-dir" in finding((await live(node))[1], "setup")["remedy"]
    assert "setup" in (await live(node, f"--device-plugins-dir={moved}"))[1]["passed"]


async def publish(node, socket):
    """As resource-topology-exporter does with its default method."""
    async with Client(socket) as client:
        pods = await client.pods()
        free = exporter.free(await client.allocatable(), pods, node.managers.cpus)
    method = "with-exclusive-resources"
    value = fingerprint.of(PodKey(*key) for key in exporter.fingerprinted(pods, method))
    published = {
        "attributes": [
            {"name": "topologyManagerPolicy", "value": "single-numa-node"},
            {"name": "nodeTopologyPodsFingerprint", "value": value},
            {"name": "nodeTopologyPodsFingerprintMethod", "value": method},
        ],
        "zones": [
            {
                "name": f"node-{zone}",
                "resources": [{"name": n, "available": str(a)} for n, a in left.items()],
            }
            for zone, left in free.items()
        ],
    }
    node.api.topologies = {NAME: published}


async def far_end(node, *words):
    report = (await live(node, *words))[1]
    found = [each for each in report["findings"] if each["check"] == "published-topology"]
    notes = [each["text"] for each in report["notes"] if each["check"] == "published-topology"]
    return notes + [(each["summary"], each["pods"]) for each in found]


TRUE = "The published figures are the true ones."
SATISFIES = "The published fingerprint satisfies informerMode"


async def test_an_exporter_on_the_kubelet_publishes_wrong_figures(node):
    await publish(node, node.kubelet.socket)
    assert await far_end(node) == [
        f"{SATISFIES} Dedicated.",
        ("The published figures are the kubelet's wrong ones.", []),
    ]


async def test_a_shim_that_does_not_match_the_scheduler_stalls_the_default_one(node, shim):
    await publish(node, shim.path)
    assert await far_end(node) == [
        TRUE,
        (f"{SATISFIES} Shared, but not Dedicated.", ["default/job"]),
    ]
    assert await far_end(node, "--match-scheduler=shared") == [TRUE, f"{SATISFIES} Shared."]


async def test_a_shim_that_matches_the_scheduler_passes_until_the_exporter_falls_behind(
    node, tmp_path, run
):
    async with running(node.flags, match_scheduler="dedicated") as shim:
        await publish(node, shim.exporters.path)
        assert await far_end(node) == [TRUE, f"{SATISFIES} Dedicated."]
        await command(
            "snapshot", tmp_path / "saved", *arguments(node.flags), "--match-scheduler=dedicated"
        )
        add_loader(node)
        assert await far_end(node) == [
            ("The published figures are old.", []),
            ("The published fingerprint satisfies neither informerMode, Shared or Dedicated.", []),
        ]
    assert "published-topology" in run("doctor", tmp_path / "saved")["passed"]
    assert [each["action"] for each in run("pods", tmp_path / "saved")["pods"]] == ["empty", "keep"]


async def test_published_topology_is_skipped_without_its_object_or_the_permission(node):
    async def reason():
        return {each["check"]: each["reason"] for each in (await live(node))[1]["skipped"]}[
            "published-topology"
        ]

    node.api.topologies = {}
    assert "no exporter has published" in await reason()
    node.api.allowed.remove("get noderesourcetopologies")
    assert "grant get on noderesourcetopologies" in await reason()


@pytest.mark.parametrize("gate", [[], ["--fail-on=critical"]])
def test_a_check_that_cannot_read_its_input_fails_the_gate(in_process, tmp_path, gate):
    source = shutil.copytree(CASES / "crio-empty-sandbox", tmp_path / "node")
    assert in_process("doctor", "--from", source, *gate)[0] == 0
    (source / "kubelet/cpu_manager_state").unlink()
    status, out, _ = in_process("doctor", "--from", source, *gate)
    assert status == 1
    blind = "hidden-resources,checkpoint-consistency,restart-safety"
    assert blind in "".join(out.split())
    assert in_process("doctor", "--from", source, "--ignore", blind, *gate)[0] == 0


def test_doctor_names_what_the_scheduler_does_not_model(run, tmp_path):
    source = shutil.copytree(CASES / "crio-empty-sandbox", tmp_path / "node")
    proxy, fetch = Container("proxy", cpus=1, role="sidecar"), Container("fetch", 2, role="init")
    rejected = Pod("sent", (proxy, fetch, Container(cpus=9)), rejection="TopologyAffinityError")
    pods = json.loads((source / "pods.json").read_text())
    pods["items"].append(render.pod_object(rejected, "numa-node"))
    (source / "pods.json").write_text(json.dumps(pods))
    evidence = " ".join(finding(run("doctor", source), "admission-rejections")["evidence"])
    assert "does not subtract sidecars, such as proxy" in evidence
    assert "init container fetch ties the pod to a zone" in evidence

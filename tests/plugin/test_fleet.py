"""Will my rollout fit, what room do I have, and who holds this?"""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from shim.sim.managers import DEVICE, MI, Container, Pod
from tests.support.cluster import simulate_cluster, tar_of
from tests.support.harness import CASES, arguments, command, process
from tests.support.simulation import simulate

SINGLE = "--topology-policy=single-numa-node"
GPU_POOL = {"pool": "gpu"}
DEDICATED = {"key": "dedicated", "value": "hpc", "effect": "NoSchedule"}
_TARS = {}


async def tar_with(directory, name, *pods):
    """Each zone has 8 CPUs, 2Gi and 4 devices. One CPU of zone 0 is reserved."""
    if name not in _TARS:
        async with simulate() as node:
            for pod in pods:
                node.run(pod)
            await command("snapshot", directory / name, *arguments(node.flags))
        _TARS[name] = tar_of(directory / name)
    return _TARS[name]


def pinned(name, cpus, zone, devices=0):
    return Pod(name, (Container(cpus=cpus, memory=64 * MI, devices=devices),), zones=(zone,))


@pytest.fixture
async def cluster(tmp_path, monkeypatch):
    empty = await tar_with(tmp_path, "empty")
    busy = await tar_with(tmp_path, "busy", pinned("a", 4, 0, devices=1), pinned("b", 7, 1))
    full = await tar_with(tmp_path, "full", pinned("a", 6, 0), pinned("b", 7, 1))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    async with simulate_cluster(tmp_path / "kubeconfig") as cluster:
        cluster.add("empty", empty, labels=GPU_POOL)
        cluster.add("a-full", full, labels=GPU_POOL)
        cluster.add("busy", busy, labels=GPU_POOL)
        cluster.add("cordoned", empty, labels=GPU_POOL, unschedulable=True)
        cluster.add("tainted", empty, labels=GPU_POOL, taints=[DEDICATED])
        cluster.add("web", empty, labels={"pool": "web"})
        yield cluster


def template(cpus=4, **spec):
    limits = {"cpu": cpus, "memory": "64Mi"}
    containers = [{"name": "app", "resources": {"limits": limits}}]
    return {"spec": {"containers": containers, "nodeSelector": GPU_POOL, **spec}}


def deployment(replicas, kind="Deployment", **more):
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "solver"}}}
    return {
        "kind": kind,
        "metadata": {"name": "solver"},
        "spec": spec | {"template": template(**more)},
    }


async def fit(manifest, *words):
    status, out, _ = await command(
        "fit", "-f-", SINGLE, *words, stdin=json.dumps(manifest).encode()
    )
    return status, json.loads(out) if "-ojson" in words else out


async def test_replicas_are_counted_on_the_nodes_that_the_pod_may_go_to(cluster):
    status, report = await fit(deployment(500), "-A", "-ojson")
    assert (status, report["replicas"]) == (
        1,
        {
            "wanted": 500,
            "fit": 3,
            "running": 0,
            "outdated": 0,
            "hangs": "",
            "certain": True,
            "more_on": {"empty": 3},
        },
    )
    assert {each["cause"]: each["nodes"] for each in report["excluded_from"]} == {
        "a cordon": ["cordoned"],
        "the taint dedicated=hpc:NoSchedule": ["tainted"],
        "the node selector": ["web"],
    }
    assert cluster.asked == {"empty", "a-full", "busy"}
    assert [(await fit(deployment(500), "-A", f"--replicas={n}"))[0] for n in (3, 4)] == [0, 1]


async def test_the_nearest_miss_comes_first(cluster):
    out = (await fit(deployment(1), "-A"))[1]
    assert "for cpu on 2 nodes: busy (zone 0 lacks 1 cpu), a-full (zone 0 lacks 3 cpu)" in out


def has_pod(cluster, node, *, phase="Running", app="solver", cpus="4"):
    amounts = {"cpu": cpus, "memory": "64Mi"}
    resources = {"requests": amounts, "limits": amounts}
    containers = [{"name": "app", "resources": resources}, {"name": "injected"}]
    metadata = {"name": "p", "namespace": "default", "uid": "u", "labels": {"app": app}}
    spec = {"nodeName": node, "containers": containers, "nodeSelector": GPU_POOL}
    cluster.replicas.append({"metadata": metadata, "spec": spec, "status": {"phase": phase}})


async def test_a_workloads_existing_pods_count_if_they_are_placed_and_as_wanted(cluster):
    has_pod(cluster, "busy")
    has_pod(cluster, "", phase="Pending")
    has_pod(cluster, "busy", phase="Failed")
    has_pod(cluster, "busy", app="other")
    cluster.workloads["solver"] = deployment(4)
    status, out, _ = await command("fit", "deploy/solver", SINGLE, "-ojson")
    found = json.loads(out)["replicas"]
    assert (status, found["wanted"], found["fit"], found["running"]) == (0, 4, 4, 1)
    assert (await fit(deployment(1), "--node=a-full", "--replicas=1"))[0] == 1
    status, out = await fit(deployment(1, cpus=64), "-A")
    assert (status, "in place of 1 older pod" in " ".join(out.split())) == (1, True)


async def test_a_daemon_set_wants_one_on_each_node_cordoned_or_unread(cluster):
    cluster.add("broken", 500, labels=GPU_POOL)
    status, report = await fit(deployment(None, "DaemonSet", cpus=2), "-A", "-ojson")
    assert (status, report["replicas"]["wanted"]) == (1, 5)
    assert report["replicas"]["more_on"] == {"busy": 1, "cordoned": 1, "empty": 1}


@pytest.mark.parametrize(("node", "more_on"), [("a-full", {}), ("tainted", {"tainted": 3})])
async def test_a_node_name_passes_the_scheduler_by(cluster, node, more_on):
    report = (await fit(deployment(3, nodeName=node), "-A", "-ojson"))[1]
    assert report["replicas"]["more_on"] == more_on


def test_a_namespace_may_have_the_name_of_a_kind(in_process, tmp_path):
    source = shutil.copytree(CASES / "shared-gpu-request-refused", tmp_path / "node")
    pods = (source / "pods.json").read_text()
    (source / "pods.json").write_text(pods.replace('"work"', '"jobs"'))
    assert "jobs/big was rejected" in in_process("fit", "jobs/big", SINGLE, "--from", source)[1]


async def test_each_template_is_judged_apart(cluster):
    roles = {
        "Master": {"replicas": 1, "template": template(1, nodeSelector={"pool": "web"})},
        "Worker": {"replicas": 8, "template": template()},
    }
    job = {"kind": "PyTorchJob", "metadata": {"name": "t"}, "spec": {"pytorchReplicaSpecs": roles}}
    status, report = await fit(job, "-A", "-ojson")
    assert (status, report["pod"]) == (1, "default/t[Worker]")
    assert [each["replicas"]["more_on"] for each in report["templates"]] == [
        {"web": 15},
        {"empty": 3},
    ]
    assert "judged apart" in " ".join((await fit(job, "-A"))[1].split())


async def test_a_constraint_that_is_not_judged_is_named(cluster):
    rule = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "host"}]}
    out = (await fit(deployment(2, affinity={"podAntiAffinity": rule}), "-A"))[1]
    assert ("3 probably fit" in out, "pod anti-affinity" in out) == (True, True)


async def test_zones_has_a_row_for_each_zone_and_ends_with_the_totals(cluster):
    status, out, _ = await command("zones", "busy", "a-full")
    assert (status, [line.split() for line in out.splitlines()[:5]]) == (
        0,
        [
            ["NODE", "ZONE", "cpu", "memory", "hugepages-2Mi", DEVICE, "KUBELET-SAYS"],
            ["a-full", "0", "1", "1984Mi", "128Mi", "4", "-"],
            ["a-full", "1", "1", "1984Mi", "128Mi", "4", "-"],
            ["busy", "0", "3", "1984Mi", "128Mi", "3", "-"],
            ["busy", "1", "1", "1984Mi", "128Mi", "4", "-"],
        ],
    )
    assert "claims (DRA) are not counted" in out
    assert "by cpu, in zone 0 of busy: cpu 3, memory 1984Mi" in out
    assert (
        len((await command("zones", "--node=busy", "--node=web", "--no-headers"))[1].splitlines())
        == 4
    )


@pytest.mark.parametrize(("flags", "stranded"), [([], 15), (["--min-cpus=2"], 12)])
async def test_devices_in_zones_without_cpus_are_stranded(cluster, flags, stranded):
    report = yaml.safe_load((await command("zones", "-A", "-oyaml", *flags))[1])
    assert (report["totals"]["free"][DEVICE], report["totals"]["stranded"][DEVICE]) == (
        47,
        stranded,
    )
    assert (report["largest"]["cpu"]["node"], report["largest"]["cpu"]["zone"]) == ("empty", 1)


async def test_a_node_that_the_shim_is_not_meant_for_is_no_failure(cluster):
    control = {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}
    cluster.add("control", taints=[control], labels=GPU_POOL)
    cluster.add("no-pool")
    term = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    cluster.workloads["shim"] = deployment(None, "DaemonSet", affinity={"nodeAffinity": required})
    status, out, _ = await command("zones", "-A", "--summary")
    assert (status, "not meant to run on 2 nodes: control, no-pool" in out) == (0, True)
    cluster.add(
        "missing", labels=GPU_POOL, taints=[{**control, "key": "node.kubernetes.io/not-ready"}]
    )
    assert (await command("zones", "-A", "--summary"))[0] == 1


async def test_a_saved_fleet_gives_the_same_answers(cluster, tmp_path):
    cluster.add("broken", 500, labels=GPU_POOL)
    assert (await command("snapshot", "--all-nodes", tmp_path / "fleet"))[0] == 1
    for words in (["zones"], ["pods", "-owide"], ["doctor", "--ignore=placement"]):
        assert await command(*words, "--from", tmp_path / "fleet") == await command(*words, "-A")
    report = (await fit(deployment(9), "--from", tmp_path / "fleet", "-ojson"))[1]
    assert (report["replicas"]["more_on"], report["replicas"]["certain"]) == ({"empty": 3}, False)


@pytest.mark.parametrize(
    ("id_", "holders"),
    [
        ("vf0", [["busy", "default/a"]]),
        ("14", [["a-full", "default/b"], ["busy", "default/b"]]),
        ("0", []),
        (DEVICE, [["busy", "default/a"]]),
        ("example.", [["busy", "default/a"]]),
        ("vf", [["busy", "default/a"]]),
    ],
)
async def test_the_holder_of_a_device_or_a_cpu_is_found(cluster, id_, holders):
    status, out, _ = await command("pods", "--holding", id_, "--no-headers")
    assert (status, [line.split()[:2] for line in out.splitlines()]) == (int(not holders), holders)


def test_the_start_of_several_names_is_refused(in_process):
    status, _, err = in_process("pods", "--holding=GPU", "--from", CASES / "unhealthy-device-held")
    assert (status, "GPU is the start of GPU-0, GPU-" in err) == (2, True)


def test_slots_show_that_free_devices_are_scattered(in_process):
    source = CASES / "gpu-fragmented-fleet"
    out = in_process("zones", "--summary", "--from", source / "gpu-a")[1]
    assert "nvidia.com/gpu: 6 of 1, 2 of 2, 0 of 4, 0 of 8" in out
    slots = json.loads(in_process("zones", "-ojson", "--from", source)[1])["slots"]
    assert [(each["devices"], each["pods"]) for each in slots] == [(1, 13), (2, 5), (4, 1), (8, 0)]


def test_a_pod_is_found_in_a_saved_fleet(in_process):
    words = ("fit", "--from", CASES / "gpu-fragmented-fleet", "-ojson")
    status, out, _ = in_process(*words, "work/big-0")
    assert (status, json.loads(out)["node"]) == (1, "gpu-a")
    assert in_process(*words, "work/nobody")[0] == 2


def test_a_block_is_shown_with_the_zones_that_it_was_granted(in_process):
    source = ("--from", CASES / "small-pod-keeps-wide-group")
    assert "memory=1Gi@0-1" in in_process("pods", "-owide", *source)[1]
    assert "1Gi memory granted over zones 0-1" in in_process("pods", *source)[1]
    assert "work/small" in json.loads(in_process("zones", "-ojson", *source)[1])["notes"][0]


async def test_how_exporters_are_told_is_shown_only_for_a_named_pod(node):
    node.managers.collect()
    for words, is_shown in ((["pods"], False), (["pods", "job"], True)):
        out = (await command(*words, *arguments(node.flags)))[1]
        assert ("terminated" in out, "size 0" in " ".join(out.split())) == (True, is_shown)


async def test_doctor_says_which_nodes_to_drain_and_for_which_pods(cluster):
    cluster.add("dpdk-1", tar_of(CASES / "whole-cores-before-restart"))
    status, out, _ = await command("doctor", "-A", "--fail-on=critical")
    assert (status, "Drain dpdk-1, for default/dpdk" in " ".join(out.split())) == (1, True)


def test_claims_are_shown_with_driver_and_device(in_process):
    source = ("--from", CASES / "dra-who-holds-gpu")
    (pod,) = json.loads(in_process("pods", *source, "-ojson")[1])["pods"]
    (claim,) = pod["containers"][0]["claims"]
    assert claim["driver"] == "gpu.nvidia.com"
    for name in (claim["device"], *claim["cdi_devices"]):
        assert claim["claim"] in in_process("pods", "--holding", name, *source)[1]
    assert claim["device"] in in_process("pods", *source)[1]
    assert "claims (DRA) are not counted" in in_process("zones", *source)[1]


async def test_each_answer_fits_a_screen_for_200_nodes(cluster):
    for number in range(200):
        tar = _TARS[("empty", "full")[number % 2]]
        cluster.add(f"worker-{number}.rack-{number % 7}.example.com", tar, labels=GPU_POOL)
    answers = [
        (await fit(deployment(500), "-A"))[1],
        (await command("zones", "-A", "--summary"))[1],
        (await command("pods", "--holding", "vf0"))[1],
    ]
    rows = [sum(len(line) // 81 + 1 for line in answer.splitlines()) for answer in answers]
    assert min(rows) >= 2
    assert max(rows) <= 24


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--context sim zones busy", "Node busy"),
        ("-o yaml pods --node busy -A", "node: busy"),
        ("doctor busy --request-timeout 30", "PASSED"),
        ("pods --node busy --request-timeout=0 -o wide", "example.com/vf=vf0"),
        (f"fit pod/a --node busy {SINGLE}", "default/a runs on this node"),
        ("pods pod/a --node busy", "default/a"),
        ("--context sim version --client", "podresources-shim 0."),
    ],
)
async def test_kubectls_habits(cluster, words, expected):
    assert expected in (await command(*words.split()))[1]


async def test_the_namespace_is_that_of_the_manifest_the_flag_or_the_context(cluster, tmp_path):
    async def name(manifest, *flags):
        return (await fit(manifest, "--node=empty", "-ojson", *flags))[1]["pod"]

    config = yaml.safe_load((tmp_path / "kubeconfig").read_text())
    config["contexts"][0]["context"]["namespace"] = "mine"
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    named = template() | {"metadata": {"namespace": "own"}}
    assert [await name(template()), await name(template(), "-nx"), await name(named)] == [
        "mine/pod",
        "x/pod",
        "own/pod",
    ]
    status, _, err = await command("fit", "-f-", "-nx", "-A", stdin=json.dumps(named).encode())
    assert (status, "drop -n" in err) == (2, True)


@pytest.mark.parametrize(
    ("words", "offers"),
    [
        (["zo"], ["zones"]),
        (["zones", "--all-n"], ["--all-nodes", "--all-namespaces"]),
        (["pods", "-o", "y"], ["yaml"]),
        (["fit", "-f", ""], []),
    ],
)
async def test_kubectls_hook_completes_the_last_word(words, offers):
    async with process(
        Path(sys.executable).with_name("kubectl_complete-podresources"), *words
    ) as hook:
        assert (await hook.communicate())[0].decode().split() == offers

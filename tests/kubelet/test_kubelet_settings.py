"""Where the kubelet's settings come from, and what is said when they are not known.

tests/e2e has /configz, from a real kubelet.
"""

import json
import os
import shutil

import pytest
import yaml

from tests.support.harness import (
    CASES,
    RECORDINGS,
    arguments,
    command,
    download,
    free_port,
    pod,
    running,
)

WHOLE_CORES = {
    "kind": "KubeletConfiguration",
    "topologyManagerPolicy": "single-numa-node",
    "cpuManagerPolicyOptions": {"full-pcpus-only": "true"},
}
SINGLE = "--topology-policy=single-numa-node"


def manifest(*cpus):
    limits = ({"cpu": each, "memory": "1Mi"} for each in cpus)
    containers = [{"name": f"c{n}", "resources": {"limits": x}} for n, x in enumerate(limits)]
    return json.dumps({"spec": {"containers": containers}}).encode()


async def fit(node, stdin, *words):
    words = ("fit", "-f-", "-ojson", *words, *arguments(node.flags))
    status, out, _ = await command(*words, stdin=stdin)
    return status, json.loads(out)


@pytest.fixture
def file(node):
    path = node.directory / "config.yaml"
    path.write_text(yaml.safe_dump(WHOLE_CORES))
    os.utime(path, (1, 1))
    return path


async def test_each_snapshot_of_a_running_shim_has_the_settings(node, file):
    port = free_port()
    async with running(node.flags, snapshot_port=port, kubelet_config_file=file) as shim:
        shim.snapshot_port = port
        assert b"full-pcpus-only" in (await download(shim))["kubelet-config.json"]

        file.write_text(yaml.safe_dump(WHOLE_CORES | {"cpuManagerPolicyOptions": {}}))
        files = await download(shim)
        assert "kubelet-config.json" not in files
        assert b"it has changed since the kubelet started" in files["snapshot.json"]

        await node.kubelet.stop()
        await node.kubelet.start()
        assert b"full-pcpus-only" not in (await download(shim))["kubelet-config.json"]


async def test_the_next_source_is_tried_when_the_kubelet_does_not_answer(node):
    endpoint = {"kubeletEndpoint": {"Port": free_port()}}
    node.api.nodes["sim-node"]["status"]["daemonEndpoints"] = endpoint
    flags = {"kubelet_address": "127.0.0.1", "kubelet_settings": json.dumps(WHOLE_CORES)}
    variables = {f"PODRESOURCES_SHIM_{name.upper()}": value for name, value in flags.items()}
    words = ("fit", "-f-", "-ojson", *arguments(node.flags))
    status, out, _ = await command(*words, stdin=manifest(7), env=os.environ | variables)
    answer = json.loads(out)
    assert (status, answer["reason"], answer["certain"]) == (1, "SMTAlignmentError", True)
    assert answer["sources"]["policy"] == "the shim's settings"
    assert [each["text"] for each in answer["changes"]] == [
        "asked for 8 cpu in container c0",
        "asked for at most 6 cpu",
    ]


@pytest.mark.parametrize(
    ("cpus", "setting"),
    [([2], None), (["2.5"], None), ([7], "full-pcpus-only"), ([4, 6], "the topology scope")],
)
async def test_an_unknown_setting_is_named_only_if_it_could_change_the_answer(node, cpus, setting):
    status, answer = await fit(node, manifest(*cpus), SINGLE)
    assert (status, answer["certain"], answer["caveats"]) == (2 * bool(setting), not setting, [])
    assert [each["text"].split(",")[0] for each in answer["not_judged"]] == [setting] * bool(
        setting
    )
    assert (await fit(node, manifest(*cpus), SINGLE, "--ignore=kubelet-settings"))[0] == 0


@pytest.mark.parametrize(("replicas", "status"), [(1, 0), (2, 2), (3, 1)])
async def test_an_unknown_setting_can_matter_to_a_later_replica_alone(node, replicas, status):
    """The zones have 4 and 8 CPUs free. Under the pod scope, only the second takes such a pod."""
    node.run(pod("odd", cpus=1))  # It shows that full-pcpus-only is off.
    assert (await fit(node, manifest(4, 2), SINGLE, f"--replicas={replicas}"))[0] == status


async def test_a_policy_that_only_an_exporter_has_published_is_not_relied_on(node):
    attributes = [{"name": "topologyManagerPolicy", "value": "best-effort"}]
    node.api.topologies = {"sim-node": {"zones": [], "attributes": attributes}}
    status, answer = await fit(node, manifest(10))
    assert (status, answer["admitted"], answer["certain"]) == (2, True, False)
    assert answer["not_judged"][0]["text"].startswith("the topology policy")


@pytest.fixture
def doctor(in_process, tmp_path):
    """All that the two checks of a restart have to say."""

    def run(source, config=None):
        flags = []
        if config is not None:
            text = config if isinstance(config, str) else yaml.safe_dump(config)
            (tmp_path / "new.yaml").write_text(text)
            flags = ["--kubelet-config", tmp_path / "new.yaml"]
        _, out, err = in_process("doctor", "--from", source, "-ojson", *flags)
        report, checks = json.loads(out or "{}"), ("checkpoint-consistency", "restart-safety")
        found = [each for each in report.get("findings", ()) if each["check"] in checks]
        blind = [each["reason"] for each in report.get("skipped", ()) if each["check"] in checks]
        return " ".join(
            [*(line for each in found for line in each["evidence"]), *blind, err]
        ).strip()

    return run


INVALID = CASES / "reserved-memory-invalid"
VALID = json.loads((INVALID / "kubelet-config.json").read_text())
OPTIONS, ALPHA = "cpuManagerPolicyOptions", {"featureGates": {"CPUManagerPolicyAlphaOptions": True}}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("hugepages", "reservedMemory has hugepages-2Mi, and must not"),
        ("lowercase", "memoryManagerPolicy is static, and has to be Static or None"),
        ("sum", "has 993Mi of memory in all, and has to have 2148Mi"),
    ],
)
def test_a_reported_configuration_with_which_the_kubelet_does_not_start(doctor, name, cause):
    assert cause in doctor(INVALID, (INVALID / f"new-{name}.yaml").read_text())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, ""),
        ({"topologyManagerPolicy": ""}, ""),
        ({"reservedMemory": [{"limits": {"memory": "993Mi"}}]}, ""),
        ({"evictionHard": None}, ""),
        ({"evictionHard": {"nodefs.available": "5%"}}, "has to have 893Mi"),
        ({"evictionHard": {}, "mergeDefaultEvictionSettings": True}, ""),
        ({"evictionHard": {"memory.available": "5%"}}, "has to have"),
        ({"reservedMemory": [{"numaNode": 7, "limits": {"memory": "993Mi"}}]}, "has zone 7"),
        ({"reservedMemory": [{"limits": {"memory": "496.5Mi"}}] * 2}, "each once for a zone"),
        ({"cpuManagerPolicy": "Static"}, "has to be static or none"),
        ({"reservedSystemCPUs": None}, "needs some of the machine's CPUs reserved"),
        ({"reservedSystemCPUs": "0,4000"}, "has 4000, which the machine lacks"),
        ({OPTIONS: {"full-pcpus": "true"}}, "which no kubelet up to 1.36 knows"),
        ({OPTIONS: {"full-pcpus-only": "yes"}}, 'has to be "true" or "false"'),
        ({OPTIONS: {"align-by-socket": "false"}}, "needs the feature gate"),
        ({OPTIONS: {"align-by-socket": "true"}, **ALPHA}, "under the single-numa-node policy"),
        ({"topologyManagerPolicyOptions": {"max-allowable-numa-nodes": "4"}}, "at least 8"),
    ],
)
def test_each_rule_of_the_managers_at_their_start(doctor, change, cause):
    found = doctor(INVALID, VALID | change)
    assert cause in found if cause else not found


def of_platforms(part):
    return {
        "OpenShift": {"kind": "KubeletConfig", "spec": {"kubeletConfig": part}},
        "EKS": {"kind": "NodeConfig", "spec": {"kubelet": {"config": part}}},
        "GKE": {"kubeletConfig": part},
        "Talos": {"version": "v1alpha1", "machine": {"kubelet": {"extraConfig": part}}},
    }


@pytest.mark.parametrize("platform", of_platforms({}))
def test_a_platforms_file_is_laid_over_the_nodes_own_configuration(doctor, platform):
    assert doctor(INVALID, of_platforms({"kubeReserved": {"cpu": "1"}})[platform]) == ""
    more = of_platforms({"kubeReserved": {"memory": "2Gi"}})[platform]
    assert "has to have 2148Mi" in doctor(INVALID, more)
    unknown = RECORDINGS / "1.31.4/finished-job"
    assert "only a part of the kubelet's configuration" in doctor(unknown, more)


def test_gke_has_names_of_its_own(doctor):
    file = {"kubeletConfig": {"memoryManager": {"policy": "None"}}}
    assert "and memoryManagerPolicy is None" in doctor(INVALID, file)


def test_a_flag_that_would_override_the_file_is_not_passed_over(doctor):
    file = {"kind": "NodeConfig", "spec": {"kubelet": {"flags": ["--cpu-manager-policy=none"]}}}
    assert "the flag --cpu-manager-policy, and flags are not read" in doctor(INVALID, file)


def test_a_new_option_or_reservation_is_tried_on_the_running_pods(doctor, tmp_path):
    source = shutil.copytree(CASES / "whole-cores-before-restart", tmp_path / "node")
    own = json.loads((source / "kubelet-config.json").read_text())
    (source / "kubelet-config.json").write_text(json.dumps(own | {OPTIONS: {}}))
    assert doctor(source) == ""
    part = of_platforms({OPTIONS: own[OPTIONS]})["OpenShift"]
    assert "default/dpdk: container app asks for 8 cpu again" in doctor(source, part)
    part = of_platforms({"systemReserved": {"memory": "1Ti"}})["OpenShift"]
    assert "of memory, and the whole node has 0 left" in doctor(source, part)
    (source / "kubelet-config.json").unlink()
    assert "under full-pcpus-only a restart may reject default/dpdk" in doctor(source)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"apiVersion": None}, "apiVersion has to be kubelet.config.k8s.io/v1beta1"),
        ({"reservedSystemCPUs": 0}, "reservedSystemCPUs has to be a string"),
        ({OPTIONS: {"full-pcpus-only": True}}, f"full-pcpus-only in {OPTIONS} has to be a string"),
        ({"systemReservedCgroup": "/system"}, "and reservedSystemCPUs cannot both be set"),
        ({"evictionHard": {"memory.available": "150%"}}, "at most 100%"),
        (
            {
                OPTIONS: {"distribute-cpus-across-numa": "true"},
                "featureGates": {"CPUManagerPolicyBetaOptions": False},
            },
            "needs the feature gate CPUManagerPolicyBetaOptions",
        ),
    ],
)
def test_a_file_that_the_kubelet_refuses_to_load(doctor, change, cause):
    assert cause in doctor(INVALID, VALID | change)


def test_a_fault_in_a_platforms_part_is_kept(doctor):
    file = of_platforms({"reservedSystemCPUs": 0})["EKS"]
    assert "reservedSystemCPUs has to be a string" in doctor(INVALID, file)


EKS_CLUSTER = {"kind": "NodeConfig", "spec": {"cluster": {"name": "c"}}}
NO_CPU_MANAGER = of_platforms({"cpuManagerPolicy": "none"})
KUBEADM_FLAGS = {"kubeletExtraArgs": [{"name": "cpu-manager-policy", "value": "none"}]}


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([EKS_CLUSTER, NO_CPU_MANAGER["EKS"]], "and cpuManagerPolicy is none"),
        (
            [{"kind": "List", "items": [NO_CPU_MANAGER["OpenShift"]]}],
            "and cpuManagerPolicy is none",
        ),
        ([VALID, NO_CPU_MANAGER["EKS"]], "2 of its objects configure the kubelet"),
        ([of_platforms(None)["OpenShift"]], "it sets nothing of the kubelet's"),
        ([{"kind": "KubeletConfig", "spec": {"autoSizingReserved": True}}], "autoSizingReserved"),
        ([VALID, {"nodeRegistration": KUBEADM_FLAGS}], "the flag --cpu-manager-policy"),
    ],
)
def test_nothing_in_a_file_that_configures_the_kubelet_is_passed_over(doctor, objects, cause):
    assert cause in doctor(INVALID, yaml.safe_dump_all(objects))


def test_a_restart_with_fewer_pods_allowed_rejects_the_youngest(doctor):
    file = of_platforms({"maxPods": 1})["EKS"]
    found = doctor(CASES / "gpu-fragmented-fleet/gpu-a", file)
    assert found.count("the node has all of its 1 pods") == 1


@pytest.fixture
def fit_from(in_process, tmp_path):
    def run(source, *objects, config=None, flags=()):
        (tmp_path / "pod.yaml").write_text(yaml.safe_dump_all(objects))
        (tmp_path / "new.yaml").write_text(yaml.safe_dump(config))
        given = ["--kubelet-config", tmp_path / "new.yaml"] if config else []
        words = ("fit", "-f", tmp_path / "pod.yaml", "--from", source, *given, *flags)
        status, out, err = in_process(*words)
        return status, " ".join((out + err).split())

    return run


def workload(replicas=1, kind="Deployment", owner=None, **more):
    app = {"name": "app", "resources": {"limits": {"cpu": 2, "memory": "64Mi"}}}
    template = {"spec": {"containers": [app], **more}}
    return {"kind": kind, "spec": {"replicas": replicas, "template": template, **(owner or {})}}


@pytest.mark.parametrize(
    "change",
    [
        {"cpuManagerPolicy": "none"},
        {"memoryManagerPolicy": "None"},
        {"reservedSystemCPUs": "0-3,8-11"},
        {"reservedMemory": [{"numaNode": 1, "limits": {"memory": "993Mi"}}]},
        {"maxPods": 2},
    ],
)
def test_fit_cannot_tell_under_reservations_that_the_node_does_not_have(fit_from, change):
    assert fit_from(INVALID, workload(), config=VALID)[0] == 0
    for config in (VALID | change, of_platforms(change)["Talos"]):
        status, text = fit_from(INVALID, workload(), config=config)
        assert (status, f"{next(iter(change))} of the given file" in text) == (2, True)


def test_replicas_that_together_take_the_free_cores_get_the_warning_of_a_restart(fit_from):
    source = CASES / "whole-cores-before-restart"  # 6 CPUs are free.
    assert "restart" not in fit_from(source, workload(), flags=["--replicas=2"])[1]
    assert "With 3 on a node, a restart" in fit_from(source, workload(), flags=["--replicas=3"])[1]

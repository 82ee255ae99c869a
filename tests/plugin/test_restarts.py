"""Whether the kubelet would start again, and keep its pods. The rules are its validateState."""

import json
import shutil
from contextlib import contextmanager

import pytest
import yaml

from shim.sim.managers import MI, Container, Pod
from tests.support.harness import CASES, RECORDINGS, arguments, command

CPU, MEMORY = "kubelet/cpu_manager_state", "kubelet/memory_manager_state"
AS_RECORDED = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cpuManagerPolicy": "static",
    "reservedSystemCPUs": "0",
    "memoryManagerPolicy": "Static",
    "systemReserved": {"memory": "412Mi"},
    "reservedMemory": [{"numaNode": 0, "limits": {"memory": "512Mi"}}],
}


@pytest.fixture
def source(tmp_path):
    """One pod runs, on CPUs 2-3 and in zone 0."""
    return shutil.copytree(RECORDINGS / "1.31.4/finished-job", tmp_path / "node")


@pytest.fixture
def faults(in_process, source):
    def run(*flags):
        report = json.loads(in_process("doctor", "--from", source, "-ojson", *flags)[1])
        found = [each for each in report["findings"] if each["check"] == "checkpoint-consistency"]
        return [line for each in found for line in each["evidence"]]

    return run


@contextmanager
def editing(path):
    document = json.loads(path.read_text())
    yield document
    path.write_text(json.dumps(document))


def first_block(state):
    containers = next(iter(state["entries"].values()))
    return next(iter(containers.values()))[0]


@pytest.mark.parametrize(
    ("file", "change", "fault"),
    [
        (CPU, lambda s: s.update(defaultCpuSet=""), "none is shared"),
        (CPU, lambda s: s.update(defaultCpuSet="0-15"), "2-3 are both assigned and shared"),
        (CPU, lambda s: s.update(defaultCpuSet="0-1,4-17"), "CPUs 16-17, which the machine"),
        (MEMORY, lambda s: s.update(machineState={}), "it has blocks, and no zones"),
        (MEMORY, lambda s: first_block(s).update(numaAffinity=[5]), "a block is in zone 5"),
        (MEMORY, lambda s: first_block(s).update(size=2**40), "more memory than is booked"),
        (MEMORY, lambda s: s["machineState"]["1"].update(numberOfAssignments=9), "zone 1 counts"),
    ],
)
@pytest.mark.parametrize("kubelet", ["up", "down"])
def test_a_state_that_the_kubelet_would_refuse_is_found(
    source, faults, kubelet, file, change, fault
):
    if kubelet == "down":
        for name in (*source.glob("list*"), *source.glob("allocatable*")):
            name.unlink()
    assert faults() == []
    with editing(source / file) as state:
        change(state)
    assert fault in " ".join(faults())


def test_a_reserved_cpu_that_a_pod_has_been_given_is_found(source, faults):
    with editing(source / CPU) as state:
        state["defaultCpuSet"] = "1,4-15"
        containers = next(iter(state["entries"].values()))
        containers[next(iter(containers))] = "0,2-3"
    assert faults() == ["the reserved CPUs 0 are assigned to a pod"]


def started_with_pinned_cpus(source, *pinned):
    """As a 1.24.3 kubelet answers from then on."""
    (source / "allocatable.pb").unlink()
    with editing(source / "allocatable.json") as reply:
        reply["cpu_ids"] = [cpu for cpu in reply["cpu_ids"] if int(cpu) not in pinned]


def test_cpus_that_were_pinned_at_the_kubelets_start_are_not_taken_for_reserved(source, faults):
    started_with_pinned_cpus(source, 2, 3, 4)
    assert faults() == []


@pytest.mark.parametrize(
    ("reserved", "total"), [(None, 14), ("0", 15), ("0,4", 14), ("5", 14)], ids=str
)
def test_idle_cpus_come_back_only_if_the_node_bears_the_settings_out(
    in_process, source, reserved, total
):
    started_with_pinned_cpus(source, 2, 3, 4)
    if reserved:
        settings = AS_RECORDED | {"reservedSystemCPUs": reserved}
        (source / "kubelet-config.json").write_text(json.dumps(settings))
    report = json.loads(in_process("zones", "--from", source, "-ojson")[1])
    assert sum(row["allocatable"] for row in report["zones"] if row["resource"] == "cpu") == total


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({}, None),
        ({"reservedSystemCPUs": "0-1"}, None),
        ({"reservedSystemCPUs": 0}, "has to be a string"),
        ({"reservedSystemCPUs": None, "kubeReserved": {"cpu": "500m"}}, None),
        ({"reservedSystemCPUs": "0-2"}, "the reserved CPUs 2 are not shared in it"),
        ({"cpuManagerPolicy": "none"}, "under the policy static, and cpuManagerPolicy is none"),
        ({"memoryManagerPolicy": "None"}, "and memoryManagerPolicy is None"),
        (
            {
                "reservedMemory": [{"limits": {"memory": "1Gi"}}],
                "kubeReserved": {"memory": "512Mi"},
            },
            "has 1Gi",
        ),
        (
            {"cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"}},
            "it has the strictly reserved CPUs 0",
        ),
    ],
)
def test_a_new_configuration_that_the_state_would_refuse(faults, tmp_path, change, fault):
    (tmp_path / "new.yaml").write_text(yaml.safe_dump(AS_RECORDED | change))
    found = faults("--kubelet-config", tmp_path / "new.yaml")
    assert [fault in line for line in found] == ([True] if fault else [])


async def live(node, *checks):
    _, out, _ = await command("doctor", "-ojson", *arguments(node.flags))
    return [each for each in json.loads(out)["findings"] if each["check"] in checks]


async def test_other_huge_pages_are_found_while_the_kubelet_is_down(node):
    await node.kubelet.stop()
    assert await live(node, "checkpoint-consistency") == []
    pages = node.directory / "sys/devices/system/node/node1/hugepages/hugepages-2048kB"
    (pages / "nr_hugepages").write_text("32\n")
    (found,) = await live(node, "checkpoint-consistency")
    assert found["evidence"] == [
        "zone 1 had 128Mi hugepages-2Mi when the file was made, and has 64Mi"
    ]
    assert "pods that still run lose their CPUs" in found["remedy"]


@pytest.mark.parametrize(("role", "pods"), [("init", ["default/p"]), ("sidecar", [])])
async def test_a_device_is_a_risk_only_in_a_container_that_has_ended(node, role, pods):
    node.run(Pod("p", (Container("first", devices=1, role=role), Container(devices=1))))
    assert [key for each in await live(node, "restart-safety") for key in each["pods"]] == pods


async def test_a_pod_that_is_starting_with_a_device_is_a_note(node):
    node.admit(Pod("p", (Container(devices=1),)))
    report = json.loads((await command("doctor", "-ojson", *arguments(node.flags)))[1])
    assert "still starting: default/p" in json.dumps(report["notes"])


@pytest.fixture
def severities(in_process):
    def run(source, *flags):
        report = json.loads(in_process("doctor", "--from", source, "-ojson", *flags)[1])
        return [each["severity"] for each in report["findings"]]

    return run


@pytest.mark.parametrize(
    ("shared", "capacity", "allocatable", "expected"),
    [  # The machine has CPUs 0-7.
        ("2-7", 8, 6, []),
        ("0-5", 6, 4, ["critical"]),
        ("0-5", 8, 7, ["critical"]),
        ("2-7", None, None, ["warning"]),
    ],
)
def test_cpus_that_the_file_lacks_are_new_or_strictly_reserved(
    severities, tmp_path, shared, capacity, allocatable, expected
):
    source = shutil.copytree(CASES / "cpus-added-kubelet-down", tmp_path / "node")
    with editing(source / CPU) as state:
        state["defaultCpuSet"] = shared
    with editing(source / "node.json") as node:
        node["status"]["capacity"]["cpu"] = str(capacity)
        node["status"]["allocatable"]["cpu"] = str(allocatable)
    if not capacity:
        (source / "node.json").unlink()
    assert severities(source) == expected


@pytest.mark.parametrize(
    ("reserved", "strict", "fault"),
    [
        ("0-1", "true", None),
        ("0", "true", "it lacks CPUs 1,"),
        ("0-1", "false", "the reserved CPUs 0-1 are not shared"),
        ("5", "false", "it lacks CPUs 0-1,"),
    ],
)
def test_a_strict_reservation_cannot_be_changed(source, faults, tmp_path, reserved, strict, fault):
    with editing(source / CPU) as state:
        state["defaultCpuSet"] = "4-15"
    for name in (*source.glob("list*"), *source.glob("allocatable*"), source / "node.json"):
        name.unlink()
    options = {"strict-cpu-reservation": strict}
    config = AS_RECORDED | {"reservedSystemCPUs": reserved, "cpuManagerPolicyOptions": options}
    (tmp_path / "new.yaml").write_text(yaml.safe_dump(config))
    found = faults("--kubelet-config", tmp_path / "new.yaml")
    assert fault in found[-1] if fault else not found


async def at_risk(node, policy="single-numa-node", scope="container"):
    flags = f"--topology-policy={policy}", f"--topology-scope={scope}", *arguments(node.flags)
    findings = json.loads((await command("doctor", "-ojson", *flags))[1])["findings"]
    return [key for each in findings if each["check"] == "restart-safety" for key in each["pods"]]


def loader(init, app, cpus=0):
    """Each zone has 2048Mi."""
    first = Container("first", cpus=cpus, memory=init * MI, role="init")
    return Pod("p", (first, Container(cpus=cpus, memory=app * MI)))


async def test_a_finished_pods_memory_is_still_in_the_way(empty_node):
    empty_node.run(loader(800, 800, cpus=1))
    assert await at_risk(empty_node) == []
    empty_node.finish(empty_node.run(Pod("job", (Container(memory=800 * MI),))))
    assert await at_risk(empty_node) == ["default/p"]


async def test_an_init_container_that_has_not_ended_keeps_its_memory(empty_node):
    pod = empty_node.admit(loader(1500, 1500, cpus=1))
    assert await at_risk(empty_node) == []
    empty_node.start(pod)
    assert await at_risk(empty_node) == ["default/p"]


@pytest.mark.parametrize(("init", "pods"), [(1500, ["default/p"]), (1600, [])])
async def test_pod_scope_ties_an_init_container_down_only_if_hints_are_regenerated(
    empty_node, init, pods
):
    empty_node.run(loader(init, 1500))
    assert await at_risk(empty_node, scope="pod") == pods


@pytest.mark.parametrize(
    ("cpus", "policy", "fails"),
    [
        (4, "best-effort", False),
        (4, "restricted", True),
        (10, "restricted", False),
        (10, "single-numa-node", True),
    ],
)
async def test_a_pod_that_is_wider_than_a_new_policy_allows(empty_node, cpus, policy, fails):
    empty_node.run(Pod("other", (Container(cpus=5),)))
    empty_node.run(Pod("p", (Container(cpus=cpus, memory=MI),), zones=(0, 1)))
    assert ("default/p" in await at_risk(empty_node, policy)) == fails

"""Whether the kubelet would start again, and keep its pods. The rules are its validateState."""

import json
import shutil

import pytest
import yaml

from shim.sim.managers import Container, Pod
from tests.harness import RECORDINGS, arguments, command

CPU, MEMORY = "kubelet/cpu_manager_state", "kubelet/memory_manager_state"
AS_RECORDED = {
    "kind": "KubeletConfiguration",
    "cpuManagerPolicy": "static",
    "reservedSystemCPUs": "0",
    "memoryManagerPolicy": "Static",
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
def test_a_state_that_it_would_refuse(source, faults, kubelet, file, change, fault):
    if kubelet == "down":
        for name in (*source.glob("list*"), *source.glob("allocatable*")):
            name.unlink()
    assert faults() == []
    state = json.loads((source / file).read_text())
    change(state)
    (source / file).write_text(json.dumps(state))
    assert fault in " ".join(faults())


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({}, None),
        ({"reservedSystemCPUs": "0-1"}, None),
        ({"reservedSystemCPUs": "0-2"}, "the reserved CPUs 2 are not shared in it"),
        ({"cpuManagerPolicy": "none"}, "under the policy static, and cpuManagerPolicy is none"),
        ({"memoryManagerPolicy": "None"}, "and memoryManagerPolicy is None"),
        ({"reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}]}, "has 1Gi"),
        (
            {"cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"}},
            "the strictly reserved CPUs 0 are shared in it",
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

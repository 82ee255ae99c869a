import json
import re

import pytest

from shim.api import v1_pb2 as v1
from shim.kubelet.cgroups import read_cgroups
from shim.plugin.doctor import examination
from shim.plugin.doctor.examination import CHECKS
from shim.plugin.inspection import Inspection
from shim.snapshots import archive, snapshot_format
from tests.support.harness import RECORDINGS

ALWAYS_SKIPPED = {"setup", "published-topology"}
POD_CHECKS = (
    CHECKS.keys()
    - {"kubepods-memory-limit", "checkpoint-consistency", "unaligned-resources"}
    - ALWAYS_SKIPPED
)


def diagnose(files):
    return examination.diagnose(Inspection(snapshot_format.parse(files)))


@pytest.fixture
def files():
    return dict(archive.read_directory(RECORDINGS / "1.31.4/finished-job"))


def findings(files, check):
    report = diagnose(files)
    assert check not in report.skipped
    return [finding for name, finding in report.findings if name == check]


def edit(files, name, change):
    document = json.loads(files[name])
    change(document)
    files[name] = json.dumps(document).encode()


def write_cgroups(root, files, *, version, driver, pause_cpus, limit):
    """The running pod of the recording, whose app has CPUs 2-3."""
    pod = next(
        p for p in json.loads(files["pods.json"])["items"] if p["status"]["phase"] == "Running"
    )
    files["pods.json"] = files["pods.json"].replace(b"containerd://", b"cri-o://")
    files["node.json"] = files["node.json"].replace(b"containerd://", b"cri-o://")
    uid, app = pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["containerID"][-64:]
    top, parent, leaf = "kubepods", f"kubepods/pod{uid}", "{}"
    if driver == "systemd":
        top, leaf = "kubepods.slice", "crio-{}.scope"
        parent = f"{top}/kubepods-pod{uid.replace('-', '_')}.slice"
    cpus = {top: "0-15", parent: "0-15"}
    cpus |= {f"{parent}/{leaf.format(app)}": "2-3", f"{parent}/{leaf.format('0' * 64)}": pause_cpus}
    cpu_file, memory_file = "{}/cpuset.cpus.effective", "{}/memory.max"
    if version == 1:
        cpu_file, memory_file = "cpuset/{}/cpuset.effective_cpus", "memory/{}/memory.limit_in_bytes"
        limit = "9223372036854771712" if limit == "max" else limit
    content = {cpu_file.format(path): value for path, value in cpus.items()}
    for path, value in (content | {memory_file.format(top): limit}).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{value}\n")
    files["cgroups.txt"] = read_cgroups(root).encode()


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("driver", ["cgroupfs", "systemd"])
def test_cgroup_checks_read_both_versions_under_both_drivers(files, tmp_path, version, driver):
    layout = {"version": version, "driver": driver}
    write_cgroups(tmp_path, files, **layout, pause_cpus="0", limit=2**30)
    assert (
        findings(files, "exclusive-cpus-shared") == findings(files, "kubepods-memory-limit") == []
    )

    write_cgroups(tmp_path, files, **layout, pause_cpus="0-15", limit="max")
    ((shared,),) = [finding.evidence for finding in findings(files, "exclusive-cpus-shared")]
    assert shared.startswith("the pause container of default/")
    assert shared.endswith("has CPUs 0-15, of which 2-3 are exclusive")
    assert findings(files, "kubepods-memory-limit")[0].evidence == ["kubepods has no memory limit"]


def test_a_limit_at_the_whole_capacity_is_no_limit(files):
    edit(files, "node.json", lambda node: node["status"]["capacity"].update(memory="4194305Ki"))
    files["cgroups.txt"] = b"kubepods/memory.max:4294967296\n"  # Rounded down to pages.
    (finding,) = findings(files, "kubepods-memory-limit")
    assert finding.evidence == ["kubepods may use 4Gi of the node's 4096Mi"]


def test_rejections_are_counted_by_their_reason(files):
    def reject(pods):
        for pod, reason in zip(pods["items"], ("OutOfcpu", "Evicted", "OutOfcpu"), strict=True):
            pod["status"] = {"phase": "Failed", "reason": reason}

    edit(files, "pods.json", reject)
    (finding,) = findings(files, "admission-rejections")
    assert finding.summary == "The kubelet rejected 2 pods with OutOfcpu."


def test_an_id_of_two_pods_counts_only_if_both_live(files):
    reply = v1.ListPodResourcesResponse.FromString(files["list.pb"])
    for pod in reply.pod_resources:
        pod.containers[0].cpu_ids.append(9)
        pod.containers[0].devices.add(resource_name="gpu", device_ids=["a"])
    files["list.pb"] = reply.SerializeToString()
    assert findings(files, "duplicate-assignment") == []

    edit(files, "pods.json", lambda pods: [p["status"].pop("phase") for p in pods["items"]])
    (finding,) = findings(files, "duplicate-assignment")
    assert [line.partition(":")[0] for line in finding.evidence] == ["CPU 9", "gpu a"]
    assert len(finding.pods) == 3


@pytest.mark.parametrize(
    ("lost", "skipped"),
    [
        ("cgroups.txt", {"exclusive-cpus-shared", "pinning-lost", "kubepods-memory-limit"}),
        ("node.json", {"kubepods-memory-limit"}),
        (
            "kubelet/cpu_manager_state",
            {"hidden-resources", "checkpoint-consistency", "restart-safety"},
        ),
        ("pods.json", POD_CHECKS),
    ],
)
def test_a_check_without_its_input_is_skipped_and_never_passed(files, lost, skipped):
    del files[lost]
    report = diagnose(files)
    assert report.skipped.keys() == skipped | ALWAYS_SKIPPED
    assert all(lost in report.skipped[check] for check in skipped)
    assert skipped.isdisjoint(report.passed)


@pytest.mark.parametrize(
    ("name", "change", "why"),
    [
        ("pods.json", lambda pods: pods["items"].clear(), "check --node-name"),
        ("pods.json", lambda pods: pods["items"].pop(), "the pod list lacks default/"),
        ("list.json", lambda reply: reply.clear(), "may have just started"),
    ],
)
def test_nothing_passes_on_lists_that_tell_of_different_pods(files, name, change, why):
    del files["list.pb"]
    files["list.json"] = (RECORDINGS / "1.31.4/finished-job/list.json").read_bytes()
    edit(files, name, change)
    node = Inspection(snapshot_format.parse(files))
    report = examination.diagnose(node)
    assert report.passed == [
        "kubepods-memory-limit",
        "unaligned-resources",
        "checkpoint-consistency",
    ]
    assert all(why in report.skipped[check] for check in POD_CHECKS)
    assert [why in caveat for caveat in node.caveats()] == [True]


def test_cgroups_that_lack_a_pinned_pod_pass_nothing(files):
    files["cgroups.txt"] = b"kubepods/cpuset.cpus.effective:0-15\n"
    assert "has no cgroup of" in diagnose(files).skipped["exclusive-cpus-shared"]


def test_the_effective_cpu_set_counts_wherever_its_line_is(files):
    expected = diagnose(files).notes
    files["cgroups.txt"] += re.sub(rb"\.effective:.*", b":0", files["cgroups.txt"])
    assert diagnose(files).notes == expected != []


@pytest.mark.parametrize(
    ("name", "content", "caveat"),
    [
        ("topology.json", b'{"0": "0-7"}', "CPUs 8-15 have no zone"),
        ("allocatable.pb", b"", "nothing as allocatable"),
    ],
)
def test_an_input_that_is_too_short_brings_a_caveat(files, name, content, caveat):
    caveats = Inspection(snapshot_format.parse(files | {name: content})).caveats()
    assert [caveat in each for each in caveats] == [True]

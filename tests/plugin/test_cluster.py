"""--node, --all-nodes and -l, from a workstation."""

import asyncio
import json
import os
import pty
import sys

import pytest

from shim.plugin.nodes.cluster import MAX_PARALLEL
from tests.support.cluster import LABELS, simulate_cluster, tar_of
from tests.support.harness import RECORDINGS, ROOT, command, process

HIDING, RELEASED = RECORDINGS / "1.31.4/init-leftovers", ROOT / "tests/snapshots/format-1"
POD = b"{kind: Pod, spec: {containers: [{name: app, resources: {limits: {cpu: 6, memory: 1Mi}}}]}}"
FIT = ("fit", "-f-", "--ignore=node-state", "--topology-policy=single-numa-node")


@pytest.fixture
async def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    async with simulate_cluster(tmp_path / "kubeconfig") as cluster:
        cluster.add(
            "a-right", tar_of(ROOT / "tests/cases/crio-empty-sandbox"), labels={"pool": "x"}
        )
        cluster.add("b-hiding", tar_of(HIDING))
        cluster.add("c-released", tar_of(RELEASED))
        yield cluster


async def as_json(*words, **options):
    status, out, _ = await command(*words, "-ojson", **options)
    return status, json.loads(out)


@pytest.mark.parametrize(
    "words", [["zones"], ["pods"], ["doctor"], FIT], ids=lambda words: words[0]
)
async def test_one_node_reads_as_its_snapshot_does(cluster, words, tmp_path):
    cluster.add("numa-node", tar_of(RELEASED))
    cluster.configs["numa-node"] = {"topologyManagerPolicy": "single-numa-node"}
    await command("snapshot", tmp_path / "saved", "--node=numa-node")
    expected = await command(*words, "--node=numa-node", stdin=POD)
    assert await command(*words, "--from", tmp_path / "saved", stdin=POD) == expected


async def test_each_node_is_judged_by_its_own_configz(cluster):
    cluster.configs["a-right"] = {"topologyManagerPolicy": "none"}
    cluster.configs["b-hiding"] = {"topologyManagerPolicy": "restricted"}
    _, report = await as_json("fit", "-f-", "--all-nodes", stdin=POD)
    found = [(each["topology_policy"], each["sources"]["policy"]) for each in report["nodes"]]
    assert found == [("none", "/configz"), ("restricted", "/configz")]
    assert [each["node"] for each in report["failed"]] == ["c-released"]


async def test_a_refused_configz_is_not_asked_of_every_node(cluster):
    cluster.forbidden.add("proxy")
    for number in range(3 * MAX_PARALLEL):
        cluster.add(f"n{number}", tar_of(ROOT / "tests/cases/pod-level-spare"))
    await command(*FIT, "--all-nodes", stdin=POD)
    assert 0 < cluster.configz_requests <= MAX_PARALLEL


async def test_a_pod_that_only_has_the_label_is_not_asked(cluster):
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    metadata = {"name": "impostor", "namespace": "tenant", "labels": LABELS}
    cluster.pods.append({"metadata": metadata, "spec": {"nodeName": "b-hiding"}, "status": ready})
    status, report = await as_json("zones", "--node=b-hiding")
    assert (status, report["zones"][0]["hidden"]) == (0, 4)


async def test_a_snapshot_of_another_node_is_refused(cluster):
    cluster.answers["shim-b-hiding"] = tar_of(HIDING)
    cause = "the shim on b-hiding sent a snapshot of numa-node"
    status, out, err = await command("zones", "--node=b-hiding")
    assert (status, out, cause in err) == (2, "", True)
    assert cause in (await as_json("zones", "--all-nodes"))[1]["failed"][0]["error"]


async def test_a_snapshot_of_one_node(cluster, tmp_path):
    assert (await command("snapshot", tmp_path / "saved", "--node=b-hiding"))[0] == 0
    assert (tmp_path / "saved/list.pb").read_bytes() == (HIDING / "list.pb").read_bytes()


async def test_zones_puts_the_most_wrong_first_and_adds_up(cluster):
    status, report = await as_json("zones", "--all-nodes")
    lines = list(dict.fromkeys((row["node"], row["zone"]) for row in report["zones"]))
    assert (status, lines[:3]) == (0, [("b-hiding", 0), ("c-released", 0), ("b-hiding", 1)])
    assert report["totals"]["hidden"] == {"cpu": 10, "memory": 512 * 2**20, "example.com/vf": 2}
    assert report["totals"]["wrongly_held"] == {"memory": 512 * 2**20}
    out = (await command("zones", "--all-nodes"))[1]
    first = out.splitlines()[1].split()
    assert (first[:3], first[-1].split(",")[0]) == (["b-hiding", "0", "0"], "cpu=4")
    assert "Hidden: cpu 10, memory 512Mi, example.com/vf 2\nWrongly held: memory 512Mi" in out


async def test_doctor_groups_by_check(cluster):
    status, report = await as_json("doctor", "--all-nodes")
    nodes = {each["check"]: [n["node"] for n in each["nodes"]] for each in report["findings"]}
    assert (status, nodes["hidden-resources"], nodes["terminated-pods"]) == (
        1,
        ["b-hiding", "c-released"],
        ["c-released"],
    )
    assert "hidden-resources on 2 nodes" in (await command("doctor", "--all-nodes"))[1]
    assert (await command("doctor", "-l", "pool=x"))[0] == 0
    gate = ("doctor", "--all-nodes", "--fail-on=critical")
    assert (nodes["restart-safety"], (await command(*gate))[0]) == (["b-hiding"], 1)
    assert (await command(*gate, "--ignore=restart-safety"))[0] == 0


async def test_fit_lists_where_the_pod_would_go_and_why_not_elsewhere(cluster):
    status, report = await as_json(*FIT, "--all-nodes", stdin=POD)
    assert (status, report["admitted_on"]) == (0, ["a-right", "c-released"])
    assert report["rejected_on"] == [{"reason": "TopologyAffinityError", "nodes": ["b-hiding"]}]
    status, out, _ = await command(*FIT, "--all-nodes", stdin=POD.replace(b"6", b"9"))
    assert (status, "There is room on 0 of 3 nodes" in out) == (1, True)
    status, report = await as_json(
        *FIT, "--all-nodes", stdin=POD.replace(b"cpu: 6", b"a.io/gpu: 1")
    )
    assert (status, [each["reason"] for each in report["rejected_on"]]) == (1, ["no a.io/gpu"])
    status, report = await as_json("fit", "-f-", "--all-nodes", stdin=POD)
    assert (status, "pass --topology-policy" in report["failed"][0]["error"]) == (2, True)


async def test_pods_finds_a_pod_on_any_node(cluster):
    status, report = await as_json("pods", "greedy", "--all-nodes")
    assert (status, [each["node"] for each in report["nodes"]]) == (0, ["c-released"])


@pytest.mark.parametrize("name", ["zones", "pods", "doctor"])
async def test_a_node_that_cannot_be_read_is_a_line_with_its_cause_and_never_fine(cluster, name):
    causes = {
        "bare": (None, "no pod of the shim is on it"),
        "broken": (
            b"HTTP/1.0 200 OK\r\nContent-Length: 9\r\n\r\nhalf",
            "before its answer was whole",
        ),
        "cut": (tar_of(HIDING)[:3000], "sent a damaged snapshot"),
        "down": (500, "answered 500 to a port-forward"),
        "expired": (401, "wrong or has expired"),
        "failing": ("connection \x1b[2Jrefused", "cannot be reached (…connection \x1b[2Jrefused"),
        "gone": (404, "just been replaced"),
        "huge": (b"HTTP/1.0 200 OK\r\nContent-Length: 9999999999\r\n\r\n", "past the limit"),
        "other": (b"HTTP/1.1 404 Not Found\r\n\r\n", "answered 'HTTP/1.1 404 Not Found'"),
        "refused": (403, "permission to get and create pods/portforward in namespace infra"),
        "slow": ("hang", "no snapshot within 3 s"),
    }
    for node, (answer, _) in causes.items():
        cluster.add(node, answer, labels={"pool": "x"})
    cluster.add("starting", b"", phase="Pending", labels={"pool": "x"})
    status, report = await as_json(name, "-l", "pool=x", "--timeout=3s")
    errors = {each["node"]: each["error"] for each in report["failed"]}
    assert (status, errors.pop("starting")) == (
        1,
        "the shim's pod infra/shim-starting is not running",
    )
    assert [causes[node][1] in error for node, error in errors.items()] == [True] * len(causes)
    out = (await command(name, "-l", "pool=x", "--timeout=1s"))[1]
    assert "bare: not read: no pod" in out
    assert all(line.isprintable() for line in out.splitlines())


@pytest.mark.parametrize(
    ("forbidden", "words", "message"),
    [
        ("nodes", ["--all-nodes"], "permission to list nodes"),
        ("pods in infra", ["--node=a-right", "--shim-namespace=infra"], "pods in namespace infra"),
        ("portforward", ["--node=a-right"], "pods/portforward"),
        ("", ["-l", "pool=none"], "no node matches"),
        ("", ["--node=nowhere"], "no pod of the shim"),
        ("", ["--node=a,b"], "kubectl get nodes"),
        ("", ["--node=a", "--all-nodes"], "not allowed with"),
        ("", ["--node=a", "-l", "a=b"], "drop"),
        ("", ["--all-nodes", "-w"], "for one node"),
    ],
)
async def test_wrong_use_and_missing_permissions_are_named(cluster, forbidden, words, message):
    cluster.forbidden.add(forbidden)
    status, out, err = await command("zones", *words)
    assert (status, out, message in err) == (2, "", True)


async def test_a_shim_that_names_no_port_is_told_which_annotation_it_lacks(cluster):
    cluster.pods[0]["metadata"]["annotations"] = {}
    status, _, err = await command("zones", "a-right")
    assert (status, "annotation podresources-shim/snapshot-port" in err) == (2, True)


async def test_an_asker_needs_no_right_to_other_namespaces(cluster, tmp_path):
    cluster.forbidden |= {"pods", "pods in default", "get", "pods in podresources-shim"}
    assert "--shim-namespace" in (await command("zones", "-A"))[2]
    status, report = await as_json("zones", "-A", "--shim-namespace=infra")
    assert (status, report["failed"]) == (0, [])
    template = {"spec": {"containers": [{"name": "app"}]}}
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
    manifest = json.dumps({"kind": "Deployment", "metadata": {"name": "d"}, "spec": spec}).encode()
    _, report = await as_json(*FIT, "-A", "--shim-namespace=infra", stdin=manifest)
    assert "the pods that it has already" in report["unjudged"]
    assert "name its node with --node" in (await command("fit", "loader"))[2]


async def test_lists_are_paged_few_nodes_are_read_at_once_and_a_terminal_sees_progress(cluster):
    cluster.delay, small = 0.05, tar_of(ROOT / "tests/cases/pod-level-spare")
    for number in range(257):
        cluster.add(f"n{number}", small)
    ours, theirs = pty.openpty()
    words = ("-m", "shim", "zones", "--all-nodes")
    async with process(
        sys.executable, *words, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as child:
        os.set_blocking(ours, False)
        asyncio.get_running_loop().add_reader(ours, lambda: drawn.append(os.read(ours, 2**16)))
        drawn = []
        assert b"Read 260 of 260 nodes." in (await child.communicate())[0]
        asyncio.get_running_loop().remove_reader(ours)
    assert b"Reading nodes" in b"".join(drawn)
    assert 1 < cluster.most_running <= MAX_PARALLEL
    os.close(ours)
    os.close(theirs)


async def test_the_commands_need_nothing_that_only_unix_has(cluster):
    script = """
import os, signal, sys
sys.modules.update(dict.fromkeys(["grp", "grpc", "shim.server"]))
del os.geteuid, os.O_PATH, os.O_NOFOLLOW, signal.SIGPIPE, signal.sigwait
sys.argv[0] = "kubectl-podresources"
from shim.cli.main import main
print([main([name, "--all-nodes"]) for name in ("zones", "pods", "doctor", "fit")])
"""
    async with process(sys.executable, "-c", script) as child:
        out, err = await child.communicate()
    assert out.endswith(b"[0, 0, 1, 2]\n")
    assert b"--help" in err


async def test_a_named_pod_is_followed_to_its_node(cluster):
    items = json.loads((HIDING / "pods.json").read_text())["items"]
    (loader,) = [each for each in items if each["metadata"]["name"] == "loader"]
    loader["spec"]["nodeName"] = "b-hiding"
    cluster.workloads["loader"] = loader
    status, answer = await as_json("fit", "loader")
    assert (status, answer["node"], answer["running"]) == (0, "b-hiding", True)
    assert (await as_json("pods", "loader"))[1]["node"] == "b-hiding"


async def test_a_pod_with_no_node_is_tried_on_all_and_the_scheduler_is_quoted(cluster):
    said = "0/3 nodes are available: 3 cannot align container."
    condition = {"type": "PodScheduled", "status": "False", "message": said}
    amounts = {"cpu": "6", "memory": "1Mi"}
    app = {"name": "app", "resources": {"limits": amounts, "requests": amounts}}
    cluster.workloads["waiting"] = {
        "spec": {"containers": [app]},
        "metadata": {"name": "waiting", "namespace": "default", "uid": "w"},
        "status": {"phase": "Pending", "conditions": [condition]},
    }
    status, report = await as_json("fit", "waiting", *FIT[-2:])
    assert (status, report["admitted_on"]) == (0, ["a-right", "c-released"])
    assert report["scheduler_message"] == said


@pytest.mark.parametrize(("words", "advice"), [("zones", "--node NODE"), ("fit gone", "--node")])
async def test_a_workstation_is_told_to_name_a_node(cluster, words, advice):
    status, _, err = await command(*words.split())
    assert (status, advice in err) == (2, True)

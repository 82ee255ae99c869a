"""`fit` says yes to a rollout only if it can happen, and only if nothing is left unjudged."""

import json
from copy import deepcopy
from dataclasses import replace

import pytest

from shim.sim.managers import DEVICE, MI, Container, Pod
from tests.support.cluster import as_created, simulate_cluster, tar_of
from tests.support.harness import CASES, NO_OPTIONS, arguments, command
from tests.support.simulation import simulate

SETTINGS = ("--topology-policy=single-numa-node", NO_OPTIONS)
LABELS = {"app": "w"}
HOSTNAME = "kubernetes.io/hostname"


def workload(replicas, *, kind="Deployment", owner=None, app=None, **spec):
    container = {"name": "app", "image": "w:1", **(app or pinned(1))}
    template = {"metadata": {"labels": LABELS}, "spec": {"containers": [container], **spec}}
    wanted = {"replicas": replicas, "selector": {"matchLabels": LABELS}, "template": template}
    return {"kind": kind, "metadata": {"name": "w"}, "spec": wanted | (owner or {})}


def pinned(cpus, **more):
    return {"resources": {"limits": {"cpu": cpus, "memory": "64Mi", **more}}}


def apart(labels=LABELS, key=HOSTNAME):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": labels}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def strategy(surge, unavailable):
    return {"strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}}


@pytest.fixture
async def cluster(tmp_path, monkeypatch):
    """A node has 7 CPUs to give in zone 0, 8 in zone 1, and 4 devices in each."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    async with simulate_cluster(tmp_path / "kubeconfig") as cluster:

        async def add_node(name, old=None, *pods, **spec):
            async with simulate() as node:
                for pod in pods:
                    node.run(pod)
                    made = as_created(deepcopy(old["spec"]["template"]))
                    made["metadata"]["name"], made["spec"]["nodeName"] = pod.name, name
                    cluster.replicas.append(made | {"status": {"phase": "Running"}})
                await command("snapshot", tmp_path / name, *arguments(node.flags))
            cluster.add(name, tar_of(tmp_path / name), labels={"pool": "a"}, **spec)

        cluster.add_node = add_node
        yield cluster


async def fit(manifest, *flags):
    """The exit status, how many fit, and the names of what was not judged."""
    words = ("fit", "-f-", *SETTINGS, *(flags or ["-A"]), "-ojson")
    status, out, err = await command(*words, stdin=json.dumps(manifest).encode())
    assert out, err
    report = json.loads(out)
    return status, report["replicas"]["fit"], [each["name"] for each in report["not_judged"]]


def two(container):
    return [Pod(f"w-{zone}", (container,), zones=(zone,)) for zone in (0, 1)]


async def test_pods_of_an_older_template_do_not_count_as_the_new_ones(cluster):
    burstable = workload(2, app={"resources": {"requests": {"cpu": 8, "memory": "64Mi"}}})
    await cluster.add_node("n", burstable, *two(Container()))
    assert (await fit(burstable))[0] == 0
    assert await fit(workload(2, app=pinned(8))) == (1, 1, [])
    burstable["spec"]["template"]["spec"]["nodeSelector"] = {"pool": "none"}
    assert await fit(burstable) == (1, 0, [])


async def test_a_template_that_has_lost_something_is_a_new_one(cluster):
    every_device = {"resources": {"limits": {DEVICE: 4}}}
    old = workload(2, app=every_device | {"args": ["--fast"]})
    await cluster.add_node("n", old, *two(Container(devices=4)))
    assert await fit(old) == (0, 2, [])
    assert await fit(workload(2, app=every_device)) == (1, 0, [])


@pytest.mark.parametrize(
    ("kind", "owner", "expected"),
    [
        ("Deployment", {}, (1, 0, [])),
        ("Deployment", strategy(1, "49%"), (1, 0, [])),
        ("Deployment", strategy(1, "50%"), (0, 2, [])),
        ("Deployment", strategy(0, 1), (0, 2, [])),
        ("Deployment", {"strategy": {"type": "Recreate"}}, (0, 2, [])),
        ("StatefulSet", {}, (0, 2, [])),
    ],
)
async def test_a_new_image_for_pods_that_hold_every_device(cluster, kind, owner, expected):
    app = {"resources": {"limits": {DEVICE: 4}}}
    await cluster.add_node("n", workload(2, app=app), *two(Container(devices=4)))
    new = workload(2, kind=kind, owner=owner, app=app | {"image": "w:2"})
    assert await fit(new) == expected
    out = (await command("fit", "-f-", "-A", *SETTINGS, stdin=json.dumps(new).encode()))[1]
    assert out.startswith("The rollout hangs") == (expected[0] == 1)


@pytest.mark.parametrize(("surge", "expected"), [(0, (0, 1, [])), (1, (1, 0, []))])
async def test_a_daemon_set_surges_on_each_node_apart(cluster, surge, expected):
    old = workload(None, kind="DaemonSet", app=pinned(8))
    await cluster.add_node("n", old, Pod("w", (Container(cpus=8, memory=64 * MI),), zones=(1,)))
    rolling = {"updateStrategy": {"rollingUpdate": {"maxSurge": surge}}}
    new = workload(None, kind="DaemonSet", owner=rolling, app=pinned(8) | {"image": "w:2"})
    assert await fit(new) == expected


async def test_an_update_that_only_some_orders_get_through_is_not_a_yes(cluster):
    """Each new pod needs a whole zone, and the first old pods to go may free none."""
    small = Container(devices=2)
    old = workload(4, app={"resources": {"limits": {DEVICE: 2}}})
    await cluster.add_node(
        "n", old, *two(small), *(replace(p, name=f"x{p.name}") for p in two(small))
    )
    new = workload(2, app={"resources": {"limits": {DEVICE: 4}}})
    assert await fit(new) == (2, 2, ["existing-pods"])


PORT = {"ports": [{"containerPort": 80, "hostPort": 80}]}
SIDECAR = {"name": "s", "restartPolicy": "Always", **pinned("100m"), **PORT}


@pytest.mark.parametrize(
    ("spec", "not_judged"),
    [
        ({"affinity": apart()}, []),
        ({"app": pinned(1) | PORT}, ["host-ports"]),
        ({"initContainers": [SIDECAR]}, ["host-ports"]),
    ],
)
async def test_pods_that_keep_apart_fit_once_on_each_node(cluster, spec, not_judged):
    for name in "ab":
        await cluster.add_node(name)
    assert (await fit(workload(3, **spec)))[:2] == (1, 2)
    assert await fit(workload(2, **spec)) == (2 * bool(not_judged), 2, not_judged)


async def test_an_older_pod_keeps_the_surge_off_its_node(cluster):
    old = workload(1, affinity=apart())
    await cluster.add_node("n", old, Pod("w", (Container(cpus=1, memory=64 * MI),)))
    assert await fit(workload(2, affinity=apart())) == (1, 1, [])
    assert await fit(workload(1, affinity=apart(), app=pinned(2))) == (1, 0, [])


CLAIM = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
TEMPLATES = {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}


@pytest.mark.parametrize(
    ("manifest", "name"),
    [
        (workload(2, volumes=[CLAIM]), "volumes"),
        (workload(2, kind="StatefulSet", owner=TEMPLATES), "volumes"),
        (workload(2, affinity=apart({"app": "other"})), "pod-anti-affinity"),
        (workload(2, affinity=apart(key="rack")), "pod-anti-affinity"),
        (workload(2, schedulingGates=[{"name": "a.io/wait"}]), "scheduling-gates"),
        (workload(2, resourceClaims=[{"name": "gpu"}]), "claims"),
        ({"kind": "List", "items": [workload(2)] * 2}, "other-objects"),
    ],
)
async def test_what_is_not_judged_comes_first_and_can_be_accepted(cluster, manifest, name):
    await cluster.add_node("n")
    words, stdin = ("fit", "-f-", "-A", *SETTINGS), json.dumps(manifest).encode()
    status, out, _ = await command(*words, stdin=stdin)
    first, second = out.splitlines()[:2]
    assert (status, first[:23], second) == (
        2,
        "Cannot tell. Not judged",
        f"To accept that: --ignore {name}",
    )
    assert (await command(*words, f"--ignore={name}", stdin=stdin))[0] == 0


async def test_the_dry_run_has_the_types_that_kubectl_would_send(cluster):
    await cluster.add_node("n")
    text = (
        "{kind: Pod, metadata: {labels: {on: '1', day: 2026-01-01}}, spec: {hostPID: true,"
        " containers: [{name: app, ports: [{containerPort: 80}], args: ['80']}]}}"
    )
    await command("fit", "-f-", "--node=n", *SETTINGS, stdin=text.encode())
    (sent,) = cluster.dry_runs
    assert sent["metadata"]["labels"] == {"on": "1", "day": "2026-01-01"}
    app = {"name": "app", "ports": [{"containerPort": 80}], "args": ["80"]}
    assert sent["spec"] == {"hostPID": True, "containers": [app]}


async def test_a_refused_dry_run_is_said_and_is_no_yes(cluster):
    await cluster.add_node("n", taints=[{"key": DEVICE, "effect": "NoSchedule"}])
    cluster.forbidden.add("create")
    manifest = workload(1, app=pinned(1, **{DEVICE: 1}))
    assert await fit(manifest) == (2, 8, ["dry-run", "dry-run"])
    out = (await command("fit", "-f-", "-A", *SETTINGS, stdin=json.dumps(manifest).encode()))[1]
    for words in ("cannot create pods", "only if ExtendedResourceToleration is on"):
        assert words in out.splitlines()[0]
    assert await fit(workload(1)) == (1, 0, [])


@pytest.mark.parametrize(("replicas", "expected"), [(3, (0, [])), (4, (2, ["quota"]))])
async def test_a_quota_has_to_have_room_for_every_new_pod(cluster, replicas, expected):
    await cluster.add_node("n")
    status = {"hard": {"requests.cpu": "9", "pods": "99"}, "used": {"requests.cpu": "2500m"}}
    cluster.resourcequotas.append({"metadata": {"name": "team"}, "status": status})
    assert (await fit(workload(replicas, app=pinned(2))))[::2] == expected


@pytest.mark.parametrize(("succeeded", "status"), [(0, 1), (98, 1), (99, 0)])
async def test_a_job_wants_no_more_pods_than_it_has_completions_left(cluster, succeeded, status):
    await cluster.add_node("n")
    job = workload(None, kind="Job", owner={"parallelism": 8, "completions": 100}, app=pinned(8))
    cluster.workloads["w"] = job | {"status": {"succeeded": succeeded}}
    assert (await command("fit", "job/w", *SETTINGS))[0] == status


async def test_when_nothing_fits_the_cheapest_removal_is_offered(cluster):
    other = workload(
        0, owner={"template": {"metadata": {"labels": {}}, "spec": {"containers": []}}}
    )
    await cluster.add_node("n", other, *two(Container(cpus=4, memory=64 * MI)))
    manifest = json.dumps(workload(1, app=pinned(8))).encode()
    out = (await command("fit", "-f-", "-A", *SETTINGS, stdin=manifest))[1]
    assert "One would fit on n if you removed default/w-1." in out


@pytest.mark.parametrize(
    ("spec", "conditions", "cause"),
    [
        ({"schedulingGates": [{"name": "a.io/q"}]}, True, "scheduling gates to be removed: a.io/q"),
        ({"schedulerName": "numa"}, False, "a scheduler named numa, and none has answered"),
        ({"schedulerName": "numa"}, True, None),
    ],
)
async def test_a_pod_that_no_scheduler_has_tried_says_so_first(cluster, spec, conditions, cause):
    await cluster.add_node("n")
    pod = as_created(workload(1, **spec)["spec"]["template"])
    pod["status"]["conditions"] = [{"type": "PodScheduled", "status": "False"}] * conditions
    cluster.workloads["waiting"] = pod
    status, out, _ = await command("fit", "waiting", *SETTINGS)
    assert (status, (cause or "1 wanted") in out.splitlines()[0]) == (int(bool(cause)), True)


def test_a_scheduler_takes_a_held_unhealthy_device_from_the_healthy_ones(in_process):
    case = CASES / "held-gpu-unhealthy"
    words = ("fit", "-f", case / "deployment.json", "--from", case, "--replicas=3", "-ojson")
    status, out, _ = in_process(*words)
    assert (status, json.loads(out)["replicas"]["fit"]) == (1, 2)


@pytest.mark.parametrize("flags", [[], ["--replicas=1"]])
@pytest.mark.parametrize(
    ("spec", "status"),
    [
        ({}, 0),
        ({"nodeName": "numa-node"}, 0),
        ({"nodeName": "another"}, 1),
        ({"runtimeClassName": "kata"}, 2),
        ({"volumes": [CLAIM]}, 2),
        ({"nodeSelector": {"pool": "a"}}, 2),
    ],
)
def test_a_snapshot_gives_no_yes_for_what_it_cannot_show(in_process, tmp_path, spec, status, flags):
    (tmp_path / "w.json").write_text(json.dumps(workload(1, **spec)))
    source = ("--from", CASES / "held-gpu-unhealthy")
    assert in_process("fit", "-f", tmp_path / "w.json", *source, *flags)[0] == status


@pytest.fixture
def offline(in_process, tmp_path):
    def run(*objects, source="gpu-fragmented-fleet"):
        (tmp_path / "all.json").write_text("\n".join(map(json.dumps, objects)))
        status, out, err = in_process("fit", "-f", tmp_path / "all.json", "--from", CASES / source)
        return status, " ".join((out + err).split())

    return run


@pytest.mark.parametrize("kind", ["LimitRange", "ResourceQuota", "HorizontalPodAutoscaler"])
def test_an_object_that_will_act_on_the_pods_is_named(offline, kind):
    assert offline(workload(2))[0] == 0
    status, text = offline(workload(2), {"kind": kind, "metadata": {"name": "x"}})
    assert (status, text.startswith(f"Cannot tell. Not judged: what {kind} x will")) == (2, True)


def test_another_projects_replicas_may_be_more_than_a_pod_each(offline):
    status, text = offline(workload(2, kind="RayCluster", owner={"numOfHosts": 40}))
    assert (status, "--ignore replicas" in text) == (2, True)


def test_a_daemon_set_that_selects_no_node_does_not_fit(offline):
    assert offline(workload(None, kind="DaemonSet", nodeSelector={"pool": "none"}))[0] == 1


def test_an_answer_for_one_node_says_that_it_is_for_one_replica(offline):
    assert "one of 3 replicas; --replicas 3" in offline(workload(3), source="held-gpu-unhealthy")[1]


def test_claim_templates_that_are_no_list_are_refused(offline):
    status, text = offline(workload(1, kind="StatefulSet", owner={"volumeClaimTemplates": True}))
    assert (status, "volumeClaimTemplates is not a list" in text) == (2, True)

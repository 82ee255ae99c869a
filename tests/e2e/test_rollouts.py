"""What `fit` foretells of a rollout, against the real controllers, scheduler and kubelet."""

import json

import pytest

from tests.e2e.steps import CONFIG, VF, start, wait
from tests.support import lab
from tests.support.harness import command
from tests.support.lab import container

LABELS = {"app": "w"}
APART = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": LABELS}}


@pytest.fixture(autouse=True)
async def _no_deployment(_empty_node):
    yield
    await lab.kubectl("delete", "deployments", "--all", "--cascade=foreground")


def deployment(replicas, app, version="1", strategy=None, **more):
    spec = lab.pod_spec(app, nodeName="", restartPolicy="Always", **more)
    template = {"metadata": {"labels": LABELS | {"version": version}}, "spec": spec}
    wanted = {"replicas": replicas, "selector": {"matchLabels": LABELS}, "template": template}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "w"},
        "spec": wanted | {"strategy": strategy or {}},
    }


async def roll_out(manifest):
    await lab.apply(manifest)
    await lab.kubectl("rollout", "status", "deploy/w", "--timeout=10m")


async def foretold(manifest, tmp_path):
    (tmp_path / "kubelet.yaml").write_text(await lab.lab("exec", f"cat {CONFIG}"))
    words = ("fit", "-f-", "-A", "-ojson", "--kubelet-config", tmp_path / "kubelet.yaml")
    admin = ("--kubeconfig", lab.KUBECONFIG, "--timeout=5m")
    status, out, err = await command(*words, *admin, stdin=json.dumps(manifest).encode())
    assert out, err
    report = json.loads(out)
    assert report["not_judged"] == []
    return status, report["replicas"]["fit"], bool(report["replicas"]["hangs"])


async def outcomes(version):
    def outcome(status):
        conditions = {each["type"]: each for each in status.get("conditions", [])}
        return (
            status.get("reason")
            or conditions.get("PodScheduled", {}).get("reason")
            or status["phase"]
        )

    pods = (await lab.get("pods", f"--selector=version={version}"))["items"]
    return sorted(outcome(pod["status"]) for pod in pods)


async def test_a_surge_without_room_hangs_until_a_pod_may_be_unavailable(tmp_path):
    app = container(**{VF: "4"})
    await roll_out(deployment(2, app))

    surging = deployment(2, app, "2")
    assert await foretold(surging, tmp_path) == (1, 0, True)
    await lab.apply(surging)
    await wait(lambda: outcomes("2"), ["Unschedulable"])
    assert await outcomes("1") == ["Running", "Running"]

    one_by_one = deployment(2, app, "2", {"rollingUpdate": {"maxUnavailable": 1}})
    assert await foretold(one_by_one, tmp_path) == (0, 2, False)
    await roll_out(one_by_one)


async def test_limits_that_are_added_leave_room_for_one_of_two(tmp_path):
    await start("web", container(cpu="3", memory="64Mi"))  # The zones have 4 and 8 CPUs left.
    wanted, recreate = {"cpu": "5", "memory": "64Mi"}, {"type": "Recreate"}
    await roll_out(deployment(2, container() | {"resources": {"requests": wanted}}, "1", recreate))

    pinned = deployment(2, container(**wanted), "2", recreate)
    assert await foretold(pinned, tmp_path) == (1, 1, False)
    await lab.apply(pinned)

    async def admitted_and_rejected():
        found = await outcomes("2")
        return found.count("Running"), "TopologyAffinityError" in found

    await wait(admitted_and_rejected, (1, True))


@pytest.mark.parametrize(
    "manifest",
    [
        deployment(3, container() | {"ports": [{"containerPort": 8080, "hostPort": 8080}]}),
        deployment(
            3,
            container(),
            affinity={
                "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}
            },
        ),
    ],
    ids=["host port", "anti-affinity"],
)
async def test_replicas_that_exclude_each_other_come_one_to_a_node(manifest, tmp_path):
    assert await foretold(manifest, tmp_path) == (1, 1, False)
    await lab.apply(manifest)
    await wait(lambda: outcomes("1"), ["Running", "Unschedulable", "Unschedulable"])

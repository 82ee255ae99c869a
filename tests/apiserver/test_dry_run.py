"""What a real API server's admission makes of a workload's pod."""

import json
import secrets

import pytest

from shim.kube.credentials import Credentials
from shim.model.constraints import ClusterNode
from shim.plugin.manifests import workload_files
from shim.plugin.nodes.cluster import Cluster
from shim.plugin.nodes.reading import Given
from tests.support import lab
from tests.support.harness import eventually

DEPLOYMENT = """
kind: {kind}
metadata: {{name: w}}
spec:
  selector: {{matchLabels: {{app: w}}}}
  volumeClaimTemplates: {claims}
  template:
    metadata: {{labels: {{app: w}}}}
    spec:
      runtimeClassName: {runtime}
      containers:
        - name: app
          image: {image}
          ports: [{{containerPort: 80}}]
          volumeMounts: {mounts}
"""


@pytest.fixture
async def namespace():
    name = f"dry-run-{secrets.token_hex(4)}"
    await lab.kubectl("create", "namespace", name)
    await lab.kubectl("create", "serviceaccount", "default", "-n", name)
    yield name
    await lab.kubectl("delete", "pods", "--all", "--force", "-n", name)


def written(namespace, **changes):
    fields = {"kind": "Deployment", "runtime": "null", "image": "w:1", "claims": [], "mounts": []}
    return workload_files.parse(
        DEPLOYMENT.format(**fields | changes).encode(), namespace
    ).workloads[0]


def cluster(user=None):
    return Cluster(Credentials(str(lab.KUBECONFIG), impersonate=user), Given(), timeout=30)


async def made(workload, user=None):
    return (await cluster(user).dry_run([workload]))[0]


async def test_a_dry_run_has_the_runtime_class_and_the_limit_range_and_leaves_no_pod(namespace):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "kata"}
    runtime |= {"overhead": {"podFixed": {"cpu": "1"}}, "scheduling": {"nodeSelector": {"vm": "y"}}}
    limits = {"limits": [{"type": "Container", "default": {"cpu": "2", "memory": "1Gi"}}]}
    ranges = {"apiVersion": "v1", "kind": "LimitRange", "spec": limits}
    await lab.apply(
        runtime | {"metadata": {"name": namespace}},
        ranges | {"metadata": {"name": "defaults", "namespace": namespace}},
    )

    async def once_both_are_seen():
        found = await made(written(namespace, runtime=namespace))
        return found.pod.spec.guaranteed and found

    found = await eventually(once_both_are_seen, interval=0.2)
    assert (found.pod.spec.overhead, found.pod.spec.containers[0].whole_cpus) == ({"cpu": 1}, 2)
    assert found.constraints.obstacle(ClusterNode("n", {}, ())) == "the node selector"
    assert found.unjudged == []
    assert (await lab.get("pods", "-n", namespace))["items"] == []


@pytest.mark.parametrize(
    ("changes", "user", "why"),
    [({"runtime": "absent"}, None, 'RuntimeClass "absent" not found'), ({}, "me", "cannot create")],
)
async def test_a_refusal_is_passed_on(namespace, changes, user, why):
    refusal = (await made(written(namespace, **changes), user)).unjudged[0]
    assert (refusal.topic, why in refusal.text) == ("dry-run", True)


async def test_a_stateful_sets_pod_is_valid_with_its_claims(namespace):
    claims, mounts = [{"metadata": {"name": "d"}}], [{"name": "d", "mountPath": "/d"}]
    found = await made(written(namespace, kind="StatefulSet", claims=claims, mounts=mounts))
    assert [each.topic for each in found.unjudged] == ["volumes"]


async def test_a_real_pod_is_outdated_only_once_the_template_has_changed(namespace):
    pod = written(namespace).template
    pod = {**pod, "spec": pod["spec"] | {"nodeName": "n"}}
    await lab.kubectl("create", "-n", namespace, "-f-", stdin=json.dumps(pod))
    for image, is_outdated in (("w:1", False), ("w:2", True)):
        workload = written(namespace, image=image)
        for each in (workload, await made(workload)):
            assert [found.is_outdated for found in await cluster().pods_of(each)] == [is_outdated]

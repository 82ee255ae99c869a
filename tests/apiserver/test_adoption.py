"""The chart's policy gives our scheduler the pods that may take from a zone."""

import base64
import json
import random
from collections import Counter

import pytest
from aiohttp import web

from shim.scheduler.objects import parse_pod
from tests.support import lab
from tests.support.fleet import CHART, NAME
from tests.support.harness import eventually

OURS, DEFAULT = "numa-scheduler", "default-scheduler"
ADOPT = "--set=scheduler.adopt.enabled=true"
PINNED = {"limits": {"cpu": "2", "memory": "1Gi"}}
HOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
has_policies = pytest.mark.skipif(lab.MINOR < 34, reason="older API servers have no such policies")


def pod(resources=PINNED, metadata=None, **more):
    spec = {"containers": [{"name": "c", "image": "i", "resources": resources}], **more}
    spec["automountServiceAccountToken"] = False
    return {"metadata": {"name": "p"} | (metadata or {}), "spec": spec}


async def created(manifest, namespace="default"):
    async with lab.admin() as admin:
        path = f"/api/v1/namespaces/{namespace}/pods?dryRun=All"
        return await (await admin.post(path, json=manifest)).json()


async def scheduler_of(*arguments):
    return (await created(*arguments))["spec"]["schedulerName"]


async def namespace(name, **labels):
    await lab.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}},
        {
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"name": "default", "namespace": name},
        },
    )
    return name


@pytest.fixture
async def adopting():
    async def install(*options, probe=None):
        await lab.helm("upgrade", "--install", NAME, *CHART, ADOPT, *options)
        await eventually(lambda: scheduler_of(*probe or [pod()]), OURS, interval=0.2)

    await install()
    yield install
    await lab.helm("uninstall", NAME)
    await eventually(lambda: scheduler_of(pod()), DEFAULT, interval=0.2)


def random_resources(chance):
    amounts = {"cpu": ["0", "500m", "1", "1000m"], "memory": ["0", "1Gi", "1073741824"]}
    limits = {
        n: chance.choice(each[-2:] * 6 + each)
        for n, each in amounts.items()
        if chance.random() < 0.9
    }
    requests = {n: chance.choice(["0", amounts[n][-1]]) for n in amounts if chance.random() < 0.15}
    requests = {n: each for n, each in requests.items() if limits.get(n) not in ("0", "500m")}
    extra = chance.choice([None] * 12 + ["a.io/gpu", "kubernetes.io/x", "ephemeral-storage"])
    return {
        "limits": limits | ({extra: chance.choice("01")} if extra else {}),
        "requests": requests,
    }


def random_pod(chance):
    def containers(prefix, least):
        return [
            {"name": f"{prefix}{n}", "image": "i", "resources": random_resources(chance)}
            for n in range(chance.randint(least, 2))
        ]

    whole = [None] * 6 + [{}, {"limits": {"cpu": "8", "memory": "8Gi"}}]
    whole.append({"limits": whole[-1]["limits"], "requests": whole[-1]["limits"]})
    annotations = {
        "podresources-shim/require-aligned": chance.choice(["no"] * 20 + ["true", "True"])
    }
    found = pod({}, {"annotations": annotations}, initContainers=containers("i", 0))
    found["spec"] |= {"containers": containers("c", 1), "resources": chance.choice(whole)}
    return found


@has_policies
async def test_adoption_takes_just_the_pods_that_the_extender_would_judge(adopting):
    chance, outcomes = random.Random(0), Counter()
    for _ in range(300):
        made = await created(random_pod(chance))
        is_adopted = made["spec"]["schedulerName"] == OURS
        if made["spec"].get("resources") != {}:  # The class of those depends on the release.
            assert is_adopted == parse_pod(json.dumps(made).encode()).needs_zones, made
        assert is_adopted or made["status"]["qosClass"] != "Guaranteed", made
        outcomes[is_adopted, made["status"]["qosClass"]] += 1
    assert (
        min(
            outcomes[each]
            for each in [(True, "Guaranteed"), (True, "Burstable"), (False, "Burstable")]
        )
        > 20
    )


@has_policies
async def test_adoption_leaves_alone_what_is_not_its_to_take(adopting):
    opt_out, mirror = {"podresources-shim/adopt": "false"}, {"kubernetes.io/config.mirror": "x"}
    for manifest, place in (
        (pod({}), "default"),
        (pod(nodeName="n"), "default"),
        (pod(metadata={"annotations": mirror}, nodeName="n"), "default"),
        (pod(metadata={"labels": opt_out}), "default"),
        (pod(priorityClassName="system-node-critical"), "default"),
        (pod(), await namespace("opted-out", **opt_out)),
        (pod(), await namespace("kube-system")),
        (pod(serviceAccountName=NAME), lab.NAMESPACE),
    ):
        assert await scheduler_of(manifest, place) == DEFAULT, (manifest, place)
    assert await scheduler_of(pod(schedulerName="volcano")) == "volcano"


@has_policies
async def test_selectors_narrow_adoption(adopting):
    wanted, labelled = await namespace("ran", team="ran"), pod(metadata={"labels": {"a": "b"}})
    selectors = "namespaceSelector.matchLabels.team=ran", "podSelector.matchLabels.a=b"
    await adopting(
        *(f"--set=scheduler.adopt.{each}" for each in selectors), probe=(labelled, wanted)
    )
    await eventually(lambda: scheduler_of(labelled), DEFAULT, interval=0.2)
    assert [await scheduler_of(each, wanted) for each in (pod(), labelled)] == [DEFAULT, OURS]


@has_policies
async def test_adoption_sees_what_a_limit_range_adds(adopting):
    limits = [{"type": "Container", "default": PINNED["limits"]}]
    metadata = {"name": "d", "namespace": await namespace("ranged")}
    await lab.apply(
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": limits}}
    )
    await eventually(lambda: scheduler_of(pod({}), "ranged"), OURS, interval=0.2)


@has_policies
async def test_adoption_sees_a_device_that_a_webhook_adds(adopting, https):
    async def inject(request):
        patch = [
            {
                "op": "add",
                "path": "/spec/containers/0/resources",
                "value": {"limits": {"a.io/vf": "1"}},
            }
        ]
        response = {"uid": (await request.json())["request"]["uid"], "allowed": True}
        response |= {
            "patchType": "JSONPatch",
            "patch": base64.b64encode(json.dumps(patch).encode()).decode(),
        }
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return web.json_response(review | {"response": response})

    authority = base64.b64encode((lab.DIRECTORY / "tls.crt").read_bytes()).decode()
    hook = {
        "name": "vf.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{await https(inject)}", "caBundle": authority},
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["CREATE"],
                "resources": ["pods"],
            }
        ],
        "objectSelector": {"matchLabels": {"inject": "vf"}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    async with lab.admin() as admin:
        await admin.post(HOOKS, json={"metadata": {"name": "vf"}, "webhooks": [hook]})
        try:
            await eventually(
                lambda: scheduler_of(pod({}, {"labels": {"inject": "vf"}})), OURS, interval=0.2
            )
        finally:
            await admin.delete(f"{HOOKS}/vf")


@has_policies
async def test_an_error_in_adoption_stops_no_pod(adopting):
    error = [{"op": "replace", "path": "/spec/variables/2/expression", "value": "1 / 0 > 0"}]
    policy = f"mutatingadmissionpolicy/{NAME}-scheduler"
    await lab.kubectl("patch", policy, "--type=json", "-p", json.dumps(error))
    await eventually(lambda: scheduler_of(pod()), DEFAULT, interval=0.2)


async def test_adoption_is_refused_where_the_cluster_has_no_policies():
    command = ("helm", "template", *CHART, ADOPT, "--kube-version=1.35.1", "--api-versions=v1/Pod")
    said = await lab.run("sh", "-c", '"$@" 2>&1', "-", *command, status=1)
    assert "Kubernetes 1.36, or 1.34 with --feature-gates=MutatingAdmissionPolicy=true" in said

"""The rules are those of the scheduler's NodeAffinity, TaintToleration and NodeUnschedulable."""

import json

import pytest

from shim.base.errors import FormatError
from shim.kube.constraints import selector_text
from shim.model.constraints import CORDON, ClusterNode, Taint
from shim.plugin.manifests import workload_files

NODE = ClusterNode("n1", {"pool": "gpu", "gpus": "8"}, ())
GPU = Taint("gpu", "yes", "NoSchedule")


def workload(kind="Deployment", owner=None, **spec):
    template = {"spec": {"containers": [{"name": "app"}], **spec}}
    document = {
        "kind": kind,
        "metadata": {"name": "w"},
        "spec": {"template": template, **(owner or {})},
    }
    return workload_files.parse(json.dumps(document).encode()).workloads[0]


def term(*expressions, field="matchExpressions"):
    words = [each.split() for each in expressions]
    return {field: [{"key": k, "operator": op, "values": values} for k, op, *values in words]}


@pytest.mark.parametrize(
    ("terms", "allowed"),
    [
        ([term("pool In web gpu")], True),
        ([term("pool NotIn gpu")], False),
        ([term("rack NotIn a")], True),
        ([term("rack In a")], False),
        ([term("pool Exists", "rack DoesNotExist")], True),
        ([term("pool Exists", "rack Exists")], False),
        ([term("rack Exists"), term("pool Exists")], True),
        ([term("gpus Gt 7", "gpus Lt 10")], True),
        ([term("gpus Gt 8")], False),
        ([term("pool Lt 8")], False),
        ([term("metadata.name In n1", field="matchFields")], True),
        ([{}], False),
    ],
)
def test_node_affinity(terms, allowed):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    found = workload(affinity={"nodeAffinity": required}).constraints
    assert found.obstacle(NODE) == ("" if allowed else "the node affinity")


@pytest.mark.parametrize(
    ("taint", "toleration", "allowed"),
    [
        (GPU, {"key": "gpu", "value": "yes"}, True),
        (GPU, {"key": "gpu"}, False),
        (GPU, {"key": "gpu", "operator": "Exists"}, True),
        (GPU, {"key": "gpu", "operator": "Exists", "effect": "NoExecute"}, False),
        (GPU._replace(effect="NoExecute"), {"key": "other", "operator": "Exists"}, False),
        (GPU._replace(effect="PreferNoSchedule"), {"key": "other"}, True),
        (CORDON, {"operator": "Exists"}, True),
    ],
)
def test_tolerations(taint, toleration, allowed):
    found = workload(tolerations=[toleration]).constraints
    assert (not found.obstacle(NODE._replace(taints=(taint,)))) == allowed


@pytest.mark.parametrize(
    ("kind", "owner", "replicas", "selector"),
    [
        ("Deployment", {}, 1, ""),
        (
            "StatefulSet",
            {"replicas": 0, "selector": term("a In x y", "b DoesNotExist")},
            1,
            "a in (x,y),!b",
        ),
        ("Job", {"parallelism": 8}, 8, "job-name=w"),
        ("Job", {"parallelism": 8, "completions": 3}, 3, "job-name=w"),
        ("Job", {"completions": 30}, 1, "job-name=w"),
    ],
)
def test_how_many_pods_are_wanted_at_once(kind, owner, replicas, selector):
    found = workload(kind, owner)
    assert (found.replicas, selector_text(found.selector)) == (replicas, selector)


@pytest.mark.parametrize(
    "fields", [{"owner": {"replicas": "many"}}, {"nodeSelector": {"gpu": True}}]
)
def test_what_the_api_server_would_refuse_is_refused(fields):
    with pytest.raises(FormatError, match=r"replicas|nodeSelector"):
        workload(**fields)


def test_a_job_set_wants_each_of_its_jobs_pods_and_that_is_a_guess():
    job = {"spec": {"parallelism": 2, "template": {"spec": {"containers": [{"name": "app"}]}}}}
    document = {"kind": "JobSet", "spec": {"replicatedJobs": [{"replicas": 8, "template": job}]}}
    (found,) = workload_files.parse(json.dumps(document).encode()).workloads
    assert (found.replicas, found.is_count_known) == (16, False)

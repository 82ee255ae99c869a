"""Manifests as people write them."""

import json
from decimal import Decimal

import pytest
import yaml

from shim.base.errors import FormatError
from shim.model.pods import Container
from shim.plugin.manifests import workload_files

SPEC = {"containers": [{"name": "app", "resources": {"limits": {"cpu": 2, "memory": "1Gi"}}}]}
AMOUNTS = {"cpu": 2, "memory": 2**30}
POD = yaml.safe_dump({"kind": "Pod", "metadata": {"name": "p"}, "spec": SPEC})
TEMPLATE = {"template": {"metadata": {"labels": {"spec": "x"}}, "spec": SPEC}}


def workload(kind, spec):
    return yaml.safe_dump({"kind": kind, "metadata": {"name": "p"}, "spec": spec}).encode()


SAME = {
    "pod": POD.encode(),
    "deployment": workload("Deployment", TEMPLATE),
    "cronjob": workload("CronJob", {"jobTemplate": {"spec": TEMPLATE}}),
    "custom": workload("MPIJob", {"tasks": [{"replicas": 2, **TEMPLATE}]}),
    "list": json.dumps({"kind": "List", "items": [yaml.safe_load(POD)]}).encode(),
    "json-tabs": json.dumps(yaml.safe_load(POD), indent="\t").encode(),
    "documents": f"---\n# note\n---\nkind: Service\nspec: {{}}\n---\n{POD}...\n".encode(),
    "json-stream": ('{"kind": "Service"}\n{}' + json.dumps(yaml.safe_load(POD), indent=2)).encode(),
    "tabs": POD.replace("cpu: 2", "cpu:\t2\t").replace("1Gi", "1Gi\t# much").encode(),
    "equals": (POD + "    args:\n    - =\n").encode(),
    "date": POD.replace("name: p", "name: p\n  labels: {built: 2024-13-45}").encode(),
    "anchors": ("a: &n 1\nb: &n 2\n" + POD.replace("cpu: 2", "cpu: *n")).encode(),
    "merge": ("base: &base {cpu: 2}\n" + POD.replace("cpu: 2", "<<: *base")).encode(),
    "windows": POD.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": POD.encode("utf-16"),
    **{
        cpu: POD.replace("cpu: 2", f"cpu: {cpu}").encode()
        for cpu in ("2000m", "2.0", "'2'", "2e0", "+2")
    },
    **{
        size: POD.replace("1Gi", size).encode()
        for size in ("1024Mi", "1073741824", "1.073741824e9", "1.073741824G")
    },
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_pod(form):
    (pod,) = workload_files.parse(SAME[form]).pods
    assert (str(pod.key), pod.spec.guaranteed) == ("default/p", True)
    assert pod.spec.containers == (Container("app", "app", AMOUNTS, AMOUNTS),)


def test_roles_and_requests():
    inits = [{"name": "i"}, {"name": "s", "restartPolicy": "Always"}]
    app = {"name": 7, "resources": {"limits": {"cpu": 1}, "requests": {"cpu": "500m"}}}
    (pod,) = workload_files.parse(
        workload("Pod", {"containers": [app], "initContainers": inits})
    ).pods
    assert [each[:2] for each in pod.spec.containers] == [
        ("i", "init"),
        ("s", "sidecar"),
        ("7", "app"),
    ]
    assert (pod.spec.containers[-1].requests, pod.spec.guaranteed) == (
        {"cpu": Decimal("0.5")},
        False,
    )


def test_a_pod_level_limit_is_the_request_only_where_no_container_has_one():
    app = {"name": "app", "resources": {"requests": {"cpu": "1500m"}}}
    spec = {"containers": [app], "resources": {"limits": {"cpu": 64, "memory": 7}}}
    assert workload_files.parse(workload("Pod", spec)).pods[0].spec.pod_requests == {
        "cpu": 1.5,
        "memory": 7,
    }


def test_each_template_of_a_workload_has_a_name_of_its_own():
    by_key = workload(
        "PyTorchJob", {"pytorchReplicaSpecs": {"Master": TEMPLATE, "Worker": TEMPLATE}}
    )
    by_item = workload("Job", {"tasks": [{"name": "ps", **TEMPLATE}, TEMPLATE]})
    pods = workload_files.parse(by_key + b"---\n" + by_item).pods
    assert [pod.key.name for pod in pods] == ["p[Master]", "p[Worker]", "p[ps]", "p[1]"]


def test_only_another_projects_object_without_a_template_is_named():
    others = "".join(
        f"---\n{{apiVersion: {version}, kind: {kind}, metadata: {{name: x}}, spec: {{}}}}\n"
        for version, kind in (
            ("v1", "Service"),
            ("networking.k8s.io/v1", "Ingress"),
            ("kubevirt.io/v1", "VMI"),
        )
    )
    assert workload_files.parse((POD + others).encode()).unjudged == ["VMI x"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "cause", "fix"),
    [
        (
            POD.replace("1Gi", "1GB"),
            "spec.containers[0].resources.limits.memory: '1GB' is not",
            "4Gi",
        ),
        (POD.replace("1Gi", "-1"), "'-1' is not a quantity", "4Gi"),
        (POD.replace("1Gi", "NaN"), "'NaN' is not a quantity", "4Gi"),
        (POD.replace("1Gi", "[1]"), "limits.memory is not a quantity", "4Gi"),
        (POD.replace("cpu:", "CPU:"), "limits.CPU is not a resource", "write cpu"),
        (POD.replace("cpu: 2", "a.io/gpu: 0.5"), "a.io/gpu is not a whole number", "shared"),
        (POD.replace("limits", "limit"), "resources.limit is not known", "'limits'"),
        (
            POD.replace("resources", "resource"),
            "containers[0].resource is not known",
            "'resources'",
        ),
        (POD + "  initcontainers: []\n", "spec.initcontainers is not known", "'initContainers'"),
        (POD.replace("containers", "container"), "spec has no pod with containers", "spelling"),
        (POD.replace("- name: app\n   ", "-"), "containers[0].name is missing", "a name"),
        (POD + "      requests: {cpu: 3}\n", "requests.cpu is above its limit", "lower"),
        (
            POD + "      requests: {a.io/gpu: 1}\n",
            "limits.a.io/gpu must equal its request",
            "set both",
        ),
        (POD + "    limits: {cpu: 1}\n", "containers[0].limits is out of place", "indent"),
        (POD + "    env: [{name: A, resources: {}}]\n", "env.resources is out of place", "indent"),
        (POD + "resources: {}\n", "resources is out of place", "indent"),
        (POD + POD, "line 11 has 'kind' a second time", "'---'"),
        (POD + "  - name: app\n", "containers[1].name is used twice", "rename"),
        (POD + "\tx: 1\n", "line 11 is not valid YAML", "spaces"),
        (f"{POD}---\n- 1\n", "document 2: the document is not an object", "manifest"),
        (BOMB + "metadata: {name: *a12}", "past the limit of 100000 fields", "fewer"),
        ("&a [*a]", "past the limit of 100000 fields", "fewer"),
        (POD + "    restartPolicy: [Always]\n", "has a field of the wrong kind", "correct"),
        ("[" * 500, "past the limit of 100 levels", "flatten"),
        ("\0", "not YAML or JSON", "UTF-8"),
        (BOMB, "past the limit of 100000 fields", "fewer"),
        (f"{POD}---\n" * 101, "past the limit of 100 pods", "split"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_gets_its_path_and_its_fix(text, cause, fix):
    with pytest.raises(FormatError) as caught:
        workload_files.parse(text.encode())
    assert cause in str(caught.value)
    assert fix in caught.value.fix

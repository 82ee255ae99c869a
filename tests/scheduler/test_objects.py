"""The stage of a pod, by its containers and their restart policies."""

import json

import pytest

from shim.scheduler.node import Stage
from shim.scheduler.objects import parse_pod


@pytest.mark.parametrize(
    ("of_pod", "field", "of_container", "code", "stage"),
    [
        ("Always", "containers", None, 0, Stage.BOUND),
        ("Always", "containers", "Never", 1, Stage.ENDING),
        ("Always", "containers", "OnFailure", 0, Stage.ENDING),
        ("Never", "containers", "Always", 0, Stage.BOUND),
        ("Never", "containers", None, 1, Stage.ENDING),
        ("OnFailure", "containers", None, 1, Stage.BOUND),
        ("Always", "initContainers", "Never", 1, Stage.ENDING),
        ("Never", "initContainers", None, 0, Stage.BOUND),
        ("Never", "initContainers", "Always", 1, Stage.BOUND),
    ],
)
def test_a_pod_is_ending_once_its_containers_will_not_run_again(
    of_pod, field, of_container, code, stage
):
    spec = {"restartPolicy": of_pod, "containers": [{"name": "app"}]}
    spec[field] = [{"name": "c", "restartPolicy": of_container}]
    status = {"name": "c", "state": {"terminated": {"exitCode": code}}}
    pod = {
        "metadata": {"namespace": "n", "name": "p", "uid": "u"},
        "spec": spec,
        "status": {"phase": "Running", f"{field[:-1]}Statuses": [status]},
    }
    assert parse_pod(json.dumps(pod).encode()).stage is stage

"""The shim's records of rejections, and how the commands explain them afterwards."""

import json

import pytest

from shim import api
from shim.sim.managers import MI, Container, Pod
from tests.support.harness import CASES, arguments, command, eventually, pod, running

SINGLE = "--topology-policy=single-numa-node"


async def records(shim):
    return json.loads(await shim.call(api.REJECTIONS))


async def reject(node, shim, *pods):
    for each in pods:
        node.reject(each, "TopologyAffinityError")

    async def latest():
        return [each["pod"]["metadata"]["name"] for each in await records(shim)][-1:]

    await eventually(latest, [pods[-1].name])


@pytest.fixture
async def emptied(node):
    """`late` was rejected while `loader` had six of zone 1's CPUs, and `loader` has gone since."""
    init = Container("i", cpus=6, role="init")
    loader = node.run(Pod("loader", (init, Container(cpus=1)), zones=(1,)))
    async with running(node.flags) as shim:
        await shim.names()
        node.late = pod("late", cpus=6)
        await reject(node, shim, node.late)
        node.delete(loader)
        node.write_checkpoints()
        yield shim


async def ask(node, *words):
    status, out, _ = await command(*words, "-ojson", SINGLE, *arguments(node.flags))
    return status, json.loads(out)


def cpu_shortfalls(answer):
    shortfalls = [zone["shortfalls"][0] for zone in answer["rejection"]["zones"]]
    return [(each["free"], *each["holders"]) for each in shortfalls]


THEN = [
    (5, {"pod": "default/web", "amount": 2, "hidden": 0}),
    (2, {"pod": "default/loader", "amount": 6, "hidden": 5}),
]


async def test_fit_names_a_holder_that_has_gone_and_then_says_what_holds_now(node, emptied):
    status, answer = await ask(node, "fit", "late")
    assert (status, answer["admitted"], cpu_shortfalls(answer)) == (0, True, THEN)
    assert 0 <= answer["rejection"]["zones_age"] < 20


async def test_doctor_names_a_holder_that_has_gone(node, emptied):
    findings = {each["check"]: each for each in (await ask(node, "doctor"))[1]["findings"]}
    assert "default/loader holds 6" in " ".join(findings["admission-rejections"]["evidence"])


async def test_the_record_outlives_the_pod_and_goes_into_a_snapshot(node, emptied, tmp_path):
    node.delete(node.late)
    await command("snapshot", tmp_path / "saved", *arguments(node.flags))
    _, out, _ = await command("fit", "late", "-ojson", SINGLE, "--from", tmp_path / "saved")
    assert cpu_shortfalls(json.loads(out)) == THEN
    assert "default/late was rejected" in json.dumps((await ask(node, "doctor"))[1]["notes"])


async def test_a_rejection_is_logged_in_one_line_and_is_not_on_the_http_port(emptied, caplog):
    lines = [each.getMessage() for each in caplog.get_records("setup")]
    (line,) = [each for each in lines if each.startswith("the kubelet rejected default/late")]
    assert "TopologyAffinityError" in line
    assert "default/loader (zone 1: cpu 6" in line
    assert "default/late" not in (await emptied.http("/metrics"))[1]
    assert (await emptied.http("/rejections"))[0] == 404


async def test_repeats_are_folded_in_the_records_and_the_log(node, shim, logged):
    await shim.names()
    await reject(node, shim, *(pod(f"replica-{n}", cpus=9) for n in range(25)))
    assert [each["pods"] for each in await records(shim)] == [25]
    assert logged("the kubelet rejected") == 2  # The first and the tenth.


async def test_only_the_latest_50_kinds_are_kept_and_30_logged(node, shim, logged):
    await reject(node, shim, *(pod(f"p{n}", memory=(n + 1) * MI) for n in range(60)))
    names = [each["pod"]["metadata"]["name"] for each in await records(shim)]
    assert names == [f"p{n}" for n in range(10, 60)]
    assert logged("the kubelet rejected") == 30


async def test_a_rejection_from_before_the_shims_start_has_no_record(node):
    node.reject(pod("early", cpus=9), "TopologyAffinityError")
    async with running(node.flags) as shim:
        await shim.names()
        await reject(node, shim, pod("alike", cpus=9))
        _, out, _ = await command("fit", "early", SINGLE, *arguments(node.flags))
    assert "it sees the present only" in " ".join(out.split())


def test_the_kubelets_own_message_is_always_shown(in_process):
    _, out, _ = in_process("fit", "big", SINGLE, "--from", CASES / "shared-gpu-request-refused")
    assert "maximum request size for shared resources is 1" in " ".join(out.split())

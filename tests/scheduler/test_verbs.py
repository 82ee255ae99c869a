"""The extender's port, with no API server behind it. tests/apiserver has the real scheduler."""

import json
from contextlib import suppress

import aiohttp
import pytest

from shim.sim.apiserver import ApiServer
from tests.support.first_fit import Ask, manifest
from tests.support.harness import COMMAND, Client, command, eventually, free_port, process

PINNED = manifest("p", [Ask(2)]) | {"metadata": {"name": "p", "namespace": "n", "uid": "u"}}
SHARED = PINNED | {"spec": {"containers": [{"name": "c"}]}}
BIND = {"PodName": "p", "PodNamespace": "n", "PodUID": "u", "Node": "a"}


@pytest.fixture
def kubeconfig(tmp_path):
    absent = ApiServer()
    absent.port = free_port()
    (tmp_path / "kubeconfig").write_text(absent.kubeconfig())
    return f"--kubeconfig={tmp_path / 'kubeconfig'}"


@pytest.fixture
async def ask(kubeconfig):
    port, probes = free_port(), Client("", free_port())

    async def post(verb, body):
        data = body if isinstance(body, bytes) else json.dumps(body)
        async with aiohttp.request("POST", f"http://127.0.0.1:{port}/{verb}", data=data) as reply:
            text = await reply.text()
            return reply.status, json.loads(
                text
            ) if reply.content_type == "application/json" else text

    async def answers():
        with suppress(aiohttp.ClientError):
            return await post("filter", {})

    flags = f"--extender-port={port}", f"--http=127.0.0.1:{probes.port}", kubeconfig
    async with process(*COMMAND, "extender", *flags) as child:
        await eventually(answers)
        post.probes = probes
        yield post
        child.terminate()
        assert (await child.wait(), b"Traceback" in await child.stderr.read()) == (0, False)


async def test_with_no_api_server_it_is_unready_and_passes_only_pods_that_need_no_zone(ask):
    assert await ask.probes.http("/readyz") == (503, "the pods are not listed yet; see the log\n")
    assert await ask("filter", {"Pod": SHARED, "NodeNames": ["a"]}) == (
        200,
        {"NodeNames": ["a"]},
    )
    causes = {"a": "the extender cannot watch the pods"}
    refused = {"NodeNames": [], "FailedNodes": {}, "FailedAndUnresolvableNodes": causes}
    assert await ask("filter", {"Pod": PINNED, "NodeNames": ["a"]}) == (200, refused)
    assert "cannot watch" in (await ask("bind", BIND))[1]["Error"]
    victims = {"a": {"Pods": [{"UID": "v"}], "NumPDBViolations": 1}}
    for pod, kept in ((PINNED, {}), (SHARED, victims)):
        reply = await ask("preempt", {"Pod": pod, "NodeNameToMetaVictims": victims})
        assert reply == (200, {"NodeNameToMetaVictims": kept})


async def test_each_bad_request_gets_its_cause(ask):
    unreadable = PINNED | {
        "spec": {"containers": [{"name": "c", "resources": {"limits": {"cpu": "x"}}}]}
    }
    for verb, body, status, cause in (
        ("filter", b"{", 200, "not readable JSON"),
        ("filter", {"NodeNames": []}, 200, "missing required field `Pod`"),
        ("filter", {"Pod": PINNED, "Nodes": {"items": []}}, 200, "set nodeCacheCapable"),
        ("filter", {"Pod": unreadable, "NodeNames": []}, 200, "resources that cannot be read"),
        ("prioritize", {"Pod": PINNED, "NodeNames": 7}, 400, "its shape is not known"),
        ("preempt", {"Pod": PINNED, "NodeNameToVictims": {}}, 400, "set nodeCacheCapable"),
        ("bind", BIND, 200, "has not filtered this pod"),
        ("filter", bytes(17 * 2**20), 413, "Maximum request body size"),
        ("evict", {}, 404, "Not Found"),
    ):
        found = await ask(verb, body)
        assert (found[0], cause in str(found[1])) == (status, True), found


async def test_the_verbs_are_not_on_the_port_of_the_probes(ask):
    async with aiohttp.request(
        "POST", f"http://127.0.0.1:{ask.probes.port}/bind", json=BIND
    ) as reply:
        assert reply.status == 404


async def test_a_daemon_set_without_its_namespace_is_refused(kubeconfig):
    status, _, err = await command("extender", "--daemonset=shim", kubeconfig)
    assert (status, "write NAMESPACE/NAME" in err) == (2, True)

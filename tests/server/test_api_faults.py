import asyncio
import json
import sys
import time

import pytest
from aiohttp import web

from shim.base.limits import LIST_PAGE_BYTES, OBJECT_BYTES
from shim.sim import render
from shim.sim.apiserver import refusal
from shim.sim.node import NAME
from tests.support.harness import arguments, command, eventually, pod, quick, running

SHORT_WATCHES = quick(watch_length=(1, 1), watch_overdue=0.3, request=0.3)


async def hang(*_):
    await asyncio.Event().wait()


async def half_open(_, request):
    await web.StreamResponse().prepare(request)
    await hang()


def answer(make):
    return lambda *_: asyncio.sleep(0, make())


FAULTS = {
    "down": None,
    "slow": hang,
    "half-open": half_open,
    "401": answer(lambda: refusal(401, "Unauthorized")),
    "403": answer(lambda: refusal(403, "Forbidden")),
    "410": answer(lambda: refusal(410, "Gone")),
    "429": answer(lambda: refusal(429, "TooManyRequests")),
    "503": answer(lambda: web.Response(status=503, text="<html>")),
    "garbage": answer(lambda: web.Response(body=b"\xff\x00<html>\n")),
    "wrong-shape": answer(lambda: web.json_response({"items": 3, "type": []})),
    "empty": answer(web.Response),
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_last_known_phases_then_unfiltered_then_healed(node, logged, fault):
    async with running(node.flags, SHORT_WATCHES, max_staleness="1s") as shim:
        await eventually(lambda: node.api.watching)
        node.api.intercept = FAULTS[fault]
        node.api.drop_watches()
        if fault == "down":
            await node.api.stop()
        await eventually(lambda: shim.metric("cache_age_seconds"))
        assert await shim.names() == ["web"]

        await eventually(lambda: shim.metric("filtering"), 0)
        assert await shim.names() == ["job", "web"]
        assert (await shim.http("/livez"))[0] == (await shim.http("/readyz"))[0] == 200
        assert await shim.metric("watch_restarts_total", result="failed")

        node.finish(node.web)
        node.api.intercept = None
        if fault == "down":
            await node.api.start()
        await eventually(shim.names, [])
    assert logged("not filtering") == logged("known again") == 1


async def test_no_call_asks_an_api_server_that_is_known_to_be_down(node, shim):
    node.finish(node.web)
    await eventually(lambda: shim.metric("terminated_pods"), 2)
    node.api.allowed.clear()
    node.api.drop_watches()
    await eventually(lambda: shim.metric("cache_age_seconds"))
    gets = node.api.requests["get"]
    assert await shim.names() == ["web"]
    assert node.api.requests["get"] == gets


async def test_retry_after_is_obeyed(node):
    asked = []

    async def throttle(verb, _):
        asked.append(time.monotonic())
        return web.Response(status=429, headers={"Retry-After": "1"}) if len(asked) == 1 else None

    node.api.intercept = throttle
    async with running(node.flags) as shim:
        assert await shim.names() == ["web"]
    assert asked[1] - asked[0] >= 1


async def test_a_403_names_the_verbs_once(node, logged):
    node.api.allowed = set()
    async with running(node.flags, sync_timeout="100ms") as shim:
        await eventually(lambda: node.api.requests["list"] > 3)
        assert await shim.names() == ["job", "web"]
        assert [(await shim.http(probe))[0] for probe in ("/livez", "/readyz")] == [200, 503]
    assert logged("403 to 'list pods'; grant get, list and watch on pods") == 1
    assert logged("not filtering") == 1


async def test_the_socket_waits_for_the_first_pod_list(node):
    node.api.allowed.remove("list")
    async with running(node.flags, wait=False, sync_timeout="1h") as shim:
        await eventually(lambda: node.api.requests["list"] > 3)
        assert not shim.path.exists()
        assert (await shim.http("/readyz"))[0] == 503
        node.api.allowed.add("list")
        await eventually(shim.path.exists)
        assert await shim.names() == ["web"]


async def test_watches_resume_from_bookmarks_and_relists_never_go_back(node):
    seen, compact = [], asyncio.Event()

    async def record(verb, request):
        if verb == "watch" and compact.is_set():
            compact.clear()
            node.finish(node.web)
            node.api.compact()
        if verb != "get":
            seen.append((verb, int(request.query["resourceVersion"])))

    node.api.intercept = record
    async with running(node.flags, quick(watch_length=(1, 1))) as shim:
        await eventually(lambda: node.api.watching)
        node.api.put(render.pod_object(pod("elsewhere"), "other-node"))
        bookmark = node.api.version
        await eventually(lambda: ("watch", bookmark) in seen)
        assert node.api.requests["list"] == 1

        compact.set()
        await eventually(shim.names, [])
        assert [version for verb, version in seen if verb == "list"] == [0, bookmark]
        assert await shim.metric("watch_restarts_total", result="expired") == 1


@pytest.mark.parametrize("later_writes", [0, 50], ids=["behind", "caught-up"])
async def test_an_api_server_restored_from_backup_is_listed_afresh(node, shim, later_writes):
    backup = node.api.backup()
    for _ in range(10):
        node.finish(node.web)
    await eventually(shim.names, [])
    node.api.restore(backup)
    for _ in range(later_writes):
        node.api.put(render.pod_object(pod("elsewhere"), "other-node"))
    await eventually(shim.names, ["web"])
    node.finish(node.web)
    await eventually(shim.names, [])


async def test_a_restored_api_server_is_listed_afresh_though_no_connection_breaks(node):
    backup = node.api.backup()
    async with running(node.flags, quick(watch_length=(1, 1))) as shim:
        for _ in range(10):
            node.finish(node.web)
        await eventually(shim.names, [])
        node.api.drop_watches = lambda: None
        node.api.restore(backup)
        await eventually(shim.names, ["web"])


PLUGIN = """
import json, sys
status = {"token": open(sys.argv[1]).read().strip(), "expirationTimestamp": "2999-01-01T00:00:00Z"}
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "x", "status": status}))
"""


@pytest.mark.parametrize("kind", ["tokenFile", "exec"])
async def test_credentials_are_read_again_when_they_stop_working(node, kind):
    token = node.directory / "token"
    token.write_text(node.api.token + "\n")
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-c", PLUGIN, str(token)],
    }
    user = {kind: plugin if kind == "exec" else str(token)}
    (node.directory / "kubeconfig").write_text(node.api.kubeconfig(user))
    async with running(node.flags) as shim:
        assert await shim.names() == ["web"]
        token.unlink()  # For a while there are no credentials at all.
        node.api.token = "rotated"
        node.api.drop_watches()
        await eventually(lambda: _at_least(shim.metric("watch_restarts_total", result="failed"), 3))
        token.write_text("rotated\n")
        node.finish(node.web)
        await eventually(shim.names, [])


async def test_a_watch_that_breaks_off_does_not_have_credentials_read_again(node, shim):
    await eventually(lambda: node.api.watching)
    (node.directory / "kubeconfig").unlink()
    node.api.drop_watches()
    await eventually(lambda: node.api.requests["list"], 2)


async def test_a_refusal_that_breaks_off_is_still_a_refusal(node, logged):
    async def cut_short(_, request):
        response = web.StreamResponse(status=401, headers={"Content-Length": "100"})
        await response.prepare(request)
        await response.write(b"{")
        request.transport.close()
        return response

    node.api.intercept = cut_short
    async with running(node.flags, sync_timeout="0s"):
        await eventually(lambda: logged("answered 401 to 'list pods'"))


async def test_impersonation_is_honoured_as_by_kubectl(node):
    seen = []

    async def record(_, request):
        seen.append(sorted(each for each in request.headers.items() if each[0].startswith("Imp")))

    node.api.intercept = record
    user = {"token": node.api.token, "as": "me", "as-uid": "7", "as-groups": ["a", "b"]}
    user["as-user-extra"] = {"acme.com/scope": ["x"]}
    (node.directory / "kubeconfig").write_text(node.api.kubeconfig(user))
    async with running(node.flags):
        assert (
            seen[0]
            == seen[-1]
            == [
                ("Impersonate-Extra-acme.com%2Fscope", "x"),
                ("Impersonate-Group", "a"),
                ("Impersonate-Group", "b"),
                ("Impersonate-Uid", "7"),
                ("Impersonate-User", "me"),
            ]
        )
    async with running({**node.flags, "as": "system:node:n"}):
        assert seen[-1] == [("Impersonate-User", "system:node:n")]


async def test_a_missing_exec_plugin_is_named_once(node, logged):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "/no/such/plugin"}
    (node.directory / "kubeconfig").write_text(node.api.kubeconfig({"exec": plugin}))
    async with running(node.flags, sync_timeout="0s") as shim:
        await eventually(lambda: _at_least(shim.metric("watch_restarts_total", result="failed"), 3))
    assert logged("exec plugin failed") == logged("/no/such/plugin") == 1


async def _at_least(value, least):
    return await value >= least


def odd_pod(node, **parts):
    return {**render.pod_object(node.finish(node.run(pod("odd"))), NAME), **parts}


@pytest.mark.parametrize(
    ("parts", "listed"),
    [
        ({"padding": "é" * 750_000}, []),
        ({"status": "Failed"}, ["odd"]),
        ({"status": {"phase": "Failed", "containerStatuses": [None]}}, ["odd"]),
        ({"status": {"phase": ["Failed"]}}, ["odd"]),
    ],
    ids=["large", "status", "container", "phase"],
)
async def test_the_watch_goes_on_past_an_odd_pod(node, shim, parts, listed):
    node.api.put(odd_pod(node, **parts))
    node.finish(node.web)
    await eventually(shim.names, listed)
    assert node.api.requests["list"] == node.api.requests["watch"] == 1


async def test_an_event_past_the_size_limit_is_refused_and_a_list_gets_past_it(node, shim, logged):
    await eventually(lambda: node.api.watching)
    node.api.put(odd_pod(node, padding="x" * 2 * OBJECT_BYTES))
    node.finish(node.web)
    await eventually(shim.names, ["odd"])
    assert logged("an event is past the limit of 8 MiB") == 1


async def test_a_list_past_the_size_limit_is_refused_before_its_end(node, logged):
    sent = []

    async def endless(_, request):
        response = web.StreamResponse()
        await response.prepare(request)
        sent.append(0)
        this = len(sent) - 1
        while sent[this] < 4 * LIST_PAGE_BYTES:
            await response.write(b" " * 2**20)
            sent[this] += 2**20
        return response

    node.api.intercept = endless
    async with running(node.flags, sync_timeout="0s") as shim:
        await eventually(lambda: logged("past the limit of 24 MiB"))
        assert await shim.names() == ["job", "web"]
    assert LIST_PAGE_BYTES <= max(sent) < 2 * LIST_PAGE_BYTES


async def test_a_list_nested_past_the_limit_is_refused(node, logged):
    node.api.intercept = answer(lambda: web.Response(text='{"deep":' + "[" * 1_000_000))
    async with running(node.flags, sync_timeout="0s") as shim:
        await eventually(lambda: logged("past the limit of 10000 levels"))
        assert await shim.names() == ["job", "web"]


async def test_one_deep_pod_does_not_spoil_the_list(node):
    items = [render.pod_object(each, NAME) for each in (node.web, node.job)]
    items[0]["deep"] = "HERE"
    body = json.dumps({"metadata": {"resourceVersion": str(node.api.version)}, "items": items})
    body = body.replace('"HERE"', '{"a]":' * 5000 + "1" + "}" * 5000)

    async def deep(verb, _):
        return web.Response(text=body) if verb == "list" else None

    node.api.intercept = deep
    async with running(node.flags) as shim:
        assert await shim.names() == ["web"]


async def test_pods_are_asked_for_as_whoever_may_have_them(node):
    allowed, others = {"system:node:sim-node"}, set()

    async def authorize(verb, request):
        user = request.headers.get("Impersonate-User")
        if verb not in ("get", "list", "watch"):
            others.add(user)
        elif user not in allowed:
            return refusal(403, "Forbidden")

    node.api.intercept = authorize
    flags = {**node.flags, "as_node": True, "cgroup_root": node.directory}
    async with running(flags) as shim:
        assert await shim.names() == ["web"]
        allowed = {None}
        node.api.drop_watches()
        node.finish(node.web)
        await eventually(shim.names, [])
        allowed = {"system:node:sim-node"}
        await command("doctor", *arguments(flags))
    assert others == {None}


async def test_a_forbidden_get_is_asked_once_and_a_failed_list_confirms_nothing(node, logged):
    async def fail_the_list(_, request):
        if request.path == "/api/v1/namespaces/default/pods":
            return refusal(404, "NotFound")

    node.api.allowed.remove("get")
    node.api.intercept = fail_the_list
    async with running(node.flags) as shim:
        assert (await shim.names(), logged("answered 404 to 'list pods'")) == (["job", "web"], 1)
        node.api.intercept = None
        await eventually(shim.names, ["web"])
        gets = node.api.requests["get"]
        node.finish(node.web)
        await eventually(shim.names, [])
    assert node.api.requests["get"] == gets

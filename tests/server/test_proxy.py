"""Each method on a healthy node."""

import asyncio
import json
from itertools import permutations

import grpc
import pytest
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from shim import api
from shim.api import v1_pb2 as v1
from shim.api.envelope_pb2 import Envelope
from shim.sim import render
from shim.sim.managers import Container, Pod
from shim.sim.node import NAME
from tests.support.harness import (
    Client,
    arguments,
    command,
    eventually,
    failure,
    pod,
    quick,
    running,
)

UNKNOWN_FIELD = b"\xfa\x06\x03new"


async def test_a_pod_is_dropped_when_it_ends_and_the_log_says_so_once(node, shim, logged):
    assert await shim.names() == ["web"]
    node.finish(node.web, "Failed")
    await eventually(shim.names, [])
    assert await shim.names() == []
    assert logged("dropping default/web: its phase is Failed") == 1
    assert logged("dropping default/job: its phase is Succeeded") == 1


async def test_a_steady_node_costs_one_watch_and_no_log_line(node, shim, caplog):
    await eventually(lambda: node.api.watching)
    caplog.clear()
    for _ in range(20):
        assert await shim.names() == ["web"]
    assert node.api.requests == {"list": 1, "watch": 1, "get": 1}
    assert not caplog.records


async def test_empty_keeps_only_names(node):
    async with running(node.flags, terminated="empty") as shim:
        bare = v1.PodResources(name="job", namespace="default", containers=[{"name": "app"}])
        assert bare in await shim.pods()
        assert await shim.get("job") == bare
        assert len((await shim.get("web")).containers[0].cpu_ids) == 2


async def test_keep_is_a_dry_run_that_changes_no_answer_on_either_socket(node):
    node.run(Pod("loader", (Container("fetch", cpus=3, role="init"), Container(cpus=1))))
    node.admit(pod("pulling", cpus=1))
    node.api.put(render.pod_object(pod("unlisted", phase="Running"), NAME))
    reply = node.listing()
    node.kubelet.listing = lambda: reply
    flags = {**node.flags, "terminated": "keep", "kubelet_dir": node.root}
    async with (
        running(flags, match_scheduler="dedicated") as shim,
        Client(node.kubelet.socket) as kubelet,
    ):
        for client in (shim.exporters, shim):
            for method in (api.LIST, api.LIST_V1ALPHA1, api.ALLOCATABLE):
                assert await client.call(method) == await kubelet.call(method)
            assert await failure(client.get("job")) == await failure(kubelet.get("job"))
        assert await shim.metric("dropped_pods") == 1
        assert await shim.metric("added_cpus") == 2
        assert await shim.metric("filtering") == 0
        report = json.loads((await command("doctor", "-ojson", *arguments(flags)))[1])
    assert "setup" in report["passed"]
    assert "dry run" in report["notes"][-1]["text"]


async def test_unknown_fields_and_odd_encodings_survive(node, shim):
    web, job = (render.entry(each) for each in (node.web, node.job))
    odd = UNKNOWN_FIELD + web.SerializeToString()
    sent = Envelope(pod_resources=[job.SerializeToString(), odd]).SerializeToString()
    node.kubelet.listing = lambda: sent + UNKNOWN_FIELD
    assert await shim.call() == Envelope(pod_resources=[odd]).SerializeToString() + UNKNOWN_FIELD


async def test_a_steady_node_is_served_in_each_replys_own_order(node, shim):
    other = node.run(pod("other", cpus=3))
    await eventually(shim.names, ["other", "web"])
    for order in permutations((node.web, node.job, other)):
        sent = {each: render.entry(each).SerializeToString() for each in order}
        node.kubelet.listing = Envelope(pod_resources=sent.values()).SerializeToString
        del sent[node.job]
        assert await shim.call() == Envelope(pod_resources=sent.values()).SerializeToString()
        assert (await shim.get("other")).SerializeToString() == sent[other]


async def test_unknown_and_twice_listed_pods_stay(node, shim):
    twin = render.entry(node.job)
    extra = [twin, v1.PodResources(name="job", namespace="other")]
    more = v1.ListPodResourcesResponse(pod_resources=extra).SerializeToString()
    node.kubelet.listing = lambda: node.listing() + more
    assert await shim.names() == ["job", "job", "job", "web"]


@pytest.mark.parametrize("get", ["enabled", "disabled", "missing"])
async def test_get_agrees_with_list(node, shim, get):
    node.kubelet.get = get
    assert (await shim.get("web")).name == "web"
    for name in ("job", "absent", "../%2e\n"):
        expected = ("UNKNOWN", f"pod {name} in namespace default not found")
        assert await failure(shim.get(name)) == expected
    assert (await failure(shim.call(api.GET, b"\xff")))[0] == "INVALID_ARGUMENT"


async def test_v1alpha1_is_the_kubelets_own_less_the_terminated_pods(node, shim):
    node.run(Pod("user", (Container(cpus=1, devices=2),)))
    async with Client(node.kubelet.socket) as kubelet:
        expected = {each.name: each for each in await kubelet.alpha() if each.name != "job"}
    for client in (shim, shim.exporters):
        assert {each.name: each for each in await client.alpha()} == expected


@pytest.mark.parametrize("method", [api.LIST, api.GET, api.ALLOCATABLE, api.LIST_V1ALPHA1, "/x/Y"])
@pytest.mark.parametrize("code", ["PERMISSION_DENIED", "UNAVAILABLE", "RESOURCE_EXHAUSTED"])
async def test_errors_keep_their_code_and_text(node, shim, method, code):
    node.kubelet.intercept = lambda _, __, context: context.abort(grpc.StatusCode[code], "nö")
    assert await failure(shim.call(method)) == (code, "nö")


async def test_unknown_methods_pass_through_with_their_metadata(node, shim):
    async def echo(method, request, context):
        context.set_trailing_metadata([("back", dict(context.invocation_metadata())["there"])])
        return method.encode() + request

    node.kubelet.intercept = echo
    call = shim.channel.unary_unary("/v2.Lister/New")(b"\xff", metadata=[("there", "hello")])
    assert await call == b"/v2.Lister/New\xff"
    assert (await call.trailing_metadata())["back"] == "hello"
    assert await shim.metric("calls_total", method="other", code="OK") == 1


async def test_reflection_needs_no_kubelet(node, shim):
    await node.kubelet.stop()
    requests = [
        reflection_pb2.ServerReflectionRequest(list_services=""),
        reflection_pb2.ServerReflectionRequest(file_containing_symbol="v1.PodResourcesLister"),
    ]
    stream = reflection_pb2_grpc.ServerReflectionStub(shim.channel).ServerReflectionInfo(requests)
    services, file = [reply async for reply in stream]
    assert "v1alpha1.PodResourcesLister" in [
        s.name for s in services.list_services_response.service
    ]
    assert b"GetAllocatableResources" in file.file_descriptor_response.file_descriptor_proto[0]


async def test_replies_pass_up_to_20_mib(node, shim):
    def padded(size):
        filler = v1.PodResources(name="big", containers=[{"name": "x" * size}])
        return (
            node.listing() + v1.ListPodResourcesResponse(pod_resources=[filler]).SerializeToString()
        )

    node.kubelet.listing = lambda: padded(20 * 2**20 - 1000)
    assert await shim.names() == ["big", "web"]
    node.kubelet.listing = lambda: padded(20 * 2**20)
    code, text = await failure(shim.call())
    assert code == "RESOURCE_EXHAUSTED"
    assert "limit of 20 MiB" in text


async def test_no_caller_gets_a_reply_that_was_requested_before_it_came(node):
    held, release = asyncio.Event(), asyncio.Event()

    async def hold(*_):
        node.kubelet.intercept, old = None, node.listing()
        held.set()
        await release.wait()
        return old

    async with running(node.flags, quick(kubelet_startup=0), checkpoints="false") as shim:
        node.kubelet.intercept = hold
        early = asyncio.ensure_future(shim.names())
        await held.wait()
        node.admit(pod("new"))
        assert "new" in await shim.names()
        release.set()
        assert "new" not in await early


async def test_a_wrong_node_name_is_warned_about_once(node, logged):
    async with running(node.flags, node_name=f"not-{NAME}") as shim:
        assert await shim.names() == await shim.names() == ["job", "web"]
    assert logged("check --node-name") == 1


async def test_probes_and_call_metrics(shim):
    await shim.names()
    await failure(shim.get("job"))
    assert (await shim.http("/livez"))[0] == (await shim.http("/readyz"))[0] == 200
    assert await shim.metric("calls_total", method="List", code="OK") == 1
    assert await shim.metric("calls_total", method="Get", code="UNKNOWN") == 1
    assert await shim.metric("call_duration_seconds_count") == 2
    assert await shim.metric("filtering") == await shim.metric("build_info") == 1
    assert await shim.metric("confirmations_total", result="confirmed") == 1
    assert '"job"' not in (await shim.http("/metrics"))[1]


@pytest.mark.parametrize("lists_terminated", [True, False])
async def test_one_socket_has_the_schedulers_pods_and_the_other_the_live_ones(
    node, lists_terminated
):
    node.lists_terminated = lists_terminated
    node.admit(pod("starting", memory=0))
    async with running(node.flags, match_scheduler="dedicated") as shim:
        assert await shim.names() == ["starting", "web"]
        assert await shim.exporters.names() == ["job", "web"]
        for client in (shim.exporters, shim):
            assert sorted(each.name for each in await client.alpha()) == ["starting", "web"]
            assert (await client.get("starting")).name == "starting"
        job = await shim.exporters.get("job")
        assert job in await shim.exporters.pods()
        assert [(block.size, len(block.topology.nodes)) for block in job.containers[0].memory] == [
            (0, 1)
        ]
        node.api.delete("default", "job")
        await eventually(shim.exporters.names, ["web"])


async def test_with_no_scheduler_to_match_both_sockets_have_the_holders(node):
    node.admit(pod("starting", cpus=1))
    async with running(node.flags, match_scheduler="off") as shim:
        assert await shim.exporters.names() == await shim.names() == ["starting", "web"]
        assert await shim.exporters.call(api.ALLOCATABLE) == node.kubelet.allocatable


async def test_callers_of_both_sockets_share_one_call_to_the_kubelet(node):
    async with running(node.flags, quick(kubelet_gap=0.5)) as shim:
        clients = (shim.exporters, shim)
        await asyncio.gather(*(client.call() for client in clients))
        before = len(node.kubelet.calls)
        await asyncio.gather(*(client.call() for client in clients))
        assert len(node.kubelet.calls) == before + 1

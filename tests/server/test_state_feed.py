"""What a shim tells the scheduler's extender, and when."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager

import grpc
import pytest

from shim import api
from shim.api import state_pb2 as wire
from shim.api import v1_pb2 as v1
from shim.base import limits
from shim.base.kubelet_files import MEMORY
from shim.feed import state_format
from shim.sim.managers import DEVICE, MI, Container, Pod
from shim.sim.node import NAME
from tests.support.harness import (
    arguments,
    command,
    eventually,
    failure,
    free_port,
    pod,
    quick,
    running,
    serving,
)

SETTINGS = json.dumps({"topologyManagerPolicy": "restricted", "topologyManagerScope": "pod"})
TIMING = quick(state_gap=0.01, state_poll=0.05)


@asynccontextmanager
async def watching(node, timing=TIMING, **flags):
    """Yields the list of all that has come so far, as bytes."""
    address, received = f"127.0.0.1:{free_port()}", []
    flags = {"state_address": address, "kubelet_settings": SETTINGS, **flags}

    async def collect():
        request = wire.WatchRequest(node=NAME).SerializeToString()
        async for data in channel.unary_stream(api.WATCH_STATE)(request):
            received.append(data)

    async with running(node.flags, timing, **flags), grpc.aio.insecure_channel(address) as channel:
        task = asyncio.create_task(collect())
        await eventually(lambda: received or task.done())
        yield received
        task.cancel()


def latest(received):
    return state_format.parse(next(filter(None, reversed(received))))


def free(received):
    """Of each zone, as the simulator's managers count it. A doubt stays as it is."""
    report = latest(received)
    if isinstance(report, str) or report.admitting:
        return report
    state = report.state
    return [
        {
            "cpu": sum(state.topology[cpu] == zone for cpu in state.free_cpus),
            **{name: state.free_memory[zone, name] for name in ("memory", "hugepages-2Mi")},
            DEVICE: len(state.free_devices.get((DEVICE, 1 << zone), ())),
        }
        for zone in (0, 1)
    ]


async def shows_what_the_kubelet_has(received, node):
    node.managers.collect()
    await eventually(lambda: free(received), [node.managers.free(zone) for zone in (0, 1)])


@pytest.mark.parametrize("flags", [{}, {"terminated": "keep", "split_memory": False}])
async def test_a_state_has_the_true_holdings_whatever_the_sockets_serve(empty_node, flags):
    node, init = empty_node, Container("fetch", cpus=3, memory=64 * MI, devices=2, role="init")
    node.run(Pod("loader", (init, Container(cpus=1, memory=2500 * MI)), zones=(0, 1)))
    node.finish(node.run(pod("job", cpus=1, zones=(0, 1))))
    async with watching(node, **flags) as received:
        await shows_what_the_kubelet_has(received, node)
    report = latest(received)
    assert (report.config.policy, report.config.scope) == ("restricted", "pod")
    assert report.state.memory_groups == {0: 0b11, 1: 0b11}
    assert len(report.state.cpu_layout.cores) == 8


async def test_a_state_names_pods_by_uid_alone(node):
    async with watching(node) as received:
        assert latest(received).uids == {node.web.uid}
    assert not any(word in b"".join(received) for word in (b"web", b"default", b"app"))


async def test_each_change_is_sent_without_waiting_for_a_heartbeat(node):
    async with watching(node, quick(state_poll=0.05, state_heartbeat=600)) as received:
        new = node.run(pod("new", cpus=3, zones=(1,)))
        await shows_what_the_kubelet_has(received, node)
        node.finish(new)
        await shows_what_the_kubelet_has(received, node)
        node.set_unhealthy("vf1")  # No pod's event tells of this.
        await shows_what_the_kubelet_has(received, node)


async def test_a_steady_node_sends_only_empty_heartbeats(node):
    async with watching(
        node, quick(state_poll=0.01, state_heartbeat=0.02, state_gap=0)
    ) as received:
        await eventually(lambda: len(received) > 5)
    assert [bool(each) for each in received[:5]] == [True, False, False, False, False]


async def test_a_bound_pod_counts_as_being_admitted_until_its_status_has_come(node):
    async with watching(node) as received:
        new = node.bind(pod("new", cpus=3))
        await eventually(lambda: latest(received).admitting)
        assert latest(received).uids == {node.web.uid, new.uid}
        node.finish(node.web)  # The state is read anew, and the new pod still has no status.
        await eventually(lambda: latest(received).uids, {new.uid})
        assert latest(received).admitting
        assert latest(received).pods_version == node.api.version
        node.admit(new)
        await shows_what_the_kubelet_has(received, node)


async def test_pods_that_keep_being_bound_hide_no_other_change(node):
    timing = quick(state_gap=0.01, state_poll=60, state_heartbeat=60)
    async with watching(node, timing) as received:
        node.set_unhealthy("vf1")
        node.bind(pod("new", cpus=1))
        await eventually(lambda: latest(received).admitting)
        assert "vf1" not in [device.id for device in latest(received).state.allocatable.devices]


async def test_a_list_from_before_a_pods_status_does_not_count_as_having_all_of_it(node):
    """The kubelet answers, then admits the pod, and the status overtakes the answer."""
    new, listing = pod("new", cpus=3), node.kubelet.listing

    def overtaken():
        data, node.kubelet.listing = listing(), listing
        node.run(new)
        return data

    async with watching(node) as received:
        node.bind(new)
        node.kubelet.listing = overtaken
        node.finish(node.web)
        await eventually(lambda: new.grants)
        await shows_what_the_kubelet_has(received, node)
    for report in map(state_format.parse, filter(None, received)):
        held = [len(p.held.cpus) for p in report.state.active_pods if p.key.name == new.uid]
        assert report.admitting or held in ([], [3])


async def test_each_fault_is_a_doubt_until_it_is_over(node, logged):
    async with watching(
        node, quick(state_poll=0.05, state_heartbeat=600, kubelet_startup=0)
    ) as received:
        (node.root / MEMORY.path).write_text("{")
        await eventually(lambda: latest(received), "a checkpoint of its kubelet cannot be read")
        node.write_checkpoints()
        await shows_what_the_kubelet_has(received, node)
        await node.api.stop()
        await eventually(lambda: latest(received), "its shim cannot watch the pods")
        await node.api.start()
        await shows_what_the_kubelet_has(received, node)
        await node.kubelet.stop()
        await eventually(
            lambda: latest(received), "its kubelet does not answer, or has just started"
        )
        await node.kubelet.start()
        await shows_what_the_kubelet_has(received, node)
    assert logged("the scheduler has this node's state again") == 3


@pytest.mark.parametrize(
    ("flags", "doubt"),
    [
        ({"kubelet_settings": None}, "its kubelet's settings are not known"),
        ({"checkpoints": False}, "its shim reads no checkpoints"),
        ({"sysfs": "/absent"}, "the zones of its CPUs are not known"),
    ],
)
async def test_a_shim_that_lacks_an_input_never_guesses(node, flags, doubt):
    async with watching(node, **flags) as received:
        assert latest(received) == doubt


async def test_a_state_past_the_limit_is_a_doubt(node, monkeypatch):
    monkeypatch.setattr(limits, "STATE_BYTES", 100)
    async with watching(node) as received:
        assert "past the limit" in latest(received)


async def test_a_shim_refuses_to_speak_for_another_node_and_asks_nothing_for_nobody(node):
    address = f"127.0.0.1:{free_port()}"
    async with (
        running(node.flags, TIMING, state_address=address),
        grpc.aio.insecure_channel(address) as channel,
    ):
        call = channel.unary_stream(api.WATCH_STATE)(
            wire.WatchRequest(node="far").SerializeToString()
        )
        assert await failure(call.read()) == ("NOT_FOUND", "this is the shim of another node")
        await asyncio.sleep(0.3)
        assert not node.api.requests["get nodes"]


@pytest.mark.parametrize("is_watching", [True, False], ids=["watches", "idle connections"])
async def test_many_callers_lock_no_new_one_out(node, is_watching):
    port, request = free_port(), wire.WatchRequest(node=NAME).SerializeToString()
    flags = {"state_address": f"127.0.0.1:{port}", "kubelet_settings": SETTINGS}
    async with running(node.flags, TIMING, **flags), AsyncExitStack() as stack:

        async def watch():
            options = [("grpc.use_local_subchannel_pool", 1)]
            channel = grpc.aio.insecure_channel(f"127.0.0.1:{port}", options)
            await stack.enter_async_context(channel)
            stack.callback((call := channel.unary_stream(api.WATCH_STATE)(request)).cancel)
            return call, await call.read()

        # Callers from one address push out only their own connections.
        other, writer = await asyncio.open_connection(
            "127.0.0.1", port, local_addr=("127.0.0.2", 0)
        )
        stack.callback(writer.close)
        for _ in range(70):
            if is_watching:
                await watch()
            else:
                stack.callback((await asyncio.open_connection("127.0.0.1", port))[1].close)
        _, state = await watch()
        assert state_format.parse(state).state.free_cpus
        await other.read(2**16)
        assert not other.at_eof()


async def test_an_address_that_is_taken_is_named_with_its_flag(node):
    flags = arguments({**node.flags, "state_address": f"127.0.0.1:{node.api.port}"})
    status, _, err = await command("serve", *flags)
    assert (status, "choose another --state-address" in err) == (2, True)


async def test_a_shim_stops_cleanly_while_an_extender_watches(node):
    address = f"127.0.0.1:{free_port()}"
    flags = {**node.flags, "state_address": address, "kubelet_settings": SETTINGS}
    async with serving(flags) as shim, grpc.aio.insecure_channel(address) as channel:
        call = channel.unary_stream(api.WATCH_STATE)(
            wire.WatchRequest(node=NAME).SerializeToString()
        )
        assert state_format.parse(await call.read()).uids == {node.web.uid}
        shim.terminate()
        assert (await shim.wait(), b"Traceback" in await shim.stderr.read()) == (0, False)


async def test_cpus_that_were_pinned_at_the_kubelets_start_stay_allocatable(node):
    """A 1.24.3 kubelet leaves them out, also once they are idle."""
    reply = v1.AllocatableResourcesResponse.FromString(node.kubelet.allocatable)
    reply.cpu_ids[:] = range(4, 16)  # web has 1 and 2, and 3 is idle.
    node.kubelet.allocatable = reply.SerializeToString()
    async with running(node.flags) as shim:
        for socket in (shim, shim.exporters):
            assert sorted((await socket.allocatable()).cpu_ids) == [1, 2, *range(4, 16)]
    node.api.nodes[NAME]["status"]["capacity"]["cpu"] = "16"
    settings = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
    async with running(node.flags, kubelet_settings=json.dumps(settings)) as shim:
        for socket in (shim.exporters, shim):
            assert sorted((await socket.allocatable()).cpu_ids) == [*range(1, 16)]
    async with watching(node, kubelet_settings=json.dumps(settings)) as received:
        await shows_what_the_kubelet_has(received, node)


async def test_only_an_event_that_bears_on_the_state_costs_a_list(node):
    job = node.run(pod("batch", cpus=1))
    async with watching(node, quick(state_gap=0.01, state_poll=60, state_heartbeat=60)) as received:
        node.kubelet.calls.clear()
        node.bind(Pod("ordinary", (Container(),)))
        bound = node.bind(pod("bound", cpus=1))
        await asyncio.sleep(0.3)
        assert not node.kubelet.calls
        assert latest(received).uids == {node.web.uid, job.uid, bound.uid}
        node.finish(job)
        await eventually(lambda: job.uid not in latest(received).uids)

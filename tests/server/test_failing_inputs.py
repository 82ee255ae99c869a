"""Whatever input fails, no zone looks freer than the kubelet has it."""

import asyncio
import itertools
import random
from contextlib import suppress
from dataclasses import replace
from functools import partial

import grpc
import pytest

from shim import api
from shim.base.kubelet_files import CHECKPOINTS, CPU, DEVICES
from shim.sim import render
from shim.sim.apiserver import refusal
from shim.sim.managers import DEVICE, MI, ZONES, AdmissionError, Container, Pod
from shim.sim.node import NAME
from tests.support import exporter
from tests.support.harness import (
    eventually,
    failure,
    hiding_devices,
    pod,
    publish_method,
    quick,
    running,
)

TIMING = quick(kubelet_startup=0, backoff=(0.005, 0.02), watch_probation=0.005, watch_lag=0.02)
DEVICE_IDS = [f"vf{number}" for number in range(10)]


def loader(name="loader", **more):
    """It holds four CPUs, three of them through its init container."""
    return Pod(name, (Container("init", cpus=4, role="init"), Container(cpus=1)), **more)


async def free_cpus(node, shim, resource="cpu"):
    """Of zone 0, by each of the two sockets."""
    offer, cpus = render.allocatable(node.managers), node.managers.cpus
    return [exporter.free(offer, await c.pods(), cpus)[0][resource] for c in (shim, shim.exporters)]


async def take_api_server_away(node, shim):
    node.api.intercept = lambda *_: asyncio.sleep(0, refusal(503, "ServiceUnavailable"))
    node.api.drop_watches()
    await eventually(lambda: shim.metric("filtering"), 0)


async def test_additions_outlast_the_phases(node):
    node.run(loader())
    async with running(node.flags, TIMING, max_staleness="50ms") as shim:
        await eventually(lambda: node.api.watching)
        await take_api_server_away(node, shim)
        assert await free_cpus(node, shim) == [1, 1]
        node.delete(node.web)
        node.run(Pod("late", (Container("init", cpus=3, role="init"), Container(memory=MI))))
        assert await free_cpus(node, shim) == [0, 0]


@pytest.mark.parametrize("name", ["new", "web", "job"], ids=["unknown", "was-live", "was-dead"])
async def test_a_pod_that_a_stalled_watch_lacks_is_looked_up_once(node, name):
    async with running(node.flags, TIMING) as shim:
        await eventually(lambda: node.api.watching)
        node.api.stall()
        node.delete(node.web)
        node.delete(node.job)
        node.run(loader(name))
        gets = node.api.requests["get"]
        for _ in range(5):
            assert await free_cpus(node, shim) == [3, 3]
        assert node.api.requests["get"] == gets + 1


async def test_a_successor_on_another_node_is_not_taken_for_a_listed_pod(node):
    static = pod("agent", cpus=1)
    node.managers.admit(static)
    node.listed["default", "agent"] = static
    node.api.put(render.pod_object(pod("agent", phase="Running"), "another-node"))
    async with running(node.flags, TIMING) as shim:
        assert await shim.exporters.names() == ["job", "web"]
        assert await free_cpus(node, shim) == [4, 4]


async def test_a_static_pod_that_runs_again_is_listed_before_its_mirror_says_so(node):
    agent = node.finish(node.run(loader("agent", static=True)), "Failed")
    async with running(node.flags, TIMING) as shim:
        assert await shim.names() == ["web"]
        await node.kubelet.stop()
        await asyncio.sleep(0.02)  # File times move in ticks.
        node.managers.collect()
        agent.phase = "Pending"
        node.managers.admit(agent)
        node.write_checkpoints()
        await node.kubelet.start()
        await eventually(lambda: free_cpus(node, shim), [1, 1])
        node.finish(agent, "Failed")
        await eventually(shim.names, ["web"])


async def test_a_running_pod_that_the_kubelet_lacks_is_listed_from_the_checkpoints(node):
    running_pod = node.run(loader())
    del node.listed["default", "loader"]
    async with running(node.flags, TIMING) as shim:
        assert await shim.exporters.names() == ["job", "loader", "web"]
        assert await free_cpus(node, shim) == [1, 1]
        held = [(each.name, len(each.cpu_ids)) for each in (await shim.get("loader")).containers]
        assert held == [("app", 1), ("init", 3)]
        node.finish(running_pod)
        await eventually(shim.names, ["web"])


@pytest.mark.parametrize("fault", ["stall", "outage", "late mirror"])
async def test_a_static_pod_that_runs_again_under_the_same_kubelet_is_listed(node, fault):
    agent = node.finish(node.run(pod("agent", cpus=4, static=True)), "Failed")
    node.managers.reconcile()
    node.write_checkpoints()
    async with running(node.flags, TIMING) as shim:
        await eventually(lambda: node.api.watching)
        assert await free_cpus(node, shim) == [5, 5]
        if fault == "stall":
            node.api.stall()
        elif fault == "outage":
            node.api.intercept = lambda *_: asyncio.sleep(0, refusal(503, "ServiceUnavailable"))
            node.api.drop_watches()
        node.managers.collect()
        agent.phase = "Running"
        node.managers.admit(agent)
        node.write_checkpoints()
        for _ in range(3):
            assert await free_cpus(node, shim) == [1, 1]


@pytest.mark.parametrize("fault", ["stall", "outage"])
async def test_a_uid_that_lingers_in_one_checkpoint_does_not_vouch_for_a_successor(node, fault):
    old = node.run(Pod("worker", (Container(cpus=1, devices=1),)))
    lingering = (node.root / DEVICES.path).read_bytes()
    async with running(node.flags, TIMING, max_staleness="50ms") as shim:
        await eventually(lambda: node.api.watching)
        node.api.stall()
        if fault == "outage":
            await take_api_server_away(node, shim)
        node.delete(old)
        node.run(loader("worker"))
        (node.root / DEVICES.path).write_bytes(lingering)
        assert await free_cpus(node, shim) == [1, 1]


async def test_hidden_holdings_outlast_a_static_pods_mirror(node):
    node.run(hiding_devices("agent", static=True))
    async with running(node.flags, TIMING) as shim:
        node.api.delete("default", "agent")
        await eventually(shim.exporters.names, ["job", "web"])
        assert await free_cpus(node, shim, DEVICE) == [1, 1]


@pytest.mark.parametrize("old_phase", ["Running", "Failed"])
async def test_a_successor_that_lists_nothing_is_found_behind_a_stalled_watch(node, old_phase):
    old = node.run(Pod("worker", (Container("init", role="init"), Container())))
    if old_phase == "Failed":
        node.finish(old, old_phase)
    async with running(node.flags, TIMING) as shim:
        await eventually(lambda: node.api.watching)
        node.api.stall()
        node.delete(old)
        node.run(hiding_devices("worker"))
        assert await free_cpus(node, shim, DEVICE) == [1, 1]


async def test_a_new_pod_is_looked_up_while_only_the_watch_fails(node):
    async def refuse_all_but_gets(verb, *_):
        return None if verb == "get" else refusal(503, "ServiceUnavailable")

    async with running(node.flags, TIMING) as shim:
        await eventually(lambda: node.api.watching)
        node.api.intercept = refuse_all_but_gets
        node.api.drop_watches()
        await eventually(lambda: shim.metric("cache_age_seconds"))
        node.run(hiding_devices("late"))
        assert await free_cpus(node, shim, DEVICE) == [1, 1]


async def test_a_get_that_contradicts_the_watch_is_not_repeated_at_once(node):
    async with running(node.flags, quick(kubelet_startup=0, lookup_gap=60)) as shim:
        await eventually(lambda: node.api.watching)
        node.api.stall()
        node.api.put(render.pod_object(replace(node.job, phase="Running"), NAME))
        (node.root / CPU.path).write_text("{")
        gets = node.api.requests["get"]
        for _ in range(3):
            await asyncio.gather(shim.names(timeout=0.3), return_exceptions=True)
        assert node.api.requests["get"] <= gets + 1


@pytest.mark.parametrize("when", ["before the start", "before the pod"])
async def test_exporters_get_no_list_while_a_checkpoint_hides_what_a_pod_holds(node, when):
    def admit_and_tear():
        node.run(loader())
        (node.root / CPU.path).write_text("{")

    if when == "before the start":
        admit_and_tear()
    async with running(node.flags, TIMING) as shim:
        if when == "before the pod":
            assert await free_cpus(node, shim) == [5, 5]
            (node.root / CPU.path).write_text("{")
            assert await free_cpus(node, shim) == [5, 5]  # Its last good content has every pod.
            admit_and_tear()
        code, details = await failure(shim.exporters.call())
        assert (code, "cpu checkpoint cannot be read" in details) == ("UNAVAILABLE", True)
        assert await shim.names() == ["loader", "web"]
        node.write_checkpoints()
        assert await free_cpus(node, shim) == [1, 1]


async def test_exporters_get_what_a_pod_hides_that_came_while_the_api_server_is_away(node):
    async with running(node.flags, TIMING, max_staleness="50ms") as shim:
        await eventually(lambda: node.api.watching)
        await take_api_server_away(node, shim)
        node.run(hiding_devices("late"))
        assert await free_cpus(node, shim, DEVICE) == [4, 1]  # Nothing tells who the holder is.
        node.set_unhealthy("vf0")
        await asyncio.sleep(0.02)  # File times move in ticks.
        pods = await shim.exporters.pods()
        ids = [i for p in pods for c in p.containers for d in c.devices for i in d.device_ids]
        assert sorted(ids) == ["vf0", "vf1", "vf2"]


class History:
    """Pods come and go while inputs fail and heal."""

    def __init__(self, node, shim, chance):
        self.node, self.shim, self.chance = node, shim, chance
        self.torn = set()
        self.api_is_away = False
        self.seen = set()  # Pods that were listed while the checkpoints could be read.
        self.offers = []  # Allocatable, as exporters that started at different times have it.

    async def step(self):
        steps = [self.admit] * 3 + [self.advance] * 2 + [self.tear, self.stall, self.lose_api]
        steps += [self.fail_devices, self.renumber, self.change_pace, self.start_exporter]
        await self.chance.choice([*steps, self.heal, self.heal])()
        for file in self.torn:
            (self.node.root / file.path).write_text("{")

    async def admit(self):
        draw, name = self.chance.randint, self.chance.choice("abcd")
        if old := self.node.listed.get(("default", name)):
            self.node.delete(old)
        init = Container("init", draw(0, 3), draw(0, 300) * MI, devices=draw(0, 2), role="init")
        app = Container("app", draw(0, 2), draw(1, 2) * MI, devices=draw(0, 1))
        with suppress(AdmissionError):
            self.node.admit(Pod(name, (init, app), zones=(draw(0, 1),)), reuse=bool(draw(0, 1)))
        self.node.write_checkpoints()

    async def advance(self):
        for each in self.node.listed.values():
            if each.name != "shim" and not each.ended and self.chance.random() < 0.5:
                (self.node.start if each.phase == "Pending" else self.node.finish)(each)

    async def fail_devices(self):
        self.node.set_unhealthy(*self.chance.sample(DEVICE_IDS, self.chance.randint(0, 4)))

    async def renumber(self):
        """Ids change and move between the zones, and each zone may gain or lose devices."""
        ids, first = self.chance.sample(DEVICE_IDS, 8), self.chance.randint(2, 5)
        self.node.set_devices({0: ids[:first], 1: ids[first : first + self.chance.randint(2, 4)]})

    async def change_pace(self):
        """Each method gets a delay of its own, and the longest is beyond any wait for a GET."""
        delays = {m: self.chance.choice([0, 0, 0.03, 0.15]) for m in (api.LIST, api.ALLOCATABLE)}

        async def answer_late(method, *_):
            kubelet = self.node.kubelet
            reply = kubelet.listing() if method == api.LIST else kubelet.allocatable
            return await asyncio.sleep(delays[method], reply)

        self.node.kubelet.intercept = answer_late

    async def start_exporter(self):
        with suppress(grpc.aio.AioRpcError):  # It exits while a checkpoint has never been read.
            self.offers.append(await self.shim.exporters.allocatable())

    async def tear(self):
        self.torn.add(self.chance.choice(CHECKPOINTS))

    async def stall(self):
        self.node.api.stall()

    async def lose_api(self):
        await eventually(lambda: self.api_is_away or self.node.api.watching)
        self.api_is_away = True
        await take_api_server_away(self.node, self.shim)

    async def heal(self):
        self.torn.clear()
        self.node.write_checkpoints()
        self.node.api.intercept = None
        self.node.api.resume()
        await eventually(lambda: self.node.api.watching)
        await eventually(lambda: self.shim.metric("cache_age_seconds"), 0)
        self.api_is_away = False

    async def for_exporters(self):
        try:
            return await self.shim.exporters.pods()
        except grpc.aio.AioRpcError as error:
            if self.torn and "checkpoint cannot be read" in error.details():
                return None
            raise

    async def check(self):
        managers = self.node.managers
        live = [each for each in self.node.listed.values() if not each.ended]
        if not self.torn:
            self.seen.update(live)
        grants = [
            (each.zones, g) for each in live if each in self.seen for g in each.grants.values()
        ]
        held_ids = {id_ for _, grant in grants for id_ in grant.devices}
        most = {}
        for zone in ZONES:
            in_zone = [grant for zones, grant in grants if zones == (zone,)]
            most[zone] = {
                "cpu": (7, 8)[zone] - len({cpu for grant in in_zone for cpu in grant.cpus}),
                "memory": 2048 * MI - sum(grant.memory.get("memory", 0) for grant in in_zone),
                DEVICE: len(set(managers.devices[zone]) - managers.unhealthy - held_ids),
            }
        holders, exporters = await asyncio.gather(self.shim.pods(), self.for_exporters())
        listed_ids = {
            i for p in holders for c in p.containers for d in c.devices for i in d.device_ids
        }
        assert listed_ids >= held_ids
        by_holders = exporter.free(render.allocatable(managers), holders, managers.cpus)
        assert_no_freer(by_holders, most, "cpu", "memory")
        for offer in self.offers if exporters is not None else ():
            free = exporter.free(offer, exporters, managers.cpus)
            assert_no_freer(free, most, "cpu", "memory", DEVICE)


async def lists_a_device(client):
    return any(each.devices for entry in await client.pods() for each in entry.containers)


def assert_no_freer(free, most, *resources):
    for zone, resource in itertools.product(ZONES, resources):
        assert free[zone][resource] <= most[zone][resource], (zone, resource)


@pytest.mark.parametrize("seed", range(8))
async def test_no_fault_makes_a_zone_look_freer_once_a_pod_has_been_seen(empty_node, seed):
    empty_node.run(pod("shim", memory=0))
    publish_method(empty_node, "all")
    timing = replace(TIMING, confirmation=0.1, slow_call=0.02, sample=0.01)
    async with running(empty_node.flags, timing, max_staleness="20ms") as shim:
        history = History(empty_node, shim, random.Random(seed))
        await history.start_exporter()
        empty_node.set_unhealthy("vf0")
        # Its own pod may carry only once the shim has got the exporter's method, by a GET.
        await eventually(partial(lists_a_device, shim.exporters))
        await history.check()
        for _ in range(60):
            await history.step()
            await history.check()

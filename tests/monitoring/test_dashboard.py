"""Each of the dashboard's queries, against a real Prometheus that scrapes two real shims."""

import json
import subprocess
from contextlib import asynccontextmanager

import aiohttp
import pytest
import yaml

from shim.base.kubelet_files import MEMORY
from shim.sim.managers import DEVICE, HUGEPAGES, MI, Container, Pod
from tests.support.first_fit import Ask, manifest
from tests.support.fleet import extender
from tests.support.harness import ROOT, eventually, free_port, pod, process, quick, running
from tests.support.simulation import simulate

EXPECTED = {
    "Shims": {(): 2},
    "Not filtering": {(): 1},
    "Without a client": {(): 1},
    "Unreadable checkpoints": {(): 1},
    "CPUs won back": {("cpu",): 2},
    "Memory won back": {("memory",): 512 * MI},
    "Devices won back": {(DEVICE,): 1},
    "CPUs hidden": {("cpu",): 4},
    "Memory hidden": {("memory",): 256 * MI},
    "Devices hidden": {(DEVICE,): 3},
    "Free CPUs by node and zone": {
        ("busy", "0"): 1,
        ("busy", "1"): 0.25,
        ("idle", "0"): 1,
        ("idle", "1"): 1,
    },
    "Free memory by node and zone": {
        ("busy", "0"): 1,
        ("busy", "1"): 0.75,
        ("idle", "0"): 1,
        ("idle", "1"): 1,
    },
    "Free devices by node and zone": {
        ("busy", DEVICE, "0"): 4,
        ("busy", DEVICE, "1"): 1,
        ("idle", DEVICE, "0"): 4,
        ("idle", DEVICE, "1"): 4,
    },
    "Free CPUs": {("cpu",): 30 - 6},
    "Free memory": {("memory",): (4 * 2048 - 512) * MI, (HUGEPAGES,): 4 * 128 * MI},
    "Free devices": {(DEVICE,): 16 - 3},
}
OF_THE_SCHEDULER = {  # The series of each panel.
    "refusals by cause": {("in-doubt",)},
    "waiting pods": {()},
    "nodes without a state": {()},
    "latency": {("filter",)},
}


def panels():
    options = ["--set=dashboard.enabled=true", "--show-only=templates/dashboard.yaml"]
    config_map = yaml.safe_load(
        subprocess.check_output(["helm", "template", ROOT / "deploy/helm", *options])
    )
    assert config_map["metadata"]["labels"]["grafana_dashboard"] == "1"
    dashboard = json.loads(config_map["data"]["podresources-shim.json"])
    return {panel["title"]: panel["targets"][0]["expr"] for panel in dashboard["panels"]}


@asynccontextmanager
async def prometheus(directory, shims):
    targets = [
        {"targets": [f"127.0.0.1:{s.port}"], "labels": {"node": name}} for name, s in shims.items()
    ]
    job = {"job_name": "shim", "scrape_interval": "500ms", "static_configs": targets}
    (directory / "config").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--config.file={directory}/config", f"--storage.tsdb.path={directory}/data"]

    async def query(expression, node=".*"):
        parameters = {"query": expression.replace("$node", node)}
        try:
            async with aiohttp.request(
                "GET", f"http://{address}/api/v1/query", params=parameters
            ) as reply:
                found = (await reply.json())["data"]["result"]
        except aiohttp.ClientError:  # It is still starting.
            return None
        return {tuple(each["metric"].values()): float(each["value"][1]) for each in found}

    async with process(
        "prometheus", *flags, f"--web.listen-address={address}", stderr=subprocess.DEVNULL
    ):
        query.address = address
        yield query


@asynccontextmanager
async def two_nodes(directory):
    timing = quick(sample=0.5)
    async with simulate() as busy, simulate() as idle:
        init = Container("init", cpus=6, memory=512 * MI, devices=3, role="init")
        busy.admit(Pod("loader", (init, Container(cpus=2, memory=256 * MI)), zones=(1,)))
        busy.finish(busy.run(Pod("job", (Container(cpus=2, memory=512 * MI, devices=1),))))
        idle.finish(idle.run(Pod("job", (Container(memory=512 * MI),))))
        (idle.root / MEMORY.path).write_text("{")
        async with (
            running(busy.flags, timing, kubelet_dir=busy.root) as shim,
            running(idle.flags, timing, kubelet_dir=idle.root, terminated="keep") as dry_run,
            prometheus(directory, {"busy": shim, "idle": dry_run}) as query,
        ):
            await shim.names()
            yield busy, shim, query


async def test_each_query_gives_what_the_nodes_have(tmp_path):
    queries = panels()
    assert queries.keys() == {
        *EXPECTED,
        *(f"Scheduler: {title}" for title in OF_THE_SCHEDULER),
        "Rejected pods",
        "Rejected pods by node",
        "Calls",
        "List latency",
    }
    async with two_nodes(tmp_path) as (busy, shim, query):
        for title, expected in EXPECTED.items():
            await eventually(
                lambda title=title: query(queries[title]), expected, timeout=60, interval=0.2
            )
        assert await query(queries["CPUs hidden"], node="idle") == {}

        assert await query(queries["Rejected pods"]) == {}
        for number in range(10):
            busy.reject(pod(f"rejected-{number}"), "TopologyAffinityError")
            await shim.names()
        await eventually(lambda: query("sum(podresources_shim_rejections_total)"), {(): 10})
        assert await query(queries["Rejected pods"]) == {
            ("TopologyAffinityError",): pytest.approx(15, abs=5)
        }
        assert (await query(queries["Rejected pods by node"])).keys() == {("busy",)}
        assert 0 < (await query(queries["List latency"]))["busy",] < 10
        calls = await query(queries["Calls"])
        assert calls.keys() == {("OK",)}
        assert 10 <= 300 * calls["OK",] <= 22  # Prometheus extrapolates a young series.


@pytest.mark.parametrize(("terminated", "has_client"), [("keep", True), ("omit", False)])
async def test_nothing_is_won_back_where_nobody_is_served_it(tmp_path, terminated, has_client):
    async with simulate() as node:
        node.finish(node.run(pod("job")))
        async with (
            running(node.flags, quick(sample=0.5), terminated=terminated) as shim,
            prometheus(tmp_path, {"node": shim}) as query,
        ):
            if has_client:
                await shim.names()
            freed = "sum(podresources_shim_freed_memory_bytes)"
            await eventually(lambda: query(freed), {(): 64 * MI}, timeout=60, interval=0.2)
            assert await query(panels()["Memory won back"]) == {}


async def test_the_schedulers_row_shows_a_pod_that_is_refused(node, tmp_path):
    port, queries = free_port(), panels()
    pinned = manifest("p", [Ask(2)]) | {"metadata": {"name": "p", "namespace": "n", "uid": "u"}}

    async def series(title):
        request = {"Pod": pinned, "NodeNames": ["a"]}
        async with aiohttp.request("POST", f"http://127.0.0.1:{port}/filter", json=request):
            return set(await query(queries[f"Scheduler: {title}"]) or ())

    async with (
        extender(node.flags["kubeconfig"], port, until="/livez") as child,
        prometheus(tmp_path, {"n": child.probes}) as query,
    ):
        for title, expected in OF_THE_SCHEDULER.items():
            await eventually(lambda title=title: series(title), expected, timeout=60, interval=0.2)
        assert await query(queries["Scheduler: waiting pods"]) == {(): 1}

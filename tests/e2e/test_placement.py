"""The measure of the project: the scheduler would bind a pod just when the kubelet admits it.

The chart has been given only its image. In each state of the node, 20 random pods are offered to
the scheduler, with the exporter on the shim and on the kubelet, and then sent to the kubelet. An
extender notes and refuses each pod that passed the filters, so that the state stays as it is.
Run with -s to see the figures.
"""

import asyncio
import json
import random
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import web
from kubernetes.utils.quantity import parse_quantity

from shim.corrections import fingerprint
from shim.model.units import parse_cpus
from tests.e2e import programs
from tests.e2e.probes import PODS, random_pod, remove, verdict_of_kubelet
from tests.e2e.states import break_an_idle_device_in_each_zone, long_init, no_image, set_broken
from tests.e2e.steps import free, settled, start, wait
from tests.support import exporter, lab
from tests.support.harness import free_port
from tests.support.lab import container

OFFERS = 20


@asynccontextmanager
async def refusing_extender():
    passed, port = set(), free_port()

    async def note_and_refuse(request):
        passed.add((await request.json())["Pod"]["metadata"]["name"])
        return web.json_response({"NodeNames": [], "FailedNodes": {lab.NODE: "noted"}})

    app = web.Application()
    app.router.add_post("/filter", note_and_refuse)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    url = f"http://127.0.0.1:{port}"
    try:
        yield passed, {"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}
    finally:
        await runner.cleanup()


async def next_publication():
    """The second from now, since the first may have been read before."""

    async def version():
        return (await lab.get("noderesourcetopology", lab.NODE))["metadata"]["resourceVersion"]

    async def is_newer(old):
        return await version() != old

    for _ in range(2):
        await wait(partial(is_newer, await version()))


async def would_bind(pods, admin, tmp_path):
    async with (
        refusing_extender() as (passed, extender),
        programs.scheduler(tmp_path, extenders=[extender]) as log,
    ):
        await wait(lambda: "overriding cached info" in log() or "fingerprint mismatch" in log())
        await asyncio.sleep(0.5)
        for pod in pods:
            await admin.post(PODS, json=pod | {"spec": pod["spec"] | programs.SCHEDULED})

        async def judged():
            found = await (await admin.get(PODS, params={"fieldSelector": "spec.nodeName="})).json()
            return sum(bool(pod["status"].get("conditions")) for pod in found["items"])

        await wait(judged, len(pods))
    await admin.delete(PODS, params={"fieldSelector": "spec.nodeName="})
    return passed


def unmodelled(pod):
    """Which of the limits in docs/consumers.md can make the scheduler bind this pod wrongly."""
    inits = pod["spec"]["initContainers"]
    return sorted({"sidecar" if "restartPolicy" in each else "init container" for each in inits})


@programs.needs("EXPORTER", "SCHEDULER")
async def test_the_scheduler_would_bind_what_the_kubelet_admits(state, kubelet, tmp_path):
    chance = random.Random(state)
    pods = {f"offer-{n}": random_pod(f"offer-{n}", chance) for n in range(OFFERS)}
    bound, reasons = {}, {}
    async with lab.admin() as admin:
        for way in ("through the shim", "directly"):
            await set_broken([])
            async with programs.rte(direct=way == "directly"):
                if state == "unhealthy":  # After the exporter has read allocatable.
                    await break_an_idle_device_in_each_zone()
                    await next_publication()
                elif way != "directly":
                    await next_publication()
                bound[way] = await would_bind(pods.values(), admin, tmp_path)
        for name, pod in pods.items():
            reasons[name], _ = await verdict_of_kubelet(admin, pod)
            await remove(admin, kubelet, name)
    admitted = {name for name, reason in reasons.items() if not reason}
    print(f"\n{lab.VERSION} {state}: the kubelet admits {len(admitted)} of {OFFERS}")
    for way, names in bound.items():
        wrong = {name: unmodelled(pods[name]) for name in sorted(names - admitted)}
        right = OFFERS - len(names ^ admitted)
        print(f"  {way}: {right} right, {len(admitted - names)} held back, wrongly bound {wrong}")

    names = bound["through the shim"]
    assert 0 < len(admitted) < OFFERS
    assert [json.dumps(pods[name]["spec"]) for name in admitted - names] == []
    assert [name for name in names - admitted if not unmodelled(pods[name])] == []


@programs.needs("NFD")
async def test_nfd_is_woken_and_publishes_the_true_figures_and_the_schedulers_pods(shim):
    async def differences():
        spelt, attributes = await programs.published()
        found = {z: {r: int(parse_quantity(n)) for r, n in spelt[z].items()} for z in spelt}
        counted = exporter.schedulers((await lab.get("pods", "-A"))["items"], "dedicated", "all")
        matches = attributes["nodeTopologyPodsFingerprint"] == fingerprint.of(counted)
        return [] if (found, matches) == (await free(shim), True) else [found, matches]

    async with programs.nfd():
        await start("first")
        await wait(programs.is_published, timeout=60)
        await wait(differences, [], timeout=60)
        mixed = [
            container(cpu="2", memory="64Mi"),
            container(name="log", cpu="100m", memory="64Mi"),
        ]
        await no_image()
        await start("mixed", containers=mixed)
        await settled(lab.pod("job", container("true", cpu="1", memory="256Mi")), "Succeeded")
        await wait(differences, [], timeout=60)
        assert sum(zone["cpu"] for zone in (await free(shim)).values()) <= 15 - 2 - 1 - 3 - 4 - 1


@programs.needs("KNIT")
async def test_knit_shows_each_live_pod_with_what_it_holds(shim):
    await settled(lab.pod("job", container("true", cpu="1", memory="256Mi")), "Succeeded")
    await long_init()
    out = await lab.run(programs.path_of("KNIT"), "podres", "-R", f"unix://{shim.path}", "list")
    cpus = {
        pod["name"]: sum(len(each.get("cpu_ids", ())) for each in pod["containers"])
        for pod in json.loads(out)["pod_resources"]
        if pod["namespace"] == "default"
    }
    state = json.loads(await lab.lab("exec", "cat /var/lib/kubelet/cpu_manager_state"))
    expected = {}
    for name in ("web", "loader", "solver", "slow"):
        sets = state["entries"][(await lab.get("pod", name))["metadata"]["uid"]].values()
        expected[name] = len({cpu for text in sets for cpu in parse_cpus(text)})
    assert cpus == expected

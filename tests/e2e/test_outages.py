import asyncio

from tests.e2e.steps import (
    DAEMONSET,
    names,
    rolled_out,
    settled,
    start,
    wait,
)
from tests.support import lab
from tests.support.harness import Client, failure, free_port, polling, serving
from tests.support.lab import container


async def one_live_and_one_dead_pod(shim):
    await start("web", container(cpu="2", memory="128Mi"))
    await settled(lab.pod("job", container("true", cpu="1", memory="128Mi")), "Succeeded")
    await wait(lambda: names(shim), ["web"])


async def test_a_rollout_fails_no_call(shim):
    await one_live_and_one_dead_pod(shim)
    async with polling(lambda: names(shim), 0.05) as calls:
        await lab.kubectl("rollout", "restart", *DAEMONSET)
        await rolled_out()
        await asyncio.sleep(3)
    assert len(calls) > 20
    # The time tells a GET that came too late from a fault.
    assert [(reply, ended - started) for started, ended, reply in calls if reply != ["web"]] == []


async def test_a_restarted_kubelet_is_never_passed_on_short(shim):
    await one_live_and_one_dead_pod(shim)
    async with (
        polling(lambda: names(shim), 0.05) as calls,
        polling(shim.allocatable, 0.2) as offers,
    ):
        await lab.lab("stop", "kubelet")
        try:
            await wait(lambda: not isinstance(calls[-1][2], list))
            assert (await failure(shim.names()))[0] == "UNAVAILABLE"
        finally:
            await lab.lab("start", "kubelet")
        await wait(lambda: calls[-1][2] == ["web"] and not isinstance(offers[-1][2], Exception))
        await asyncio.sleep(5)
    assert all("web" in reply for *_, reply in calls if isinstance(reply, list))
    assert {len(reply.devices) for *_, reply in offers if not isinstance(reply, Exception)} == {8}
    await lab.kubectl("wait", f"node/{lab.NODE}", "--for=condition=Ready", "--timeout=5m")


async def test_without_the_api_server_old_phases_serve_and_then_none(kubelet, shim):
    await one_live_and_one_dead_pod(shim)
    port = free_port()
    flags = {  # A second shim, outside the node, that gives up on old phases sooner.
        "node_name": lab.NODE,
        "kubeconfig": lab.KUBECONFIG,
        "kubelet_socket": kubelet.path,
        "listen": lab.DIRECTORY / "impatient.sock",
        "match_scheduler": "off",
        "max_staleness": "5s",
        "http": f"127.0.0.1:{port}",
    }
    async with serving(flags), Client(flags["listen"], port) as impatient:
        assert await names(impatient) == ["web"]
        await lab.lab("stop", "apiserver")
        try:
            await wait(lambda: impatient.metric("filtering"), 0)
            assert await names(impatient) == await names(kubelet)
            assert await names(shim) == ["web"]
            assert (await impatient.http("/readyz"))[0] == 200
        finally:
            await lab.lab("start", "apiserver")
        await wait(lambda: impatient.metric("filtering"), 1)
        await wait(lambda: names(impatient), ["web"])

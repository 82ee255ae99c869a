"""From the last release to this one and back, with the scheduler on and a pod waiting."""

from contextlib import asynccontextmanager

import pytest

from tests.e2e.queues import SCHEDULED, cause_of
from tests.e2e.steps import (
    IMAGE,
    SCHEDULER,
    VF,
    WITH_SCHEDULER,
    free,
    install,
    load_kube_scheduler,
    names,
    rolled_out,
    scheduler_pods,
    settled,
    shim_pods,
    start,
    uninstall,
    wait,
)
from tests.support import lab
from tests.support.harness import ROOT, command, polling
from tests.support.lab import container

pytestmark = pytest.mark.skipif(lab.MINOR < 25, reason="the chart's scheduler needs 1.25")

OLD_IMAGE = "--set=image.repository=lab.test/podresources-shim"  # With that chart's own tag.
SHIMS_STAY = "--set=updateStrategy.type=OnDelete"
QUICK = {"terminationGracePeriodSeconds": 1}


async def tags():
    """The image tags of the shim and of the extender, once one scheduler is left."""
    await lab.kubectl("rollout", "status", *SCHEDULER, "--timeout=10m")

    async def schedulers():
        return len((await scheduler_pods()).split())

    await wait(schedulers, 1)
    scheduler = (await lab.get(*SCHEDULER))["spec"]["template"]
    return [
        each["image"].rpartition(":")[2]
        for pod in (*await shim_pods(), scheduler)
        for each in pod["spec"]["containers"]
        if each["name"] in ("shim", "extender")
    ]


@asynccontextmanager
async def a_pod_waiting():
    """The node has the two devices that the pod wants, and each zone has one of them."""

    async def is_refused():
        return "no NUMA zone has" in cause_of(await lab.get("pod", "waiting"))

    await start("in-the-way", container(**{VF: "3"}), **QUICK)
    waiting = lab.pod("waiting", container(**{VF: "2"}), **SCHEDULED)
    await lab.apply(waiting)
    await wait(is_refused)
    yield
    assert "nodeName" not in (await lab.get("pod", "waiting"))["spec"]
    await lab.kubectl("delete", "pod", "in-the-way")
    await lab.kubectl("wait", "pod/waiting", "--for=condition=Ready", "--timeout=4m")
    await lab.kubectl("delete", "pod", "waiting")


async def test_an_upgrade_and_a_rollback_fail_no_call_and_lose_no_waiting_pod(shim, tmp_path):
    """The shims are held back at each step, so each extender meets the other release's shim."""

    async def free_cpus():
        return {zone: amounts["cpu"] for zone, amounts in (await free(shim.exporters)).items()}

    await lab.run("sh", "-c", f"git archive {lab.RELEASED} deploy/helm | tar -x -C {tmp_path}")
    await lab.lab("load", ROOT / "build/released.tar")
    await load_kube_scheduler()
    await uninstall()
    old = ("podresources-shim", tmp_path / "deploy/helm", OLD_IMAGE, *WITH_SCHEDULER)
    await lab.helm("install", *old, SHIMS_STAY, "--wait", "--timeout=10m")
    await wait(shim.names)
    status, _, err = await command("zones", lab.NODE, "--kubeconfig", lab.KUBECONFIG)
    assert status == 0, err  # The new kubectl plugin can ask the released shim.

    init = container("true", name="init", cpu="4", memory="64Mi")
    await start("loader", container(cpu="1", memory="64Mi"), initContainers=[init])
    await start("other-zone", container(**{VF: "3"}), **QUICK)
    await settled(lab.pod("job", container("true", cpu="1", memory="128Mi")), "Succeeded")
    await wait(lambda: names(shim.exporters), ["job", "loader", "other-zone"])
    expected = await free_cpus()
    assert sum(expected.values()) <= 15 - 4

    async with polling(free_cpus, 0.1) as calls:
        async with a_pod_waiting():
            await lab.helm("upgrade", *old[:1], lab.CHART, IMAGE, "--reset-then-reuse-values")
            assert await tags() == ["0.4.0", "e2e"]
        await install(*WITH_SCHEDULER)
        await wait(lambda: names(shim), ["loader", "other-zone"])
        async with a_pod_waiting():
            await lab.helm("rollback", "podresources-shim", "1")
            assert await tags() == ["e2e", "0.4.0"]
        await lab.helm("upgrade", *old)
        await rolled_out()
        assert await tags() == ["0.4.0", "0.4.0"]
        await install("--reset-values")
    await wait(scheduler_pods, "")
    assert len(calls) > 20
    assert [reply for *_, reply in calls if reply != expected] == []

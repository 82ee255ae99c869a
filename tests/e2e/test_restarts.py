"""What `doctor` says of a restart of the kubelet, against a real one."""

import pytest

from tests.e2e.steps import (
    CONFIG,
    VF,
    ask,
    cpusets_reconciled,
    failed_after_a_restart,
    restart_kubelet,
    settled,
    start,
    wait,
)
from tests.support import lab
from tests.support.lab import container

CHECKS = ("checkpoint-consistency", "restart-safety")
HUGE_PAGES = "/sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages"
CHECKS_DEVICES_AGAIN = lab.MINOR > 25  # The lab's older ones lack kubernetes#116376.


async def forecast(*flags):
    """The findings of those checks, none of which is skipped."""
    _, report = await ask("doctor", lab.NODE, "--topology-policy=single-numa-node", *flags)
    assert [each for each in report["skipped"] if each["check"] in CHECKS] == []
    return [each for each in report["findings"] if each["check"] in CHECKS]


async def refusal_at_a_restart(undo):
    """Return what the kubelet logs as it gives up, and bring it back."""
    await lab.lab("stop", "kubelet")
    await lab.lab("exec", ": >/var/log/kubelet")
    await lab.lab("start", "kubelet")
    try:
        search = "grep -m1 'Failed to start ContainerManager' /var/log/kubelet; true"
        return await wait(lambda: lab.lab("exec", search), timeout=180)
    finally:
        await lab.lab("exec", undo)
        await restart_kubelet("true")


def init(**limits):
    return {"initContainers": [container("true", name="init", cpu="100m", **limits)]}


async def test_pinned_and_finished_pods_survive():
    await start("web", container(cpu="2", memory="128Mi", **{VF: "1"}))
    await settled(lab.pod("job", container("true", cpu="1", memory="128Mi")), "Succeeded")
    await cpusets_reconciled()
    status, report = await ask("doctor", lab.NODE)
    assert status == 0, report
    assert await forecast() == await failed_after_a_restart() == []


async def test_an_init_container_whose_memory_is_still_free_survives():
    await start("loader", container(cpu="1", memory="128Mi"), **init(memory="128Mi"))
    assert await forecast() == await failed_after_a_restart() == []


@pytest.mark.parametrize(("script", "phase"), [(None, "Running"), ("true", "Succeeded")])
async def test_a_restart_rejects_an_init_container_whose_memory_is_taken(script, phase):
    await start("loader", container(cpu="100m", memory="1100Mi"), **init(memory="1100Mi"))
    await settled(lab.pod("filler", container(script, cpu="100m", memory="1100Mi")), phase)
    (found,) = await forecast()
    assert found["pods"] == await failed_after_a_restart() == ["default/loader"]


async def test_a_restart_rejects_an_init_container_with_a_device():
    app = container(cpu="1", memory="64Mi", **{VF: "1"})
    await start("loader", app, **init(memory="64Mi", **{VF: "1"}))
    (found,) = await forecast()
    await lab.lab("stop", "device-plugin")  # It is late as a rule, and now for sure.
    try:
        await lab.lab("exec", "kill $(pidof kubelet)")
        await settled(lab.pod("meanwhile", container("true")), "Succeeded")
    finally:
        await lab.lab("start", "device-plugin")
    assert found["pods"] == ["default/loader"]
    assert await failed_after_a_restart() == (["default/loader"] if CHECKS_DEVICES_AGAIN else [])


async def test_the_kubelet_refuses_other_huge_pages():
    await lab.lab("exec", f"echo 32 >{HUGE_PAGES}")
    found = await forecast()
    refusal = await refusal_at_a_restart(undo=f"echo 64 >{HUGE_PAGES}")
    assert "memory manager" in refusal
    assert [each["evidence"] for each in found] == [
        ["zone 1 had 128Mi hugepages-2Mi when the file was made, and has 64Mi"]
    ]


async def test_the_kubelet_refuses_to_reserve_a_cpu_that_a_pod_has(tmp_path):
    await start("web", container(cpu="7", memory="64Mi"))
    await start("other", container(cpu="7", memory="64Mi"))
    await lab.lab(
        "exec", f"""sed -i.old 's/^reservedSystemCPUs.*/reservedSystemCPUs: "2"/' {CONFIG}"""
    )
    (tmp_path / "new.yaml").write_text(await lab.lab("exec", f"cat {CONFIG}"))
    found = await forecast("--kubelet-config", tmp_path / "new.yaml")
    refusal = await refusal_at_a_restart(undo=f"mv {CONFIG}.old {CONFIG}")
    assert "not all reserved cpus" in refusal
    assert [each["summary"] for each in found] == [
        "A kubelet with the given configuration would refuse cpu_manager_state."
    ]

"""States of the node in which placement is measured. The fixture `state` gives each in turn."""

import asyncio
import json

from tests.e2e.steps import VF, restart_kubelet, settled, start, wait
from tests.support import lab
from tests.support.lab import container

DEVICES = [f"vf{number}" for number in range(8)]  # Four in each zone.


async def steady():
    """Both zones are about half full, and init containers hold much of that."""
    await start("web", container(cpu="1", memory="256Mi", **{VF: "1"}))
    for name, cpus in (("loader", "3"), ("solver", "4")):
        init = container("true", name="init", cpu=cpus, memory="64Mi", **{VF: "2"})
        await start(name, container(cpu="1", memory="256Mi"), initContainers=[init])


async def finished():
    await steady()
    work = container("sleep 8", cpu="100m", memory="800Mi")
    pods = [lab.pod(f"done-{number}", work) for number in range(2)]
    await asyncio.gather(*(settled(pod, "Succeeded") for pod in pods))


async def admitted_and_pending(pod):
    await lab.apply(pod)

    async def statuses():
        return (await lab.get("pod", pod["metadata"]["name"]))["status"].get("containerStatuses")

    await wait(statuses)


async def no_image():
    await steady()
    app = container(cpu="1", memory="128Mi") | {"image": "lab.test/absent:1"}
    await admitted_and_pending(lab.pod("pulling", app | {"imagePullPolicy": "Never"}))


async def long_init():
    await steady()
    init = container(name="init", cpu="2", memory="512Mi")
    app = container(cpu="1", memory="64Mi")
    await admitted_and_pending(lab.pod("slow", app, initContainers=[init]))


async def set_memory_manager(policy):
    edit = f"s/^memoryManagerPolicy.*/memoryManagerPolicy: {policy}/"
    await restart_kubelet(
        f"rm /var/lib/kubelet/*_manager_state; sed -i '{edit}' /etc/lab/kubelet.yaml"
    )


STATES = {
    "steady": steady,
    "finished": finished,
    "no-image": no_image,
    "long-init": long_init,
    "unhealthy": steady,
    "no-memory-manager": steady,
}


async def held_devices():
    """The kubelet picks devices at random, and its List omits those of init containers."""
    text = await lab.lab("exec", "cat /var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")
    entries = json.loads(text)["Data"]["PodDeviceEntries"]
    return {name for entry in entries for names in entry["DeviceIDs"].values() for name in names}


async def break_an_idle_device_in_each_zone():
    held = await held_devices()
    await set_broken([min(set(zone) - held) for zone in (DEVICES[:4], DEVICES[4:])])


async def set_broken(names):
    for name in DEVICES:
        file = lab.DIRECTORY / name
        file.touch() if name in names else file.unlink(missing_ok=True)

    async def healthy():
        return (await lab.get("node", lab.NODE))["status"]["allocatable"][VF]

    await wait(healthy, str(len(DEVICES) - len(names)))

"""What the scenarios do to the node. It is emulated and slow, so every wait is generous."""

from functools import partial

from tests import exporter, lab
from tests.harness import ROOT, eventually

CPUS = {0: range(8), 1: range(8, 16)}
DAEMONSET = ("-n", lab.NAMESPACE, "ds/podresources-shim")

wait = partial(eventually, timeout=600, interval=1)


async def install():
    await lab.lab("load", ROOT / "build/image.tar")
    await lab.kubectl("apply", "-k", "deploy/kustomize/namespace")
    image = "image.repository=lab.test/podresources-shim,image.tag=e2e"
    await lab.helm("upgrade", "--install", "podresources-shim", lab.CHART, "--set", image)
    await lab.kubectl("rollout", "status", *DAEMONSET, "--timeout=10m")


async def settled(pod, *phases):
    """Create a pod, and return its status once it is in one of these phases."""

    async def status():
        found = (await lab.get("pod", pod["metadata"]["name"]))["status"]
        return found["phase"] in phases and found

    await lab.apply(pod)
    return await wait(status)


async def start(name, app=None, **more):
    status = await settled(lab.pod(name, app, **more), "Running", "Failed")
    assert status["phase"] == "Running", status


async def complete(job):
    await lab.apply(job)
    name = f"job/{job['metadata']['name']}"
    await lab.kubectl("wait", name, "--for=condition=Complete", "--timeout=20m")


async def workloads(client):
    return {pod.name: pod for pod in await client.pods() if pod.namespace == "default"}


async def names(client):
    return sorted(await workloads(client))


async def free(client):
    return exporter.free(await client.allocatable(), await client.pods(), CPUS)


async def shim_pods():
    return (await lab.get("pods", "-n", lab.NAMESPACE))["items"]


async def in_shim(*words, **options):
    return await lab.kubectl("exec", *DAEMONSET, "--", *words, **options)

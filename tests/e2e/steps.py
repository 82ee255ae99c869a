"""What the scenarios do to the node. It is emulated and slow, so every wait is generous."""

import json
from functools import partial

import pytest

from tests.support import exporter, lab
from tests.support.harness import Client, command, eventually

CONFIG = "/etc/lab/kubelet.yaml"
CPUS = {0: range(8), 1: range(8, 16)}
DAEMONSET = ("-n", lab.NAMESPACE, "ds/podresources-shim")
SCHEDULER = ("-n", lab.NAMESPACE, "deploy/podresources-shim-scheduler")
WITH_SCHEDULER = (
    "--set=scheduler.enabled=true,scheduler.replicas=1",
    *[f"--set=kubelet.configFile={CONFIG}"] * (lab.MINOR < 33),
)

IMAGE = "--set=image.repository=lab.test/podresources-shim,image.tag=e2e"
ASKER = "--set=rbac.askers[0].kind=User,rbac.askers[0].name=asker"
VF = "example.com/vf"
WHOLE, SPREAD, SOCKET = "full-pcpus-only", "distribute-cpus-across-numa", "align-by-socket"
STRICT, CLOSEST = "strict-cpu-reservation", "prefer-closest-numa-nodes"

wait = partial(eventually, timeout=600, interval=0.5)


async def install(*options):
    await lab.helm("upgrade", "--install", "podresources-shim", lab.CHART, IMAGE, ASKER, *options)
    await rolled_out()


async def rolled_out():
    await lab.kubectl("rollout", "status", *DAEMONSET, "--timeout=10m")

    async def pods():
        return len(await shim_pods())

    await wait(pods, 1)


async def uninstall():
    await lab.helm("uninstall", "podresources-shim")
    await wait(shim_pods, [])


async def load_program(path, image):
    if not await lab.lab("exec", f"ctr -n k8s.io images ls -q name=={image}"):
        await lab.lab("load-program", path, image)


async def load_kube_scheduler():
    image = f"registry.k8s.io/kube-scheduler:v{lab.VERSION}"
    await load_program(lab.DIRECTORY / "bin/kube-scheduler", image)


async def restart_kubelet(change):
    """Run a shell command on the node while its kubelet is down."""
    await lab.lab("stop", "kubelet")
    await lab.lab("exec", change)
    await lab.lab("start", "kubelet")
    async with Client(lab.DIRECTORY / "kubelet.sock") as kubelet:

        async def devices():
            return len((await kubelet.allocatable()).devices)

        try:
            await wait(devices, 8, timeout=300)
        except AssertionError:  # Each later test would wait for its own timeout.
            errors = await lab.lab("exec", "grep -a ' E[0-9]' /var/log/kubelet | tail")
            pytest.exit(f"the kubelet did not return:\n{errors}")

    async def advertised():
        return (await lab.get("node", lab.NODE))["status"]["allocatable"].get(VF)

    await wait(advertised, "8")


async def configure(settings):
    """The checkpoints go too: random pods can lose CPUs, and then the kubelet would not start."""
    policy, scope, *options = settings.split()
    fields = {
        "topologyManagerPolicy": policy,
        "topologyManagerScope": scope,
        "cpuManagerPolicyOptions": {name: "true" for name in options if name != CLOSEST},
        "topologyManagerPolicyOptions": {name: "true" for name in options if name == CLOSEST},
        "featureGates": {"CPUManagerPolicyAlphaOptions": True}
        if {SPREAD, SOCKET, STRICT} & {*options}
        else {},
    }
    script = ["rm /var/lib/kubelet/*_manager_state", "cd /etc/lab"]
    for name, value in fields.items():
        script.append(f"sed -i '/^{name}:/d' kubelet.yaml")
        if value:
            script.append(f"echo '{name}: {json.dumps(value)}' >>kubelet.yaml")
    await restart_kubelet("; ".join(script))


async def clear():
    await lab.kubectl("delete", "jobs,pods,secrets", "--all", "--cascade=foreground")


async def settled(pod, *phases):
    """Create a pod, and return its status in one of these phases. Any other end fails."""

    async def status():
        found = (await lab.get("pod", pod["metadata"]["name"]))["status"]
        return found["phase"] in (*phases, "Succeeded", "Failed") and found

    await lab.apply(pod)
    found = await wait(status)
    assert found["phase"] in phases, found
    return found


async def start(name, app=None, **more):
    await settled(lab.pod(name, app, **more), "Running")


async def failed_after_a_restart():
    await restart_kubelet("true")
    await settled(lab.pod("later", lab.container("true")), "Succeeded")  # Its status is sent last.
    pods = (await lab.get("pods"))["items"]
    return [f"default/{p['metadata']['name']}" for p in pods if p["status"]["phase"] == "Failed"]


async def cpusets_reconciled():
    """Until the CPU manager's next pass, shared containers keep a new pod's exclusive CPUs."""

    async def reconciled():
        state = json.loads(await lab.lab("exec", "cat /var/lib/kubelet/cpu_manager_state"))
        shared = await lab.lab("exec", "cat /sys/fs/cgroup/kubepods/burstable/pod*/*/cpuset.cpus")
        return set(shared.split()) == {state["defaultCpuSet"]}

    await wait(reconciled)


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
    return (await lab.get("pods", "-n", lab.NAMESPACE, "-lpodresources-shim/container"))["items"]


async def scheduler_pods():
    label = "-lapp.kubernetes.io/name=podresources-shim-scheduler"
    return await lab.kubectl("get", "pods", "-n", lab.NAMESPACE, label, "-oname")


async def in_shim(*words, container="shim", **options):
    return await lab.kubectl("exec", *DAEMONSET, "-c", container, "--", *words, **options)


async def ask(*words, stdin=b""):
    """A command's status and JSON, from a workstation whose user has the askers' role alone."""
    rights = ("--kubeconfig", lab.KUBECONFIG, "--as=asker", "--timeout=5m")
    status, out, err = await command(*words, *rights, "-ojson", stdin=stdin)
    assert out, err
    return status, json.loads(out)

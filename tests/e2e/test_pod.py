"""What the shim's pod can see, and what an operator can run in it."""

import json

from tests import lab
from tests.e2e.steps import free, in_shim, names, settled, shim_pods, start, wait
from tests.harness import command
from tests.lab import container


async def test_it_reads_no_secret_of_another_pod_and_pins_no_volume():
    await lab.kubectl("create", "secret", "generic", "key", "--from-literal=key=open-sesame")
    app = container() | {"volumeMounts": [{"name": "key", "mountPath": "/key"}]}
    await start("holder", app, volumes=[{"name": "key", "secret": {"secretName": "key"}}])
    uid = (await lab.get("pod", "holder"))["metadata"]["uid"]

    search = "grep -rls open-sesame"
    assert uid in await lab.lab("exec", f"{search} /var/lib/kubelet/pods/{uid}/volumes")
    assert await in_shim("sh", "-c", f"{search} /host/kubelet /run", status=None) == ""
    assert await in_shim("sh", "-c", "cd /host/kubelet && find pods plugins pki -mindepth 1") == ""

    assert uid in await in_shim("cat", "/proc/self/mountinfo")
    await lab.kubectl("delete", "pod", "holder")
    await wait(lambda: lab.lab("exec", f"ls /var/lib/kubelet/pods | grep -c {uid}; true"), "0\n")
    assert uid not in await in_shim("cat", "/proc/self/mountinfo")


async def test_it_has_no_capabilities_and_takes_nothing_exclusive(kubelet):
    assert "CapBnd:\t0000000000000000" in await in_shim("cat", "/proc/1/status")
    (pod,) = await shim_pods()
    (entry,) = [each for each in await kubelet.pods() if each.name == pod["metadata"]["name"]]
    assert pod["status"]["qosClass"] == "Burstable"
    assert [(list(each.cpu_ids), list(each.memory)) for each in entry.containers] == [([], [])]


async def test_its_commands_agree_with_its_socket_and_with_its_snapshot(shim):
    init = container("true", name="fetch", cpu="4", memory="128Mi")
    await start("loader", container(cpu="1", memory="64Mi"), initContainers=[init])
    await settled(lab.pod("job", container("true", cpu="100m", memory="256Mi")), "Succeeded")
    await wait(lambda: names(shim), ["loader"])

    live = {
        name: json.loads(await in_shim("podresources-shim", name, "-ojson", status=status))
        for name, status in (("zones", 0), ("pods", 0), ("doctor", 1))
    }
    served = await free(shim)
    assert {(row["zone"], row["resource"]): row["free"] for row in live["zones"]["zones"]} == {
        (zone, resource): amount for zone in served for resource, amount in served[zone].items()
    }
    assert {pod["name"]: pod["action"] for pod in live["pods"]["pods"]}["loader"] == "add"
    checks = {finding["check"] for finding in live["doctor"]["findings"]}
    assert checks - {"terminated-pods"} == {"hidden-resources", "exclusive-cpus-shared"}
    assert live["doctor"]["skipped"] == []

    tar = await in_shim("podresources-shim", "snapshot", "-", text=False)
    for name, document in live.items():
        assert json.loads((await command(name, "--from=-", "-ojson", stdin=tar))[1]) == document

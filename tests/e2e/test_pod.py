"""What the shim's pod can see, and what an operator can run in it."""

import json
import time
from functools import partial

from tests.e2e.steps import (
    VF,
    ask,
    clear,
    cpusets_reconciled,
    free,
    in_shim,
    install,
    names,
    restart_kubelet,
    settled,
    shim_pods,
    start,
    uninstall,
    wait,
)
from tests.support import lab
from tests.support.harness import command
from tests.support.lab import container


async def test_the_shims_pod_reads_no_secret_and_pins_no_volume():
    await lab.kubectl("create", "secret", "generic", "key", "--from-literal=key=open-sesame")
    app = container() | {"volumeMounts": [{"name": "key", "mountPath": "/key"}]}
    await start("holder", app, volumes=[{"name": "key", "secret": {"secretName": "key"}}])
    uid = (await lab.get("pod", "holder"))["metadata"]["uid"]

    search = "grep -rls open-sesame"
    assert uid in await lab.lab("exec", f"{search} /var/lib/kubelet/pods/{uid}/volumes")
    assert (
        await in_shim("sh", "-c", f"{search} /run /var /host --exclude-dir=cgroup", status=None)
        == ""
    )
    assert (await in_shim("ls", "/host")).split() == ["cgroup"]
    assert sorted((await in_shim("find", "/run", "-type", "s")).split()) == [
        "/run/checkpoints/reader.sock",
        "/run/kubelet/pod-resources/kubelet.sock",
        "/run/shim/holders/kubelet.sock",
        "/run/shim/kubelet.sock",
    ]

    in_reader = partial(in_shim, container="checkpoints")
    assert await in_reader("sh", "-c", "cd /host/kubelet && find pods plugins -mindepth 1") == ""
    assert await in_reader("sh", "-c", "find /run -name token") == ""
    present = (await in_reader("ls", "/host/kubelet")).split()
    assert {"pki", "kubeconfig", "config.json"} <= {*present}
    assert await in_reader("sh", "-c", f"{search} /host /covers; true") == ""
    assert uid in await in_reader("cat", "/proc/self/mountinfo")
    await lab.kubectl("delete", "pod", "holder")
    await wait(lambda: lab.lab("exec", f"ls /var/lib/kubelet/pods | grep -c {uid}; true"), "0\n")
    assert uid not in await in_reader("cat", "/proc/self/mountinfo")


async def test_the_shim_works_with_a_kubelet_root_elsewhere_that_has_no_pki(shim):
    async def move_to(root, *options):
        await clear()
        await uninstall()
        await restart_kubelet(f"mkdir -p {root} && ln -sfn {root} /run/kubelet-root")
        await install(*options)

    try:
        await move_to("/var/lib/k0s/kubelet", "--values=deploy/distributions/k0s.yaml")
        present = (await lab.lab("exec", "ls /var/lib/k0s/kubelet")).split()
        assert "cpu_manager_state" in present
        assert {"pki", "kubeconfig", "config.json", "device-plugins"}.isdisjoint(present)
        init = container("true", name="init", cpu="4", memory="64Mi", **{VF: "3"})
        await start("loader", container(cpu="1", memory="64Mi"), initContainers=[init])
        await wait(shim.names)
        zone = (await free(shim))[0]
        assert (zone["cpu"] <= 3, zone[VF]) == (True, 1)
    finally:
        await move_to("/var/lib/kubelet")


async def test_the_shims_pod_has_no_capabilities_and_takes_nothing_exclusive(kubelet):
    for name in ("shim", "checkpoints"):
        assert "CapBnd:\t0000000000000000" in await in_shim("cat", "/proc/1/status", container=name)
    (pod,) = await shim_pods()
    (entry,) = [each for each in await kubelet.pods() if each.name == pod["metadata"]["name"]]
    assert pod["status"]["qosClass"] == "Burstable"
    assert [(list(each.cpu_ids), list(each.memory)) for each in entry.containers] == [([], [])] * 2


async def test_the_commands_agree_with_the_shims_socket_and_with_its_snapshot(shim, tmp_path):
    init = container("true", name="fetch", cpu="4", memory="128Mi")
    await start("loader", container(cpu="1", memory="64Mi"), initContainers=[init])
    await settled(lab.pod("job", container("true", cpu="100m", memory="256Mi")), "Succeeded")
    await wait(lambda: names(shim), ["loader"])
    await cpusets_reconciled()

    live = {name: (await ask(name, "--node", lab.NODE))[1] for name in ("zones", "pods", "doctor")}
    served = await free(shim)
    assert {(row["zone"], row["resource"]): row["free"] for row in live["zones"]["zones"]} == {
        (zone, resource): amount for zone in served for resource, amount in served[zone].items()
    }
    assert {pod["name"]: pod["action"] for pod in live["pods"]["pods"]}["loader"] == "add"
    checks = {finding["check"] for finding in live["doctor"]["findings"]}
    assert checks - {"terminated-pods"} == {"hidden-resources"}
    assert [each["check"] for each in live["doctor"]["skipped"]] == ["published-topology"]
    hidden = next(
        each for each in live["doctor"]["findings"] if each["check"] == "hidden-resources"
    )
    assert hidden["corrected"]

    await ask("snapshot", tmp_path / "saved", "--node", lab.NODE)
    for name, document in live.items():
        saved = await command(name, "--from", tmp_path / "saved", "-ojson")
        assert json.loads(saved[1]) == document
    assert json.loads(await in_shim("podresources-shim", "zones", "-ojson")) == live["zones"]


async def test_the_askers_role_is_enough_for_each_question_to_the_fleet(shim, tmp_path):
    await start("web", container(cpu="2", memory="64Mi", **{VF: "1"}))
    bare = {"metadata": {"name": "bare"}, "spec": {"unschedulable": True}}
    await lab.apply({"apiVersion": "v1", "kind": "Node", **bare})  # The chart selects Linux nodes.
    try:
        began = time.monotonic()
        status, report = await ask("zones", "--all-nodes")
        print(f"\n{lab.VERSION}: zones --all-nodes took {time.monotonic() - began:.1f} s")
        served = await free(shim)
        assert (status, report["failed"], report["without_shim"]) == (0, [], ["bare"])
        assert {(row["zone"], row["resource"]): row["free"] for row in report["zones"]} == {
            (zone, resource): amount for zone in served for resource, amount in served[zone].items()
        }
    finally:
        await lab.kubectl("delete", "node", "bare")

    (device,) = (await shim.get("web")).containers[0].devices
    status, report = await ask("pods", "--holding", device.device_ids[0], "-A")
    assert (status, [pod["name"] for pod in report["nodes"][0]["pods"]]) == (0, ["web"])
    await cpusets_reconciled()
    status, report = await ask("doctor", "-A")
    assert (status, report["findings"], report["failed"]) == (0, [], []), json.dumps(report)
    status, report = await ask("snapshot", "-A", tmp_path / "fleet")
    assert (status, report["nodes"]) == (0, [lab.NODE])

    job = lab.job("wide", container(cpu="8", memory="64Mi"), parallelism=2)
    words = ("fit", "-f-", "--topology-policy=single-numa-node", "-l", "kubernetes.io/os=linux")
    status, report = await ask(*words, stdin=json.dumps(job).encode())
    zones = report["nodes"][0]["containers"][0]["zones"]
    assert (status, report["replicas"]["fit"], zones) == (1, 1, [1])


async def test_the_askers_role_grants_only_what_asking_needs_and_nobody_asks_without_it():
    async def rights(user):
        table = await lab.kubectl("auth", "can-i", "--list", f"--as={user}", "-n", lab.NAMESPACE)
        return {" ".join(line.split()) for line in table.splitlines()}

    assert await rights("asker") - await rights("anyone") == {
        "nodes [] [] [list]",
        "pods [] [] [list]",
        "pods/portforward [] [] [get create]",
        "daemonsets.apps [] [] [get]",
    }
    assert await lab.kubectl("auth", "can-i", "list", "pods", "--as=asker", status=1) == "no\n"

    shims_own = f"--as=system:serviceaccount:{lab.NAMESPACE}:podresources-shim"
    status, _, err = await command("zones", lab.NODE, "--kubeconfig", lab.KUBECONFIG, shims_own)
    # From 1.36 the shim's account may list pods only as its node, so it is refused a step earlier.
    lacking = "list pods" if lab.MINOR >= 36 else "pods/portforward"
    assert (status, f"{lacking} in namespace podresources-shim" in err) == (2, True), err

    (pod,) = await shim_pods()
    dial = f"for port in 9440 9441; do socat -u /dev/null TCP:{pod['status']['podIP']}:$port"
    assert await lab.lab("exec", f"{dial} 2>/dev/null && echo $port; done; true") == "9440\n"


async def test_a_workstation_learns_who_was_in_the_way_after_they_have_gone(shim):
    await start("holder", container(cpu="6", memory="64Mi"))
    await start("other", container(cpu="6", memory="64Mi"))
    await wait(lambda: names(shim), ["holder", "other"])
    await settled(lab.pod("late", container(cpu="4", memory="64Mi")), "Failed")
    await lab.kubectl("delete", "pod", "holder")
    await wait(lambda: names(shim), ["other"])

    admin = ("-ojson", "--kubeconfig", lab.KUBECONFIG, "--timeout=5m")
    status, out, _ = await command("fit", "late", "--topology-policy=single-numa-node", *admin)
    answer = json.loads(out)
    assert (status, answer["rejection"]["reason"]) == (0, "TopologyAffinityError")
    shortfalls = [zone["shortfalls"][0] for zone in answer["rejection"]["zones"]]
    assert [(each["free"], each["holders"][0]["pod"]) for each in shortfalls] == [
        (1, "default/holder"),
        (2, "default/other"),
    ]

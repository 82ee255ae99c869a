"""A real API server and etcd, and the chart's own role. Only the kubelet is simulated."""

import json
import shutil
from functools import partial

import pytest
import yaml

from shim.base import limits
from tests.support import lab
from tests.support.harness import arguments, command, eventually, pod, quick, running
from tests.support.simulation import simulate


@pytest.fixture
async def node():
    async with simulate() as node:
        kubeconfig = await lab.kubeconfig_of("podresources-shim", node.directory / "real")
        node.real = {**node.flags, "node_name": lab.NODE, "kubeconfig": kubeconfig}
        for name in ("web", "job"):
            node.run(pod(name))
        await lab.apply(lab.pod("web"), lab.pod("job"))
        await set_status("web", phase="Running")
        yield node
    await lab.kubectl("delete", "pods", "--all", "--force")


async def set_status(name, **status):
    patch = json.dumps({"status": status})
    await lab.kubectl("patch", "pod", name, "--subresource=status", "--type=merge", "-p", patch)


async def test_a_pod_is_followed_through_its_end_its_deletion_and_a_successor(node):
    async with running(node.real) as shim:
        assert await shim.names() == ["job", "web"]
        await set_status("job", phase="Succeeded")
        await eventually(shim.names, ["web"])
        assert await shim.metric("confirmations_total", result="confirmed") == 1

        await lab.kubectl("delete", "pod", "job")
        await eventually(lambda: shim.metric("terminated_pods"), 0)
        assert await shim.names() == ["web"]

        await lab.apply(lab.pod("job"))
        await eventually(shim.names, ["job", "web"])


async def test_a_failed_pod_that_still_runs_stays(node):
    status = {"name": "app", "image": "i", "imageID": "", "ready": False, "restartCount": 0}
    await set_status("job", phase="Failed", containerStatuses=[status | {"state": {"running": {}}}])
    async with running(node.real) as shim:
        assert await shim.names() == ["job", "web"]
        assert await shim.metric("terminal_pods_running") == 1


async def test_pods_of_other_nodes_are_never_seen(node):
    node.run(pod("far"))
    await lab.apply(lab.pod("far", nodeName="another-node"))
    async with running(node.real) as shim:
        for name in ("far", "job"):
            await set_status(name, phase="Succeeded")
        await eventually(shim.names, ["far", "web"])


async def test_a_pod_as_large_as_etcd_allows_does_not_end_the_watch(node):
    large = lab.pod("large", lab.container("#" * 1_450_000))
    node.run(pod("large"))
    async with running(node.real) as shim:
        await lab.kubectl("create", "-f-", stdin=json.dumps(large))
        await set_status("large", phase="Failed")
        await eventually(shim.names, ["job", "web"])
        assert await shim.metric("watch_restarts_total") == 0


async def test_watches_are_renewed_and_miss_nothing(node):
    async with running(node.real, quick(watch_length=(1, 1))) as shim:
        await eventually(lambda: shim.metric("watch_restarts_total", result="renewed"), 2)
        await set_status("job", phase="Succeeded")
        await eventually(shim.names, ["web"])
        assert await shim.metric("watch_restarts_total", result="failed") == 0


async def test_a_version_that_a_restart_has_expired_is_left_behind(node):
    async with running(node.real) as shim:
        await lab.kubectl("create", "configmap", "later-than-any-pod")
        await lab.restart_api_server()
        await set_status("job", phase="Succeeded")
        await eventually(shim.names, ["web"])


async def test_a_restore_of_etcd_is_noticed(node, tmp_path):
    data = lab.DIRECTORY / "etcd"
    await lab.restart_api_server(lambda: shutil.copytree(data, tmp_path / "backup"))
    async with running(node.real, quick(backoff=(1, 2))) as shim:
        for number in range(30):
            await lab.kubectl("label", "pod", "job", f"step={number}", "--overwrite")
        await set_status("job", phase="Succeeded")
        await eventually(shim.names, ["web"])
        await lab.restart_api_server(
            lambda: (shutil.rmtree(data), shutil.move(tmp_path / "backup", data))
        )
        await eventually(shim.names, ["job", "web"], timeout=20)
        await set_status("job", phase="Failed")
        await eventually(shim.names, ["web"])


async def test_a_list_that_is_too_large_for_one_piece_is_paged(node, monkeypatch):
    monkeypatch.setattr(limits, "LIST_PAGE_BYTES", 100_000)
    await lab.apply(*(lab.pod(f"p{number}", lab.container("#" * 3000)) for number in range(40)))
    for name in ("job", "p39"):
        await set_status(name, phase="Succeeded")
    async with running(node.real, sync_timeout="1m") as shim:
        assert await shim.names() == ["web"]
        assert await shim.metric("terminated_pods") == 2


@pytest.mark.parametrize(
    ("user", "listed"), [("podresources-shim", ["web"]), ("nobody", ["job", "web"])]
)
async def test_an_administrator_who_impersonates_has_only_that_users_rights(node, user, listed):
    config = yaml.safe_load(lab.KUBECONFIG.read_text())
    config["users"][0]["user"]["as"] = f"system:serviceaccount:{lab.NAMESPACE}:{user}"
    (node.directory / "as").write_text(json.dumps(config))
    await set_status("job", phase="Succeeded")
    async with running(node.real, kubeconfig=node.directory / "as", sync_timeout="3s") as shim:
        assert await shim.names() == listed


async def test_an_account_without_the_role_is_told_which_verbs_it_needs(node, caplog):
    await lab.kubectl("create", "serviceaccount", "nobody", "-n", lab.NAMESPACE)
    kubeconfig = await lab.kubeconfig_of("nobody", node.directory / "nobody")
    await set_status("job", phase="Succeeded")
    async with running(node.real, kubeconfig=kubeconfig, sync_timeout="1s") as shim:
        assert await shim.names() == ["job", "web"]
    assert "grant get, list and watch on pods" in caplog.text


async def test_the_nodes_own_identity_is_enough(node):
    kubeconfig = await lab.kubeconfig_of(lab.NODE, node.directory / "kubelet.conf")
    flags = {**node.real, "kubeconfig": kubeconfig, "cgroup_root": node.directory}
    await lab.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": lab.NODE}})
    async with running(flags) as shim:
        await set_status("job", phase="Succeeded")
        await eventually(shim.names, ["web"])
        _, report, _ = await command("doctor", "-ojson", *arguments(flags))
    assert "setup" in json.loads(report)["passed"]


async def test_a_node_confirms_a_pod_that_was_deleted_before_it_asked(node):
    kubeconfig = await lab.kubeconfig_of(lab.NODE, node.directory / "kubelet.conf")
    async with running(node.real, kubeconfig=kubeconfig) as shim:
        await set_status("job", phase="Succeeded")
        await eventually(lambda: shim.metric("terminated_pods"), 1)
        await lab.kubectl("delete", "pod", "job")
        await eventually(lambda: shim.metric("terminated_pods"), 0)
        assert await shim.names() == ["web"]
        assert await shim.metric("confirmations_total", result="failed") == 0


@pytest.mark.skipif(lab.MINOR < 36, reason="it has no constrained impersonation")
async def test_a_plain_install_has_a_token_for_its_own_node_alone(node):
    await lab.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": lab.NODE}})
    await lab.helm("install", "scoped", lab.CHART, "--set=fullnameOverride=scoped")
    own = lab.pod("own", serviceAccountName="scoped")
    own["metadata"]["namespace"] = lab.NAMESPACE
    await lab.apply(own, lab.pod("far", nodeName="another-node"))
    bound = ("--bound-object-kind=Pod", "--bound-object-name=own")
    kubeconfig = await lab.kubeconfig_of("scoped", node.directory / "scoped", *bound)

    async def may(*words):
        command = (lab.DIRECTORY / "bin/kubectl", "--kubeconfig", kubeconfig, "get", *words)
        return bool(await lab.run(*command, "-oname", status=None))

    as_node = f"--as=system:node:{lab.NODE}"
    assert await may("pod", "web", as_node)
    assert not await may("pod", "web")
    assert not await may("pod", "far", as_node)
    assert not await may("pods", as_node)
    assert not await may("pod", "far", "--as=system:node:another-node")
    assert not await may("node", lab.NODE, as_node)

    flags = {**node.real, "kubeconfig": kubeconfig, "as_node": True, "cgroup_root": node.directory}
    async with running(flags, quick(watch_length=(1, 1))) as shim:
        await set_status("job", phase="Succeeded")
        await eventually(lambda: shim.metric("terminated_pods"), 1)
        await lab.kubectl("delete", "pod", "job")
        assert await shim.names() == ["web"]
        report = json.loads((await command("doctor", "-ojson", *arguments(flags)))[1])
        assert "setup" in report["passed"]
        assert await shim.metric("watch_restarts_total", result="failed") == 0

        wide = ("--reuse-values", "--set=rbac.nodeScoped=false")  # As a rollback would.
        await lab.helm("upgrade", "scoped", lab.CHART, *wide)
        renewals = partial(shim.metric, "watch_restarts_total", result="renewed")
        await eventually(renewals, await renewals() + 2)
        await set_status("web", phase="Succeeded")
        await eventually(shim.names, [])
    await lab.helm("uninstall", "scoped")


async def test_the_role_grants_the_documented_verbs_and_no_others():
    async def rights(account):
        user = f"--as=system:serviceaccount:{lab.NAMESPACE}:{account}"
        table = await lab.kubectl("auth", "can-i", "--list", user, "-n", lab.NAMESPACE)
        return {" ".join(line.split()) for line in table.splitlines()}

    assert await rights("podresources-shim") - await rights("anyone") == {
        "pods [] [] [get list watch]",
        "nodes [] [] [get]",
        "serviceaccounts/token [] [podresources-shim-configz] [create]",
        "noderesourcetopologies.topology.node.k8s.io [] [] [get]",
    }
    for_the_kubelet = await rights("podresources-shim-configz") - await rights("anyone")
    assert for_the_kubelet == {"nodes/configz [] [] [get]"}

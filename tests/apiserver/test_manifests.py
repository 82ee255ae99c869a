"""Everything under deploy/ that renders, put before a real API server."""

import asyncio
import re

import pytest
import yaml

from shim.cli.flags import resolve
from shim.sim.node import simulate
from tests import lab
from tests.harness import ROOT, running

EVERYTHING = (
    "--set=podMonitor.enabled=true,alerts.enabled=true,notify.rte=true,notify.nfd=true,"
    "splitMemory=true,socket.group=2000000,terminated=empty,kubeletRoot=/var/lib/k0s/kubelet"
)
VARIANTS = {
    "default": [],
    "everything": [EVERYTHING],
    "least": ["--set=checkpoints.enabled=false,hostCgroups=false"],
    "node-identity": ["--values=deploy/recipes/node-identity-values.yaml"],
}


@pytest.fixture(scope="module", autouse=True)
def _other_projects_kinds():
    """With open schemas: of these three kinds, only the metadata is checked."""

    scc = "SecurityContextConstraints"
    definitions = (
        lab.definition("monitoring.coreos.com", "PodMonitor", "podmonitors", "Namespaced"),
        lab.definition("monitoring.coreos.com", "PrometheusRule", "prometheusrules", "Namespaced"),
        lab.definition("security.openshift.io", scc, scc.lower(), "Cluster"),
    )
    asyncio.run(lab.apply(*definitions))
    asyncio.run(lab.kubectl("wait", "crd", "--all", "--for=condition=Established"))


async def render(*options):
    return await lab.helm("template", "test", lab.CHART, *options)


async def accepted(manifests):
    strictly = ("--dry-run=server", "--validate=strict", "--warnings-as-errors")
    return await lab.kubectl("apply", "-f-", *strictly, stdin=manifests)


def shim_pod(manifests):
    (daemonset,) = [each for each in yaml.safe_load_all(manifests) if each["kind"] == "DaemonSet"]
    return daemonset["spec"]["template"]["spec"]


@pytest.mark.parametrize("variant", VARIANTS)
async def test_the_chart_is_accepted(variant):
    assert "daemonset.apps/test-podresources-shim" in await accepted(
        await render(*VARIANTS[variant])
    )


@pytest.mark.parametrize("path", sorted(ROOT.glob("deploy/kustomize/*")), ids=lambda p: p.name)
async def test_each_overlay_is_accepted(path):
    assert "(server dry run)" in await accepted(await lab.run("kustomize", "build", path))


async def test_a_misspelt_field_would_not_be():
    with pytest.raises(AssertionError, match="unknown field"):
        await accepted((await render()).replace("readOnlyRoot", "readonlyRoot"))


async def test_each_value_reaches_the_setting_that_it_names():
    variables = shim_pod(await render(EVERYTHING))["containers"][0]["env"]
    environ = {each["name"]: each.get("value", "node") for each in variables}
    settings = resolve({}, environ)
    assert (settings.socket_group, settings.terminated) == (2_000_000, "empty")
    for name in environ.keys() - {"NODE_NAME"}:
        assert getattr(settings, name.removeprefix("PODRESOURCES_SHIM_").lower())


async def test_one_value_takes_the_kubelets_root_away():
    async def host_paths(*options):
        volumes = shim_pod(await render(*options))["volumes"]
        return {each["hostPath"]["path"] for each in volumes if "hostPath" in each}

    without = await host_paths("--set=checkpoints.enabled=false")
    assert await host_paths() - without == {"/var/lib/kubelet"}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("terminated=drop", "terminated"),
        ("maxStaleness=soon", "maxStaleness"),
        ("kubeletroot=/x", "kubeletroot"),
        ("splitMemory=true,checkpoints.enabled=false", "set checkpoints.enabled=true"),
        ("socket.directory=/var/lib/kubelet/pod-resources/", "the kubelet's own"),
    ],
)
async def test_wrong_values_are_refused_by_name(values, cause):
    command = ("helm", "template", lab.CHART, f"--set={values}")
    assert cause in await lab.run("sh", "-c", '"$@" 2>&1', "-", *command, status=1)


async def test_the_alerts_use_metrics_that_exist():
    used = set(re.findall(r"podresources_shim_\w+", await render(EVERYTHING)))
    async with simulate() as node, running(node.flags, kubelet_dir=node.root) as shim:
        await shim.names()
        offered = set(re.findall(r"^\w+", (await shim.http("/metrics"))[1], re.MULTILINE))
    assert len(used) == 5
    assert used <= offered

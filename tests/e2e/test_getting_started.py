"""The commands of docs/getting-started.md, each held to what the page says that it prints."""

import asyncio
import json
import re
from pathlib import Path

import pytest
import yaml

from shim import __version__
from tests.e2e import programs
from tests.e2e.steps import (
    CONFIG,
    install,
    load_kube_scheduler,
    load_program,
    restart_kubelet,
    uninstall,
    wait,
)
from tests.support import lab
from tests.support.harness import ROOT

pytestmark = pytest.mark.skipif(lab.MINOR < 25, reason="both schedulers need 1.25")

PAGE = (ROOT / "docs/getting-started.md").read_text()
KUBEADMS_FILE = "/var/lib/kubelet/config.yaml"
FOR_OLD_KUBELETS = f"--set kubelet.configFile={KUBEADMS_FILE}"
# The lab has no registry and no internet, so the fixtures put in place what these would.
STAND_INS = f"""
REGISTRY=lab.test NODE={lab.NODE}
export KUBECONFIG={lab.KUBECONFIG} PATH={lab.DIRECTORY}/bin:$PATH
docker() {{ :; }}
pipx() {{ :; }}
git() {{ mkdir -p "$(dirname "${{@: -1}}")" && ln -s "$LAB_SCHEDULER_PLUGINS" "${{@: -1}}"; }}
"""


def blocks(heading):
    """Each block of commands under that heading, with the lines that the page shows after it."""
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^## |\Z)", PAGE, re.MULTILINE | re.DOTALL)[1]
    found = []
    for kind, text in re.findall(r"```(sh|text)\n(.*?)```", section, re.DOTALL):
        if kind == "sh":
            found.append((text, []))
        else:
            found[-1][1].extend(filter(str.strip, text.splitlines()))
    return found


async def follow(block, directory):
    commands, shown = block
    if lab.MINOR < 33:
        assert FOR_OLD_KUBELETS in PAGE
        commands = commands.replace("deploy/helm", f"deploy/helm {FOR_OLD_KUBELETS}")
    if lab.MINOR < 34:  # The lab turns the gate on where there is one.
        commands = commands.replace(" --set scheduler.adopt.enabled=true", "")
    out = await lab.run("bash", "-ec", f"cd {directory}; {STAND_INS}\n{commands}")
    for line in shown:
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("…")))
        assert re.search(pattern, " ".join(out.split())), f"{line!r} is not in:\n{out}"


@pytest.fixture(scope="module", autouse=True)
def clone(tmp_path_factory):
    """Sets the kubelet up by the page, and yields the directory in which its commands run."""
    directory = tmp_path_factory.mktemp("clone")
    (directory / "deploy").symlink_to(ROOT / "deploy")

    async def set_up():
        await uninstall()
        for ours, public in (
            ("podresources-shim:e2e", f"lab.test/podresources-shim:{__version__}"),
            ("busybox:1", "registry.k8s.io/pause:3.10"),
        ):
            await lab.lab("exec", f"ctr -n k8s.io images tag --force lab.test/{ours} {public}")
        drain, (on_the_node, _), uncordon = blocks("1. Set up the kubelets")
        (removal,) = re.findall(r"sudo (rm .*)", on_the_node)
        recipe = yaml.safe_load((ROOT / "deploy/recipes/kubelet-config.yaml").read_text())
        config = yaml.safe_load(await lab.lab("exec", f"cat {CONFIG}")) | recipe
        await follow(drain, directory)
        edit = f"cp {CONFIG} {CONFIG}.old; echo '{json.dumps(config)}' >{CONFIG}"
        await restart_kubelet(f"{removal}; {edit}; ln -f {CONFIG} {KUBEADMS_FILE}")
        for block in (uncordon, *blocks("2. Build the image")):
            await follow(block, directory)

    async def restore():
        files = f"/var/lib/kubelet/*_manager_state {KUBEADMS_FILE}"
        await restart_kubelet(f"rm {files}; cat {CONFIG}.old >{CONFIG}")
        await install()

    asyncio.run(set_up())
    yield directory
    asyncio.run(restore())


@pytest.fixture(autouse=True)
async def _nothing_left():
    yield
    await lab.helm("uninstall", "podresources-shim", "scheduler-plugins", "--ignore-not-found")
    await lab.kubectl("delete", "-k", "deploy/kustomize/rte", "--ignore-not-found")
    await lab.kubectl("delete", "crd", "--all")
    await lab.kubectl("delete", "pods", "-n", lab.NAMESPACE, "--all")
    await wait(lambda: lab.kubectl("get", "pods", "-n", lab.NAMESPACE, "-oname"), "")


async def test_the_charts_scheduler_leads_to_a_pinned_pod(clone):
    await load_kube_scheduler()
    for block in blocks("3a. Schedule with the chart's scheduler"):
        await follow(block, clone)


@programs.needs("EXPORTER", "SCHEDULER", "SCHEDULER_PLUGINS")
async def test_the_plugin_leads_to_a_pinned_pod(clone):
    chart = Path(programs.path_of("SCHEDULER_PLUGINS"), "manifests/install/charts")
    values = yaml.safe_load((chart / "as-a-second-scheduler/values.yaml").read_text())
    for name, image in (
        ("EXPORTER", "quay.io/k8stopologyawareschedwg/resource-topology-exporter:v0.19.3"),
        ("SCHEDULER", values["scheduler"]["image"]),
    ):
        await load_program(programs.path_of(name), image)
    for block in blocks("3b. Schedule with NodeResourceTopologyMatch"):
        await follow(block, clone)

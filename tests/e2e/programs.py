"""Other projects' real programs, which the LAB_* variables name, as they are shipped."""

import json
import os
from contextlib import asynccontextmanager

import pytest
import yaml

from tests.e2e.steps import wait
from tests.support import lab
from tests.support.harness import ROOT, process

SHIM_DIRECTORY = "/var/lib/kubelet/pod-resources-shim"
SCHEDULED = {
    "nodeName": "",
    "schedulerName": "topo-aware-scheduler",
    "terminationGracePeriodSeconds": 1,
}


def path_of(name):
    return os.environ.get(f"LAB_{name}")


def needs(*names):
    variables = " and ".join(f"LAB_{name}" for name in names)
    return pytest.mark.skipif(not all(map(path_of, names)), reason=f"set {variables}")


def rte(*, direct=False, wakeups=True):
    directory = "/var/lib/kubelet/pod-resources" if direct else SHIM_DIRECTORY
    flags = (
        f"--podresources-socket=unix://{directory}/kubelet.sock --sleep-interval=10s --sysfs=/sys"
        " --pods-fingerprint --podreadiness=false --kubelet-config-file=/etc/lab/kubelet.yaml"
    )
    if wakeups and not direct:
        flags += f" --notify-file={SHIM_DIRECTORY}/notify"
    return _exporting("EXPORTER", flags, is_published)


def nfd():
    """With the recipe's flags. It would not poll within any test, so it has to be woken."""
    recipe = yaml.safe_load((ROOT / "deploy/recipes/nfd-values.yaml").read_text())
    flags = " ".join(recipe["topologyUpdater"]["extraArgs"])
    flags += " -sleep-interval=24h -kubelet-config-uri=file:///etc/lab/kubelet.yaml"
    started = "grep 'http server starting' /var/log/nfd"
    return _exporting("NFD", flags, lambda: lab.lab("exec", started, status=None))


def is_published():
    return lab.kubectl("get", "noderesourcetopologies", "-oname")


@asynccontextmanager
async def _exporting(name, flags, is_ready):
    program = f"/usr/local/bin/{name.lower()}"
    if not await lab.lab("exec", f"ls {program} 2>/dev/null", status=None):
        await lab.lab("put", path_of(name), program)
        await lab.lab("exec", f"chmod +x {program}; ln -sfn /sys /host-sys; ln -sfn /var /host-var")
    await lab.define_topologies()
    await lab.kubectl("delete", "noderesourcetopologies", "--all")
    command = f"NODE_NAME={lab.NODE} KUBERNETES_NAMESPACE=default {program} {flags}"
    log = f"/var/log/{name.lower()}"
    pid = await lab.lab("exec", f"{command} --kubeconfig=/etc/lab/kubeconfig >{log} 2>&1 & echo $!")
    try:
        await wait(is_ready, timeout=180)
        yield
    finally:
        await lab.lab("exec", f"kill {pid.strip()} || tail {log}")
        await lab.kubectl("delete", "noderesourcetopologies", "--all")


async def published():
    """The NodeResourceTopology's free amounts as they are spelt, and its attributes."""
    found = await lab.get("noderesourcetopology", lab.NODE)
    free = {
        int(zone["name"].removeprefix("node-")): {
            r["name"]: r["available"] for r in zone["resources"]
        }
        for zone in found["zones"]
    }
    return free, {each["name"]: each["value"] for each in found["attributes"]}


@asynccontextmanager
async def scheduler(directory, mode="dedicated", **more):
    """With the recipe's configuration. Yields what reads its log."""
    config = yaml.safe_load((ROOT / "deploy/recipes/scheduler-config.yaml").read_text()) | more
    config["clientConnection"] = {"kubeconfig": str(lab.KUBECONFIG)}
    config["leaderElection"] = {"leaderElect": False}
    if mode == "shared":
        config["profiles"][0]["pluginConfig"][0]["args"]["cache"] = {"informerMode": "Shared"}
    (directory / "config").write_text(json.dumps(config))
    with (directory / "log").open("w") as log:
        flags = (f"--config={directory}/config", "--secure-port=0", "-v=4")
        async with process(path_of("SCHEDULER"), *flags, stdout=log, stderr=log):
            yield (directory / "log").read_text

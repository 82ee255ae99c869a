"""Every input at its limit, and questions on top, under the chart's own memory limit.

The pod, its cgroup and the port-forward are real. No real node can be brought to those limits, so
the kubelet and the API server that the pod reads are simulated.
"""

import asyncio
import io
import json
import os
import sys
from contextlib import asynccontextmanager

import pytest
import yaml

from shim.base.kubelet_files import CHECKPOINTS
from shim.kube.apiserver import Session
from shim.kube.credentials import Credentials
from shim.model.pods import PodKey
from shim.plugin.nodes import portforward
from shim.sim.node import NAME
from shim.snapshots import archive, snapshot_format
from tests.bench.worst import load_with_everything, write_large_checkpoints
from tests.e2e.steps import IMAGE, install, shim_pods, uninstall, wait
from tests.support import lab
from tests.support.simulation import simulate

ROOT, PATIENCE = "/worst", 3000
PATIENT_SERVER = f"""
import sys
from shim.cli import main, process
process.prepare()
from shim.server import serve
slow = ("call", "request", "checkpoint_reader", "sample", "watch_overdue", "snapshot_connection")
timing = serve.Timing(**dict.fromkeys(slow, {PATIENCE}))
serve.Timing = lambda: timing
sys.exit(main.main())
"""


async def put_checkpoints(node):
    for file in CHECKPOINTS:
        await lab.lab("put", node.root / file.path, f"{ROOT}/new")
        await lab.lab("exec", f"mv {ROOT}/new {ROOT}/{file.path}")


@asynccontextmanager
async def reachable_from_the_node(node):
    await node.api.stop()
    node.api.port = lab.SIMULATED_API_PORT
    await node.api.start()
    (lab.DIRECTORY / "simulated.sock").symlink_to(node.kubelet.socket)
    config = node.api.kubeconfig().replace(f"127.0.0.1:{node.api.port}", "192.0.2.1:7006")
    (node.directory / "for-the-pod").write_text(config)
    await lab.lab("put", node.directory / "for-the-pod", f"{ROOT}/pod-resources-shim/kubeconfig")
    relays = await lab.lab(
        "exec",
        f"""cd {ROOT} && mkdir pods plugins device-plugins pod-resources
        socat TCP-LISTEN:7006,bind=192.0.2.1,fork,reuseaddr TCP:198.51.100.100:7006 & echo $!
        socat UNIX-LISTEN:pod-resources/kubelet.sock,fork TCP:198.51.100.100:7007 & echo $!
        """,
    )
    try:
        await put_checkpoints(node)
        yield
    finally:
        await lab.lab("exec", f"kill {' '.join(relays.split())}; rm -r {ROOT}")
        (lab.DIRECTORY / "simulated.sock").unlink()


async def is_serving():
    for pod in await shim_pods():
        for status in pod["status"].get("containerStatuses", []):
            assert status["restartCount"] == 0, status
    return await lab.lab("exec", f"ls {ROOT}/pod-resources-shim/kubelet.sock 2>/dev/null; true")


@asynccontextmanager
async def patient_shim():
    """The chart's pod with no deadline and no probe: under emulation it would miss them all."""
    values = f"--set=kubeletRoot={ROOT},devicePluginsDir={ROOT}/device-plugins,syncTimeout=1h"
    only = "--show-only=templates/daemonset.yaml"
    daemonset = yaml.safe_load(await lab.helm("template", "worst", lab.CHART, IMAGE, values, only))
    spec = daemonset["spec"]["template"]["spec"]
    spec["serviceAccountName"] = "default"
    shim = spec["containers"][0]
    for field in ("startupProbe", "livenessProbe", "readinessProbe"):
        del shim[field]
    shim["command"] = ["python3", "-c", PATIENT_SERVER]
    shim["env"] += [
        {"name": "PODRESOURCES_SHIM_NODE_NAME", "value": NAME},
        {"name": "PODRESOURCES_SHIM_KUBECONFIG", "value": "/run/shim/kubeconfig"},
    ]
    await uninstall()
    await lab.apply(daemonset)
    try:
        await wait(is_serving, timeout=PATIENCE, interval=10)
        yield
    finally:
        await lab.kubectl("delete", "-f-", "--cascade=foreground", stdin=json.dumps(daemonset))
        await install()


async def memory_of(pod):
    """In MiB: the container's peak and its limit. Then its kills for lack of memory."""
    (status,) = [each for each in pod["status"]["containerStatuses"] if each["name"] == "shim"]
    script = f"""cd $(find /sys/fs/cgroup -name {status["containerID"].rpartition("/")[2]})
        cat memory.peak memory.max; grep -w oom_kill memory.events"""
    peak, limit, _, kills = (await lab.lab("exec", script)).split()
    return int(peak) >> 20, int(limit) >> 20, int(kills) + status["restartCount"]


async def test_the_patient_server_starts():
    """No linter reads that script, and most runs skip the test that needs it."""
    assert "--sync-timeout" in await lab.run(sys.executable, "-c", PATIENT_SERVER, "serve", "-h")


@pytest.mark.skipif(not os.environ.get("LAB_LIMITS"), reason="set LAB_LIMITS=1")
@pytest.mark.timeout(2 * PATIENCE)
async def test_the_worst_inputs_and_questions_together_fit_the_charts_limit():
    async with simulate() as node:
        count = load_with_everything(node)
        async with (
            reachable_from_the_node(node),
            patient_shim(),
            Session(Credentials(str(lab.KUBECONFIG))) as api,
        ):
            (pod,) = await shim_pods()
            key = PodKey(lab.NAMESPACE, pod["metadata"]["name"])
            print(f"\n{lab.VERSION}: serving after a peak of {(await memory_of(pod))[0]} MiB")

            async def question():
                request = api, key, 9441, snapshot_format.URL_PATH
                tar = await portforward.get(*request, limit=archive.MAX_BYTES, timeout=PATIENCE)
                return archive.read_tar(io.BufferedReader(io.BytesIO(tar)))

            write_large_checkpoints(node)
            await put_checkpoints(node)
            node.api.drop_watches()
            answers = await asyncio.gather(*(question() for _ in range(4)))
            peak, limit, kills = await memory_of(*await shim_pods())
    print(f"{lab.VERSION}: with a relist and 4 questions, {peak} of {limit} MiB")
    found = snapshot_format.parse(answers[-1])
    assert (len(found.reply.entries), len(found.pods), len(found.checkpoints)) == (count, count, 3)
    assert (peak < limit, kills) == (True, 0)

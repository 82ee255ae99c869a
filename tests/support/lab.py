"""The real cluster of tests/e2e/lab, from Python."""

import asyncio
import json
import os
import ssl
import subprocess
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import pytest
import yaml

from tests.support.harness import ROOT, eventually, process

SCRIPT = ROOT / "tests/e2e/lab"
DIRECTORY = Path(os.environ.get("LAB", "/tmp/numa-lab"))
KUBECONFIG = DIRECTORY / "kubeconfig"
VERSION = os.environ.get("LAB_VERSION", "1.31.4")
MINOR = int(VERSION.split(".")[1])
ZONES = int(os.environ.get("LAB_ZONES", "2"))
SIMULATED_API_PORT = int(os.environ.get("LAB_PORT", "16440")) + 10
NODE = "numa-node"
NAMESPACE = "podresources-shim"
RELEASED = "ded6804"  # The last release.
CHART = ROOT / "deploy/helm"


@contextmanager
def started(kind):
    """`kind` is "up" or "api". With LAB_REUSE set, a lab that is up is used, and left up."""
    if DIRECTORY.exists():
        if not os.environ.get("LAB_REUSE"):
            raise SystemExit(f"{DIRECTORY} exists; run 'tests/e2e/lab down', or set LAB_REUSE=1")
        yield
        return
    try:
        subprocess.run([SCRIPT, kind, VERSION], check=True)
        yield
    finally:
        subprocess.run([SCRIPT, "down"], check=True)


async def run(*words, stdin="", text=True, status=0):
    async with process(*words, stdin=asyncio.subprocess.PIPE, cwd=ROOT) as child:
        out, err = await child.communicate(stdin.encode())
    assert status in (None, child.returncode), f"{words}: {(out + err).decode(errors='replace')}"
    return out.decode() if text else out


async def lab(*words, **options):
    return await run(SCRIPT, *words, **options)


async def kubectl(*words, **options):
    return await lab("kubectl", *words, **options)


async def get(*words):
    return json.loads(await kubectl("get", *words, "-ojson"))


async def apply(*objects):
    await kubectl("apply", "-f-", stdin="\n".join(map(json.dumps, objects)))


async def helm(*words, **options):
    return await run("helm", f"--kubeconfig={KUBECONFIG}", f"-n{NAMESPACE}", *words, **options)


async def restart_api_server(meanwhile=None):
    await lab("stop", "apiserver")
    if meanwhile:
        await lab("stop", "etcd")
        meanwhile()
        await lab("start", "etcd")
    await lab("start", "apiserver")
    try:
        await eventually(
            lambda: kubectl("get", "--raw=/readyz", status=None), "ok", timeout=120, interval=0.5
        )
    except AssertionError:
        pytest.exit(
            f"the API server did not return:\n{await run('tail', DIRECTORY / 'log/apiserver')}"
        )


def admin():
    """An HTTP session with the API server, for what kubectl is too slow for."""
    config = yaml.safe_load(KUBECONFIG.read_text())
    context = ssl.create_default_context(cafile=DIRECTORY / "tls.crt")
    return aiohttp.ClientSession(
        config["clusters"][0]["cluster"]["server"],
        headers={"Authorization": f"Bearer {config['users'][0]['user']['token']}"},
        connector=aiohttp.TCPConnector(ssl=context),
        timeout=aiohttp.ClientTimeout(),
        raise_for_status=True,
    )


def definition(group, kind, plural, scope, version="v1"):
    """Another project's kind, with an open schema."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True}
    approval = {"api-approved.kubernetes.io": "unapproved, for tests only"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "annotations": approval},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{**served, "schema": {"openAPIV3Schema": schema}}],
        },
    }


async def define_topologies():
    kind, plural = "NodeResourceTopology", "noderesourcetopologies"
    await apply(definition("topology.node.k8s.io", kind, plural, "Cluster", "v1alpha2"))
    await kubectl("wait", "crd", "--all", "--for=condition=Established")


def container(script=None, *, name="app", **limits):
    command = {"command": ["sh", "-c", script]} if script else {}
    return {"name": name, "image": "lab.test/busybox:1", "resources": {"limits": limits}, **command}


def pod_spec(app, **more):
    """Bound to the node from the start, so that the kubelet alone decides on it."""
    quick = {"hostNetwork": True, "automountServiceAccountToken": False}  # Under emulation.
    return {"containers": [app], "nodeName": NODE, "restartPolicy": "Never", **quick, **more}


def pod(name, app=None, **more):
    spec = pod_spec(app or container(), **more)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def job(name, app, **more):
    spec = {"template": {"spec": pod_spec(app)}, **more}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


async def kubeconfig_of(account, path, *token_options):
    """Write a kubeconfig with the rights of a service account or of NODE, and no more."""
    config = json.loads(await kubectl("config", "view", "--raw", "-ojson"))
    if account == NODE:
        token = (DIRECTORY / "tokens.csv").read_text().splitlines()[1].partition(",")[0]
    else:
        token = await kubectl("create", "token", account, "-n", NAMESPACE, *token_options)
    config["users"][0]["user"] = {"token": token}
    path.write_text(json.dumps(config))
    return path

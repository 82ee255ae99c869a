"""Which token a kubelet gets. tests/e2e has the rights of both accounts, on a real one."""

import ssl
import subprocess
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from shim.sim.node import NAME
from tests.support.harness import download, free_port, running

ACCOUNT = "/api/v1/namespaces/shims/serviceaccounts/configz/token"


@asynccontextmanager
async def kubelets_port(node):
    """Yields the Authorization header of each request. Its certificate is self-signed."""
    key, certificate, heard = node.directory / "key", node.directory / "certificate", []
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=node"
    files = ("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate)
    subprocess.run([*making.split(), *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    async def configz(request):
        heard.append(request.headers.get("Authorization"))
        return web.json_response({"kubeletconfig": {"topologyManagerPolicy": "restricted"}})

    runner, port = web.ServerRunner(web.Server(configz)), free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    node.api.nodes[NAME]["status"]["daemonEndpoints"] = {"kubeletEndpoint": {"Port": port}}
    try:
        yield heard
    finally:
        await runner.cleanup()


async def settings_found(node, **flags):
    """The kubelet's settings in a snapshot, or else why the shim has none."""
    port = free_port()
    async with running(
        node.flags, snapshot_port=port, kubelet_address="127.0.0.1", **flags
    ) as shim:
        shim.snapshot_port = port
        files = await download(shim)
    return (files.get("kubelet-config.json") or files["snapshot.json"]).decode()


async def test_a_kubelet_that_nobody_vouches_for_gets_only_the_token_of_the_configz_account(node):
    async def issue(_, request):
        if (request.method, request.path) == ("POST", ACCOUNT):
            return web.json_response({"status": {"token": "worth-little"}}, status=201)

    node.api.intercept = issue
    async with kubelets_port(node) as heard:
        assert "restricted" in await settings_found(node, configz_account="shims/configz")
    assert heard == ["Bearer worth-little"]


async def test_a_token_past_its_limit_is_refused(node):
    async def issue(_, request):
        if (request.method, request.path) == ("POST", ACCOUNT):
            return web.json_response({"status": {"token": "x" * 2**20}}, status=201)

    node.api.intercept = issue
    async with kubelets_port(node) as heard:
        assert "limit of 1 MiB" in await settings_found(node, configz_account="shims/configz")
    assert heard == []


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        ({}, "pass --configz-account"),
        ({"configz_account": "shims/absent"}, "serviceaccounts/token"),
    ],
)
async def test_and_never_the_shims_own(node, flags, why):
    async with kubelets_port(node) as heard:
        assert why in await settings_found(node, **flags)
    assert heard == []

"""No message has a URL's credentials, and no snapshot has another program's words."""

import asyncio
import json
import shutil
import sys

import pytest

from shim.sim.apiserver import refusal
from tests.support.harness import ROOT, arguments, command, eventually, free_port, running, serving

SECRET = "hunter2"


@pytest.fixture
async def refusing_proxy():
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as server:
        yield server.sockets[0].getsockname()[1]


def configure(node, user=None, **cluster):
    config = json.loads(node.api.kubeconfig(user))
    config["clusters"][0]["cluster"] |= cluster
    (node.directory / "kubeconfig").write_text(json.dumps(config))


async def save(node):
    """All the text of a snapshot, and what the command printed."""
    flags = arguments({**node.flags, "kubeconfig": None})
    environment = {"KUBECONFIG": node.flags["kubeconfig"], "PYTHONPATH": str(ROOT)}
    _, out, err = await command("snapshot", node.directory / "saved", *flags, env=environment)
    return (node.directory / "saved/snapshot.json").read_text() + out + err


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://me:{secret}@127.0.0.1:{refusing}", "the proxy answered 407"),
        ("http://me:{secret}@127.0.0.1:{closed}", "Connection refused"),
        ("http://me:{secret}@127.0.0.1:port", "proxy"),
        ("me:{secret}@127.0.0.1:{closed}", "proxy"),
    ],
)
async def test_a_proxys_password_shows_nowhere(node, refusing_proxy, logged, url, cause):
    url = url.format(secret=SECRET, refusing=refusing_proxy, closed=free_port())
    configure(node, server=f"https://127.0.0.1:{node.api.port}", **{"proxy-url": url})
    text = await save(node)
    assert (cause in text, SECRET in text) == (True, False)
    async with running(node.flags, sync_timeout="0s"):
        await eventually(lambda: logged(cause))
    assert not logged(SECRET)


async def test_an_exec_plugins_words_reach_the_terminal_and_neither_log_nor_snapshot(node):
    script = f"import sys; sys.exit('token abc123 refused by https://me:{SECRET}@sso')"
    plugin = {"command": sys.executable, "args": ["-c", script]}
    configure(node, {"exec": {"apiVersion": "client.authentication.k8s.io/v1", **plugin}})
    assert "token abc123 refused" in await save(node)
    saved = (node.directory / "saved/snapshot.json").read_text()
    assert ("exec plugin failed" in saved, "abc123" in saved) == (True, False)
    async with serving({**node.flags, "sync_timeout": "1s"}) as shim:
        shim.terminate()
        log = b"".join(await shim.communicate()).decode()
    assert ("exec plugin failed" in log, "abc123" in log) == (True, False)


async def test_the_api_servers_words_do_not_reach_a_snapshot(node):
    node.api.intercept = lambda *_: asyncio.sleep(0, refusal(500, "InternalError", SECRET))
    text = await save(node)
    assert ("answered 500" in text, SECRET in text) == (True, False)


def test_a_password_in_a_stored_snapshot_is_not_passed_on(in_process, tmp_path):
    source = shutil.copytree(ROOT / "tests/snapshots/format-1", tmp_path / "old")
    manifest = json.loads((source / "snapshot.json").read_text())
    cause = f"407, url='http://me:{SECRET}@proxy:3128'"
    manifest["missing"]["served.pb"] = cause
    manifest["problems"] = [{"summary": "", "evidence": cause, "remedy": ""}]
    (source / "snapshot.json").write_text(json.dumps(manifest))
    _, out, err = in_process("snapshot", tmp_path / "new", "--from", source)
    text = (tmp_path / "new/snapshot.json").read_text() + out + err
    assert ("http://proxy:3128" in text, SECRET in text) == (True, False)

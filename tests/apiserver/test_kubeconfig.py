"""The plugin goes to the same server as the real kubectl, with the same credentials."""

import json
import os
import shutil
import sys

import pytest
from aiohttp import web

from tests.support import lab
from tests.support.harness import COMMAND, process

PLUGIN = f"""#!{sys.executable}
import json, os, sys, time, zlib
print("Open https://sso.test and enter ABCD", file=sys.stderr)
time.sleep(float(os.environ.get("LOGIN_SECONDS", 0)))
request = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
token = str(zlib.crc32(json.dumps([request, sys.argv[1:]], sort_keys=True).encode()))
print(json.dumps(request | {{"status": {{"token": token}}}}))
"""
EXEC = {
    "apiVersion": "client.authentication.k8s.io/v1",
    "command": "./login",
    "interactiveMode": "IfAvailable",
}


@pytest.fixture
async def compare(https, tmp_path):
    """Takes the changes to two files, one for `prod` and one for `staging`."""
    seen, ports = [], {}
    for name in ("prod", "staging"):

        async def note(request, name=name):
            seen.append((name, request.headers.get("Authorization")))
            return web.json_response({"items": [], "metadata": {}})

        ports[name] = await https(note)

    def write(name, user=None, **changes):
        directory = tmp_path / name
        directory.mkdir()
        shutil.copy(lab.DIRECTORY / "tls.crt", directory / "ca.crt")
        (directory / "token").write_text(f"{name}-from-a-file\n")
        (directory / "login").write_text(PLUGIN)
        (directory / "login").chmod(0o755)
        extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": name}}
        cluster = {"server": f"https://127.0.0.1:{ports[name]}", "extensions": [extension]}
        config = {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": "me"}}],
            "clusters": [{"name": name, "cluster": cluster | {"certificate-authority": "ca.crt"}}],
            "users": [{"name": "me", "user": user or {"token": name}}],
        }
        (directory / "config").write_text(changes.pop("text", json.dumps(config | changes)))
        return str(directory / "config")

    async def run(*words, **variables):
        seen.clear()
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **variables}
        async with process(*words, env=environment, stdin=-3, cwd=tmp_path) as child:
            _, err = await child.communicate()
        return set(seen), err.decode().count("enter ABCD")

    async def compare(prod, staging, *flags, **variables):
        variables["KUBECONFIG"] = f"{write('prod', **prod)}:absent:{write('staging', **staging)}"
        kubectl = lab.DIRECTORY / "bin/kubectl", "get", "--raw=/api/v1/nodes"
        expected = await run(*kubectl, *flags, **variables)
        assert await run(*COMMAND, "zones", "--all-nodes", *flags, **variables) == expected
        return expected

    return compare


@pytest.mark.parametrize(
    ("prod", "staging", "flags", "expected"),
    [
        ({}, {}, [], ("prod", "Bearer prod")),
        ({}, {"current-context": ""}, [], ("prod", "Bearer prod")),
        ({"current-context": ""}, {}, [], ("staging", "Bearer prod")),
        ({"text": ""}, {}, [], ("staging", "Bearer staging")),
        ({}, {}, ["--context=staging"], ("staging", "Bearer prod")),
        ({"user": {"tokenFile": "token"}}, {}, [], ("prod", "Bearer prod-from-a-file")),
        ({"user": {"token": "own", "exec": EXEC}}, {}, [], ("prod", "Bearer own")),
    ],
)
async def test_the_context_and_the_user_are_kubectls(compare, prod, staging, flags, expected):
    assert await compare(prod, staging, *flags) == ({expected}, 0)


@pytest.mark.parametrize("more", [{}, {"provideClusterInfo": True, "args": ["--x"]}])
async def test_an_exec_plugin_is_told_what_kubectl_tells_it_and_its_prompt_shows(compare, more):
    ((_, token),), prompts = await compare({"user": {"exec": EXEC | more}}, {})
    assert (token.removeprefix("Bearer ").isdecimal(), prompts) == (True, 1)


async def test_a_login_may_take_its_time(compare):
    assert (await compare({"user": {"exec": EXEC}}, {}, LOGIN_SECONDS="6"))[1] == 1

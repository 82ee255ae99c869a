"""Runs a kubeconfig's exec plugin as kubectl does.

What a plugin writes to standard error can be a login prompt, or a secret. So a command passes it to
the terminal, and the server discards it.
"""

import asyncio
import base64
import json
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress
from pathlib import Path

from shim.base.errors import FormatError, UsageError
from shim.kube.documents import Camel, decode
from shim.kube.kubeconfig import Context, Fields

_CLUSTER_INFO = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class PluginError(UsageError):
    """An exec plugin gave no credentials. Unlike a malformed file, this fault may be brief."""

    def __init__(self, why: str) -> None:
        super().__init__(f"the kubeconfig's exec plugin failed: {why}; install or mend its command")


class _Status(Camel):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""


class _ExecCredential(Camel):
    api_version: str
    status: _Status


async def run(context: Context, *, at_terminal: bool) -> Fields:
    """Return the credentials, as the fields of a kubeconfig's user."""
    plugin = context.user["exec"]
    may_ask = plugin.get("interactiveMode") != "Never"
    is_interactive = at_terminal and may_ask and bool(sys.stdin and sys.stdin.isatty())
    spec: Fields = {"interactive": is_interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(context.cluster)
    request = {"kind": "ExecCredential", "apiVersion": plugin["apiVersion"], "spec": spec}
    variables = {each["name"]: str(each["value"]) for each in plugin.get("env") or ()}
    try:
        child = await asyncio.create_subprocess_exec(
            plugin["command"],
            *map(str, plugin.get("args") or ()),
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if is_interactive else DEVNULL,  # A manifest may be coming in there.
            stdout=PIPE,
            stderr=None if at_terminal else DEVNULL,
        )
    except OSError as error:
        raise PluginError(f"{plugin['command']}: {error.strerror}") from None
    try:
        output, _ = await child.communicate()
    finally:
        with suppress(ProcessLookupError):
            child.kill()
    if child.returncode:
        raise PluginError(f"it exited with {child.returncode}")
    return _credentials(output, plugin["apiVersion"])


def _cluster_info(cluster: Fields) -> Fields:
    info = {name: cluster[name] for name in _CLUSTER_INFO if name in cluster}
    if "certificate-authority-data" in cluster:
        info["certificate-authority-data"] = cluster["certificate-authority-data"]
    elif "certificate-authority" in cluster:
        authority = Path(cluster["certificate-authority"]).read_bytes()
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    extensions = {each["name"]: each["extension"] for each in cluster.get("extensions") or ()}
    return info | {"config": extensions.get(_CLUSTER_EXTENSION)}


def _credentials(output: bytes, api_version: str) -> Fields:
    try:
        found = decode(output, _ExecCredential)
    except FormatError:
        raise PluginError("it printed no ExecCredential") from None
    if found.api_version != api_version:
        raise PluginError(f"its answer is not of the version {api_version}")
    status = found.status
    user = {"token": status.token} if status.token else {}
    if status.client_certificate_data and status.client_key_data:
        user["client-certificate-data"] = _in_base64(status.client_certificate_data)
        user["client-key-data"] = _in_base64(status.client_key_data)
    if not user:
        raise PluginError("it gave neither a token nor a certificate with its key")
    return user


def _in_base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()

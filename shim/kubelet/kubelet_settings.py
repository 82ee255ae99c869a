"""The settings that this node's kubelet runs with. They are read anew for each snapshot."""

import asyncio
import os
from collections.abc import Awaitable
from http import HTTPStatus
from pathlib import Path

import aiofiles
import aiohttp

from shim.base import limits
from shim.base.errors import FormatError, MissingInputError, own_words
from shim.base.settings import Settings
from shim.base.text import join_host_port
from shim.kube.apiserver import ApiError, Session, create_token, read
from shim.kubelet import kubelet_config
from shim.model.kubelet_config import CONFIGZ, KUBELETS_FILE, SHIMS_SETTINGS, KubeletConfig
from shim.model.node import Node

_USUAL_PORT = 10250
_FIX = "set the chart's kubelet.configFile or kubelet.settings, or pass --kubelet-config"


async def find(
    settings: Settings, api: Session, node: Node | None, *, timeout: float
) -> KubeletConfig:
    """The settings from the first source that has them. MissingInputError says why none has."""
    failures = []

    async def attempt(source: str, data: Awaitable[bytes]) -> KubeletConfig | None:
        try:
            return kubelet_config.parse(await data, source)
        except (MissingInputError, ApiError, FormatError) as error:
            failures.append(f"{source}: {own_words(error)}")
            return None

    found = None
    if settings.kubelet_address:
        port = (node and node.kubelet_port) or _USUAL_PORT
        url = f"https://{join_host_port(settings.kubelet_address, port)}/configz"
        found = await attempt(CONFIGZ, _ask(api, url, settings.configz_account, timeout))
    if not found and (path := settings.kubelet_config_file):
        found = await attempt(KUBELETS_FILE, _read_file(path, settings.kubelet_socket))
    if not found and (text := settings.kubelet_settings):
        data = b'{"kubeletconfig": %b}' % text.encode()
        found = await attempt(SHIMS_SETTINGS, asyncio.sleep(0, data))
    if not found:
        raise MissingInputError(
            "; ".join([*(failures or ["the shim was not told where to find them"]), _FIX])
        )
    return found


async def _ask(api: Session, url: str, account: tuple[str, str] | None, timeout: float) -> bytes:
    token = await create_token(api, *account, timeout=timeout) if account else ""
    async with api.client("get nodes/configz", 2 * timeout) as client:
        try:
            async with (
                asyncio.timeout(timeout),
                await client.get_from_kubelet(url, token) as response,
            ):
                if response.status == HTTPStatus.OK:
                    return bytes(await read(response, limits.MIB))
        except aiohttp.ClientConnectorCertificateError:
            raise MissingInputError(
                "the cluster's CA has not signed the kubelet's certificate, so the shim keeps its"
                " own token back; pass --configz-account"
            ) from None
        except (aiohttp.ClientError, TimeoutError):
            raise MissingInputError(f"nothing answers at {url}") from None
    refusal = f"the kubelet answered {response.status}"
    if response.status == HTTPStatus.FORBIDDEN:
        refusal += ", as it does before 1.33, or without 'get' on nodes/configz"
    raise MissingInputError(refusal)


async def _read_file(path: Path, kubelet_socket: Path) -> bytes:
    """A kubelet reads its file only at its start, which is when it makes its socket."""
    try:
        found, started = os.stat(path), os.stat(kubelet_socket).st_mtime  # noqa: PTH116
        if not found.st_nlink:  # A mounted file stays when the host renames another over it.
            raise MissingInputError("it has been replaced since the shim's pod was made")
        if found.st_mtime > started:
            raise MissingInputError("it has changed since the kubelet started")
        async with aiofiles.open(path, "rb") as file:
            return await file.read(limits.MIB + 1)
    except OSError as error:
        raise MissingInputError(f"{error.filename}: {error.strerror}") from None

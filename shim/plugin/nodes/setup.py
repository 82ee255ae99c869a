"""Tries the shim's installation from beside it, for the `setup` check of `doctor`."""

import asyncio

import aiohttp

from shim import api
from shim.base.errors import FormatError
from shim.base.modes import Mode
from shim.base.text import join_host_port
from shim.corrections.decision import Decision
from shim.corrections.outcome import Status
from shim.kube import watch
from shim.kube.apiserver import ApiError, ForbiddenError, get_pod
from shim.kube.node_api import ApiServer
from shim.kubelet.client import CallError, call_once
from shim.kubelet.replies import parse_reply
from shim.model.pods import PodKey, Pods
from shim.snapshots.collection import TIMEOUT, Collection
from shim.snapshots.snapshot import SERVED


def note_refusal(found: Collection, verb: str, error: ApiError) -> None:
    remedy = "Check the network and the credentials."
    if isinstance(error, ForbiddenError):
        remedy = "Bind the shim's account to a ClusterRole with get, list and watch on pods."
    found.note(f"The shim cannot {verb} pods.", error, remedy)


async def try_verbs(found: Collection, server: ApiServer, pods: Pods, version: str) -> None:
    # A node's own identity may get only the pods of that node.
    probe = min(pods or [PodKey("default", "podresources-shim-probe")])
    try:
        await get_pod(server, probe, bytes, TIMEOUT)
    except ApiError as error:
        note_refusal(found, "get", error)
    try:
        async with watch.opened(server, server.pods, since=version, seconds=1, timeout=TIMEOUT):
            pass
    except ApiError as error:
        note_refusal(found, "watch", error)


async def try_shim(found: Collection, decision: Decision | None) -> None:
    settings = found.settings
    try:
        await call_once(settings.listen, api.LIST)
        data = await call_once(settings.holders_socket, api.LIST)
        served = parse_reply(data)
    except (CallError, FormatError) as error:
        remedy = "Start the shim, or name its socket with --listen."
        found.note("The shim's socket does not answer.", error, remedy)
        return
    found.files[SERVED] = data
    if settings.terminated == Mode.KEEP:
        return
    leaked = sorted(
        str(outcome.entry.key)
        for outcome in (decision.listed_as(Status.TERMINATED) if decision else ())
        if (entry := served.by_key.get(outcome.entry.key)) and entry.holds_resources
    )
    if leaked or (settings.http and await _says_unfiltered(found, *settings.http)):
        found.note(
            "The shim is not filtering.",
            f"it lists {', '.join(leaked)}" if leaked else "its metrics say so",
            "Its log says why. Look at its way to the API server.",
        )


async def _says_unfiltered(found: Collection, host: str, port: int) -> bool:
    host = "127.0.0.1" if host in ("", "0.0.0.0") else "::1" if host == "::" else host
    url = f"http://{join_host_port(host, port)}/metrics"
    try:
        async with asyncio.timeout(TIMEOUT), aiohttp.request("GET", url) as response:
            return b"\npodresources_shim_filtering 0" in await response.read()
    except (aiohttp.ClientError, TimeoutError, ValueError):
        found.note("The shim's metrics do not answer.", f"no reply from {url}", "Correct --http.")
        return False

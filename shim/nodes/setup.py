"""Tries the shim's installation on a live node, for the `setup` check of `doctor`."""

import asyncio
from collections.abc import Mapping
from http import HTTPStatus

import aiohttp

from shim import api
from shim.base.errors import FormatError, own_words
from shim.base.kubelet_files import CPU, DEVICES
from shim.base.modes import Mode
from shim.base.settings import Settings
from shim.core.corrections.decision import Decision
from shim.core.corrections.outcome import Status
from shim.core.model.pods import PodKey, Pods
from shim.core.model.reply import Reply
from shim.core.model.snapshot import Problem, checkpoint_name
from shim.formats import snapshot
from shim.formats.replies import parse_reply
from shim.sources.apiserver import ApiError, ApiServer, get_pod
from shim.sources.kubelet import CallError, call_once

TIMEOUT = 10.0


class SetupCheck:
    def __init__(self) -> None:
        self.problems: list[Problem] = []

    def note(self, summary: str, evidence: object, remedy: str) -> None:
        self.problems.append(Problem(summary, own_words(evidence), remedy))

    def note_refusal(self, verb: str, error: ApiError) -> None:
        remedy = "Check the network and the credentials."
        if error.status == HTTPStatus.FORBIDDEN:
            remedy = "Bind the shim's account to a ClusterRole with get, list and watch on pods."
        self.note(f"The shim cannot {verb} pods.", error, remedy)

    def note_device_checkpoint(
        self, reply: Reply | None, files: snapshot.Files, missing: Mapping[str, str]
    ) -> None:
        """Where no checkpoint is in sight, they are not in use, and other checks say so."""
        in_use = reply and any(entry.holdings.devices for entry in reply.entries)
        if in_use and checkpoint_name(CPU) in files and checkpoint_name(DEVICES) not in files:
            self.note(
                "The kubelet lists devices, but no device checkpoint can be read.",
                missing[checkpoint_name(DEVICES)],
                "Set --device-plugins-dir, or the chart's devicePluginsDir. Until then, devices "
                "that init containers hold look free.",
            )

    async def try_verbs(self, server: ApiServer, pods: Pods, version: str) -> None:
        # A node's own identity may get only the pods of that node.
        probe = min(pods or [PodKey("default", "podresources-shim-probe")])
        try:
            await get_pod(server, probe, timeout=TIMEOUT)
        except ApiError as error:
            self.note_refusal("get", error)
        try:
            async with server.watch_pods(since=version, seconds=1, timeout=TIMEOUT):
                pass
        except ApiError as error:
            self.note_refusal("watch", error)

    async def try_shim(self, settings: Settings, decision: Decision | None) -> bytes | None:
        """Return the List on the holders' socket, if there is a shim."""
        try:
            await call_once(settings.listen, api.LIST)
            data = await call_once(settings.holders_socket, api.LIST)
            served = parse_reply(data)
        except (CallError, FormatError) as error:
            remedy = "Start the shim, or name its socket with --listen."
            self.note("The shim's socket does not answer.", error, remedy)
            return None
        if settings.terminated == Mode.KEEP:
            return data
        leaked = sorted(
            str(outcome.entry.key)
            for outcome in (decision.listed_as(Status.TERMINATED) if decision else ())
            if (entry := served.by_key.get(outcome.entry.key)) and entry.holds_resources
        )
        if leaked or (settings.http and await self._says_unfiltered(*settings.http)):
            self.note(
                "The shim is not filtering.",
                f"it lists {', '.join(leaked)}" if leaked else "its metrics say so",
                "Its log says why. Look at its way to the API server.",
            )
        return data

    async def _says_unfiltered(self, host: str, port: int) -> bool:
        host = "127.0.0.1" if host in ("", "0.0.0.0") else "::1" if host == "::" else host
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}/metrics"
        try:
            async with asyncio.timeout(TIMEOUT), aiohttp.request("GET", url) as response:
                return b"\npodresources_shim_filtering 0" in await response.read()
        except (aiohttp.ClientError, TimeoutError, ValueError):
            self.note(
                "The shim's metrics do not answer.", f"no reply from {url}", "Correct --http."
            )
            return False

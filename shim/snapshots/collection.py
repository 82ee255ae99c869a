"""The files of a snapshot while they are collected, by a command or by the server.

What cannot be read is noted with the mount or permission that it needs, and the rest goes on.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from pathlib import Path

from shim.base import modes
from shim.base.errors import FormatError, MissingInputError, own_words
from shim.base.kubelet_files import CHECKPOINTS, CPU, DEVICES, CheckpointFile
from shim.base.settings import Settings
from shim.corrections.decision import Decision
from shim.corrections.outcome import Status
from shim.kube import documents, node
from shim.kube.apiserver import AbsentError, ApiError
from shim.kube.node_api import ApiServer
from shim.kubelet import cgroups, checkpoint_format, kubelet_config, kubelet_settings, sysfs
from shim.kubelet.checkpoint_files import Readings
from shim.kubelet.checkpoint_reader import MISSING, OK
from shim.model.reply import Reply
from shim.snapshots.snapshot import (
    CGROUPS,
    CPU_LAYOUT,
    DISTANCES,
    KUBELET_CONFIG,
    MEMORY_SIZES,
    NO_SUCH_KIND,
    NODE,
    NOT_PUBLISHED,
    PUBLISHED,
    TOPOLOGY,
    Problem,
    Snapshot,
    checkpoint_name,
)

TIMEOUT = 10.0
_FROM_SYSFS: dict[str, tuple[Callable[[Path], object], Callable[[bytes], object]]] = {
    TOPOLOGY: (sysfs.read_cpu_lists, sysfs.parse_zones),
    CPU_LAYOUT: (sysfs.read_cpu_layout, sysfs.parse_layout),
    DISTANCES: (sysfs.read_distances, sysfs.parse_distances),
    MEMORY_SIZES: (sysfs.read_memory_sizes, sysfs.parse_memory_sizes),
}


@dataclass
class Collection:
    settings: Settings
    files: dict[str, bytes] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)  # For the `setup` check of `doctor`.

    def note(self, summary: str, evidence: object, remedy: str) -> None:
        self.problems.append(Problem(summary, own_words(evidence), remedy))

    def facts(self, decision: Decision | None) -> Snapshot:
        """What goes into the manifest."""
        modes_in_use = {name: getattr(self.settings, name) for name in modes.CHOICES}
        name, missing, problems = self.settings.node_name or "", self.missing, self.problems
        facts = Snapshot(name=name, settings=modes_in_use, missing=missing, problems=problems)
        if not decision:
            return facts
        again = decision.listed_as(Status.STATIC_POD_RUNS_AGAIN)
        return replace(
            facts,
            unconfirmed=frozenset(map(str, decision.unconfirmed)),
            running_again=frozenset(str(each.key) for each in again),
            just_bound=decision.state.just_bound,
            pods_expired=decision.state.pods_expired,
            kubelet_started=decision.state.kubelet_started,
        )

    def add_checkpoints(self, readings: Readings, reply: Reply | None) -> None:
        absent = [f for f in CHECKPOINTS if f not in readings or readings[f].state == MISSING]
        for file in CHECKPOINTS:
            name = checkpoint_name(file)
            if file in absent:
                self.missing[name] = _why_absent(file, absent)
            elif readings[file].state != OK:
                self.missing[name] = f"{file.path} is unreadable: {readings[file].error}"
            elif file is DEVICES:
                data = readings[file].data
                self.files[name] = checkpoint_format.without_allocation_responses(data)
            else:
                self.files[name] = readings[file].data
        self._note_device_checkpoint(reply)

    def _note_device_checkpoint(self, reply: Reply | None) -> None:
        """Note a missing device checkpoint. If the CPU's is missing too, other checks say so."""
        why = self.missing.get(checkpoint_name(DEVICES))
        if not reply or not why or checkpoint_name(CPU) not in self.files:
            return
        if any(entry.read_holdings().devices for entry in reply.entries):
            self.note(
                "The kubelet lists devices, but no device checkpoint can be read.",
                why,
                "Set --device-plugins-dir, or the chart's devicePluginsDir. Until then, devices "
                "that init containers hold look free.",
            )

    def read_host(self) -> None:
        for name, (read_sysfs, parse) in _FROM_SYSFS.items():
            with self._noting(name, "pass --sysfs"):
                data = documents.encode(read_sysfs(self.settings.sysfs))
                parse(data)
                self.files[name] = data
        with self._noting(CGROUPS, "mount the host's cgroups, and pass --cgroup-root"):
            text = cgroups.read_cgroups(self.settings.cgroup_root)
            cgroups.parse(text)
            self.files[CGROUPS] = text.encode()

    @contextmanager
    def _noting(self, name: str, fix: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            self.missing[name] = f"{error}; {fix}"

    async def read_node(self, server: ApiServer) -> None:
        """Read the Node, and then its kubelet's settings."""
        found = None
        try:
            found = node.parse_node(await server.get_node(timeout=TIMEOUT))
            self.files[NODE] = node.encode_node(found)
        except AbsentError:
            self.missing[NODE] = why = f"the API server has no node named {server.node}"
            self.note("There is no such node.", why, "Correct --node-name.")
        except (ApiError, FormatError) as error:
            self.missing[NODE] = own_words(error)
        try:
            config = await kubelet_settings.find(self.settings, server, found, timeout=TIMEOUT)
            self.files[KUBELET_CONFIG] = kubelet_config.encode(config)
        except MissingInputError as error:
            self.missing[KUBELET_CONFIG] = str(error)

    async def read_published(self, server: ApiServer) -> None:
        try:
            data = await server.get_published_topology(timeout=TIMEOUT)
            self.files[PUBLISHED] = node.encode_published(node.parse_published(data))
        except AbsentError:
            self.missing[PUBLISHED] = NOT_PUBLISHED
        except (ApiError, FormatError) as error:
            no_kind = isinstance(error, ApiError) and error.status == HTTPStatus.NOT_FOUND
            self.missing[PUBLISHED] = NO_SUCH_KIND if no_kind else own_words(error)


def _why_absent(file: CheckpointFile, absent: list[CheckpointFile]) -> str:
    if len(absent) == len(CHECKPOINTS):
        return f"{file.path} was not found; mount the kubelet's root, and pass --kubelet-dir"
    if file is DEVICES:
        return (
            f"{file.path} was not found; pass --device-plugins-dir, which is"
            " /var/lib/kubelet/device-plugins on the host whatever the kubelet's root"
        )
    return f"the kubelet has written no {file.path}"

"""What a node's inputs leave open, beside the kubelet's state that they give."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from shim.model.kubelet_config import USERS_FILE
from shim.plugin.inspection import Inspection
from shim.snapshots.snapshot import NODE, PODS


class Gaps(NamedTuple):
    unread: Sequence[str] = ()  # Of the checkpoints and the pods, by their files' names.
    why_missing: Callable[[str], str] = "the snapshot has no {}".format
    why_no_totals: str = ""
    why_no_settings: str = ""
    pods_outdated: str = ""
    other_settings: Sequence[str] = ()  # Where the user's file differs from what the node runs.
    may_want_whole_cores: bool = False
    caveats: Sequence[str] = ()

    @classmethod
    def of(cls, node: Inspection) -> "Gaps":
        snapshot = node.snapshot
        return cls(
            node.lacking_checkpoints() + [PODS] * (snapshot.pods is None),
            snapshot.why_missing,
            f"{NODE} has no allocatable" if snapshot.node else snapshot.why_missing(NODE),
            node.why_settings_are_unknown,
            snapshot.pods_outdated,
            list(_other_settings(node)),
            node.may_want_whole_cores,
            node.caveats(),
        )


def _other_settings(node: Inspection) -> Iterator[str]:
    """The settings that shape allocatable, which is read and not worked out."""
    start, state = node.kubelet_config.start, node.kubelet_state
    if not start or node.kubelet_config.sources["start"] != USERS_FILE:
        return
    has_cpus, has_memory = bool(state.allocatable.cpus), bool(state.allocatable.memory)
    if start.cpu_policy and (start.cpu_policy == "static") != has_cpus:
        yield "cpuManagerPolicy"
    if start.memory_policy and (start.memory_policy == "Static") != has_memory:
        yield "memoryManagerPolicy"
    if start.cpus and has_cpus and start.cpus != state.topology.keys() - {*state.allocatable.cpus}:
        yield "reservedSystemCPUs"
    tables = node.checkpoints.memory_tables if node.checkpoints else {}
    reserved = {key: each.system_reserved for key, each in tables.items() if each.system_reserved}
    if start.memory and tables and reserved != {(z, name): n for z, name, n in start.memory}:
        yield "reservedMemory"
    if start.max_pods and start.max_pods < (state.totals or {}).get("pods", 0):
        yield "maxPods"

"""One node as it was read. Wherever that was, it comes as the files of a snapshot."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from shim.base import modes
from shim.corrections.decision import Options
from shim.model.kubelet_config import KubeletConfig
from shim.plugin.inspection import Inspection
from shim.snapshots import kubelet_config, snapshot_format
from shim.snapshots.snapshot_format import Files


@dataclass(frozen=True)
class Given:
    """What the user has said of a node. It comes before what the node says."""

    modes: Mapping[str, str] = field(default_factory=dict)
    kubelet_config: KubeletConfig = field(default_factory=KubeletConfig)


class Reading(NamedTuple):
    files: Files
    node: Inspection

    @classmethod
    def of(cls, files: Files, given: Given) -> "Reading":
        found = snapshot_format.parse(files)
        options = Options.named(
            **{**modes.DEFAULTS, **found.settings, **given.modes}, split_memory=True
        )
        config = kubelet_config.completed(given.kubelet_config, found.kubelet_config)
        return cls(files, Inspection(found, options, config))

"""One node as it was read. Wherever that was, it comes as the files of a snapshot."""

from collections.abc import Mapping
from typing import NamedTuple

from shim.base import modes
from shim.core.analysis.inspection import Inspection
from shim.core.corrections.decision import Options
from shim.formats import snapshot
from shim.formats.snapshot import Files


class Reading(NamedTuple):
    files: Files
    node: Inspection

    @classmethod
    def of(cls, files: Files, chosen_modes: Mapping[str, str]) -> "Reading":
        """Modes that the caller has not chosen are as the node's shim has them."""
        found = snapshot.parse(files)
        names = {**modes.DEFAULTS, **found.settings, **chosen_modes}
        return cls(files, Inspection(found, Options.named(**names, split_memory=True)))

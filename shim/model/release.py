"""A kubelet's release, which tells of the few behaviours that nothing else shows."""

import re
from typing import NamedTuple


class Release(NamedTuple):
    minor: int
    patch: int = 0

    @classmethod
    def of(cls, version: str) -> "Release | None":
        """From a Node's kubeletVersion, such as v1.34.3-eks-5308cf7."""
        found = re.match(r"v?1\.([0-9]{1,4})\.([0-9]{1,4})", version)
        return cls(*map(int, found.groups())) if found else None

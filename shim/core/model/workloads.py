from typing import NamedTuple

from shim.core.model.constraints import Constraints
from shim.core.model.pods import Pod


class Workload(NamedTuple):
    """A pod, or one template of a workload."""

    pod: Pod
    constraints: Constraints = Constraints()
    replicas: int | None = 1  # None for one on each node.
    selector: str = ""  # The label selector of its pods, if it is known.

from typing import NamedTuple

from shim.core.model.constraints import Constraints
from shim.core.model.pods import Pod


class Workload(NamedTuple):
    """A pod, or one template of a workload."""

    pod: Pod
    constraints: Constraints = Constraints()
    replicas: int | None = 1  # None for as many as there are nodes.
    selector: str = ""  # The label selector of its pods, if it is known.
    one_per_node: bool = False
    is_count_known: bool = True  # Other projects' kinds say in their own ways how many they want.

    def is_as_wanted(self, pod: Pod) -> bool:
        """Whether it requests what the template does. Webhooks may have added to that."""
        has = {each.name: each.requests.items() for each in pod.spec.containers}
        wanted = self.pod.spec.containers
        return all(each.name in has and each.requests.items() <= has[each.name] for each in wanted)

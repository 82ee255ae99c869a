"""A pod or a template, with how many of it are wanted and how they replace older ones."""

from collections.abc import Mapping
from math import ceil, floor
from types import MappingProxyType
from typing import Any, NamedTuple

from shim.model.constraints import HOSTNAME, Constraints, Expression, Labels, PodTerm
from shim.model.pods import Pod
from shim.model.unjudged import Topic, Unjudged


class Share(NamedTuple):
    """A number of pods, or a percentage of those that are wanted."""

    amount: int
    is_percentage: bool = False

    def of(self, wanted: int) -> float:
        return self.amount * wanted / 100 if self.is_percentage else self.amount


class Strategy(NamedTuple):
    """By default, an old pod goes before its successor comes."""

    max_surge: Share = Share(0)
    max_unavailable: Share = Share(1)

    def unavailable(self, wanted: int) -> int:
        """How many pods may be unavailable, rounded as the Deployment controller does."""
        surge, unavailable = ceil(self.max_surge.of(wanted)), floor(self.max_unavailable.of(wanted))
        return unavailable if surge else max(1, unavailable)


class Quota(NamedTuple):
    name: str
    room: int  # For how many more such pods the quota has room.


class Workload(NamedTuple):
    pod: Pod
    constraints: Constraints = Constraints()
    replicas: int | None = 1  # None for as many as there are nodes.
    kind: str = ""
    labels: Labels = MappingProxyType({})
    selector: tuple[Expression, ...] = ()  # The selector of its pods, if that is known.
    strategy: Strategy = Strategy()
    completions: int | None = None  # Only a Job has `completions` and `succeeded`.
    succeeded: int = 0
    is_count_known: bool = True  # Other projects' kinds say in their own ways how many they want.
    template: Mapping[str, Any] | None = None  # As a Pod. None for a pod that the cluster made.
    is_dry_run: bool = False  # The pod and the template come from the API server's dry run.
    quota: Quota | None = None  # The namespace's tightest quota.

    def scaled_to(self, replicas: int) -> "Workload":
        return self._replace(replicas=replicas, is_count_known=True, completions=None)

    @property
    def is_daemon_set(self) -> bool:
        return self.kind == "DaemonSet"

    @property
    def keeps_apart(self) -> bool:
        """Whether no two of the workload's pods can share a node."""
        terms = self.constraints.anti_affinity
        return bool(self.constraints.host_ports) or any(map(self._repels_itself, terms))

    @property
    def unjudged(self) -> list[Unjudged]:
        found = list(self.constraints.unjudged)
        if not all(map(self._repels_only_itself, self.constraints.anti_affinity)):
            found.append(Unjudged(Topic.POD_ANTI_AFFINITY, "its pod anti-affinity to other pods"))
        return found

    def _repels_itself(self, term: PodTerm) -> bool:
        is_met = bool(term.labels) and all(each.matches(self.labels) for each in term.labels)
        return term.topology_key == HOSTNAME and is_met

    def _repels_only_itself(self, term: PodTerm) -> bool:
        is_as_narrow = bool(self.selector) and set(self.selector) <= set(term.labels)
        return self._repels_itself(term) and is_as_narrow

"""What the device, CPU and memory managers have in common."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from shim.admission.branches import Branches
from shim.admission.hints import Budget, ResourceHints, TopologyHint
from shim.admission.state import KubeletState
from shim.model.holdings import NOTHING, Holdings
from shim.model.kubelet_config import KubeletConfig
from shim.model.pods import Container, PodSpec

UNEXPECTED = "UnexpectedAdmissionError"
HANGS = "AdmissionHangs"  # No kubelet gives this reason: it gives no verdict at all.
# A kubelet takes minutes to walk the billion sets of this many zones, and twice that for one more.
_TOO_MANY_ZONES = 30

Amounts = Mapping[str, int]


class Restored(NamedTuple):
    """What a kubelet that has just started finds for a pod that ran before. See restart.py."""

    containers: Mapping[str, Holdings]
    with_memory: frozenset[str]  # The containers that the memory checkpoint has, of any size.
    running: frozenset[str]

    def of(self, container: Container) -> Holdings:
        return self.containers.get(container.name, NOTHING)


class Attempt(NamedTuple):
    """All that one run of an admission works from."""

    state: KubeletState
    spec: PodSpec
    config: KubeletConfig
    branches: Branches
    budget: Budget
    restored: Restored | None = None


class RejectedError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def unexpected(message: str) -> RejectedError:
    return RejectedError(UNEXPECTED, message)


def check_walk(zones: int, manager: str) -> None:
    """A manager makes its hints by trying every set of the zones."""
    if (number := zones.bit_count()) >= _TOO_MANY_ZONES:
        message = f"the kubelet's {manager} manager would try all 2^{number} sets of zones"
        raise RejectedError(HANGS, f"{message}, and admit no other pod meanwhile")


def peak(spec: PodSpec, requested: Callable[[Container], Amounts]) -> dict[str, int]:
    """The most of each resource that the pod needs at once."""

    def of(name: str) -> int:
        return spec.peak(lambda container: requested(container).get(name, 0))

    return {name: of(name) for container in spec.containers for name in requested(container)}


class HintProvider(Protocol):
    """topologymanager.HintProvider, during the admission of one pod."""

    def requested(self, container: Container) -> Amounts:
        """What of the container's request is this provider's to grant."""

    def requested_by_pod(self) -> Amounts:
        """What of the whole pod's request is this provider's to grant, under the pod scope."""

    def topology_hints(
        self, requested: Amounts, containers: Sequence[Container]
    ) -> Mapping[str, ResourceHints]:
        """The hints of each resource with a preference. The pod scope passes all containers."""

    def allocate(self, container: Container, hint: TopologyHint) -> int:
        """Return the zones in which the container got something, or raise RejectedError."""

    def available(self, resource: str) -> Mapping[int, int]:
        """What each zone has free, with what the pod's init containers leave for reuse."""

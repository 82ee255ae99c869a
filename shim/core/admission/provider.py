"""What the device, CPU and memory managers have in common."""

from collections.abc import Callable, Mapping
from typing import Protocol

from shim.core.admission.hints import ResourceHints, TopologyHint
from shim.core.model.pods import Container

UNEXPECTED = "UnexpectedAdmissionError"

Amounts = Mapping[str, int]
# Takes the number of things that the kubelet might do here, and what that depends on. Returns the
# index of the one to follow in this run.
Branch = Callable[[int, str], int]


class RejectedError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def unexpected(message: str) -> RejectedError:
    return RejectedError(UNEXPECTED, message)


class HintProvider(Protocol):
    """topologymanager.HintProvider, during the admission of one pod."""

    def requested(self, container: Container) -> Amounts:
        """What of the container's request is this provider's to grant."""

    def topology_hints(self, requested: Amounts) -> Mapping[str, ResourceHints]:
        """For each resource that has a preference."""

    def allocate(self, container: Container, hint: TopologyHint) -> int:
        """Return the zones that it got something in, or raise RejectedError."""

    def available(self, resource: str) -> Mapping[int, int]:
        """What each zone has free, with what the pod's init containers leave for reuse."""

"""What the three resource managers have in common."""

from collections.abc import Callable, Mapping
from typing import Protocol

from shim.core.admission.hints import Hint, Hints
from shim.core.model.pods import Container

UNEXPECTED = "UnexpectedAdmissionError"

Amounts = Mapping[str, int]
# Picks one of so many ways, where the kubelet's own pick cannot be known; the text says why not.
Choose = Callable[[int, str], int]


class RejectedError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def unexpected(message: str) -> RejectedError:
    return RejectedError(UNEXPECTED, message)


class Manager(Protocol):
    """One manager during the admission of one pod."""

    def wanted(self, container: Container) -> Amounts:
        """What of the container's request is this manager's to grant."""

    def hints(self, wanted: Amounts) -> Mapping[str, Hints]:
        """Of each resource that has a preference."""

    def allocate(self, container: Container, hint: Hint) -> int:
        """Return the zones that it got something in, or raise RejectedError."""

    def available(self, resource: str) -> Mapping[int, int]:
        """What each zone has free, with what the pod's init containers leave for reuse."""

"""Keeps pods from a kubelet that has rejected their like, for a cause that its state does not show.

A rejection pauses the pod's shape on that node. When the pause is over one such pod is tried, and
the shape is paused again until the kubelet has admitted it. So one workload that a device plugin
refuses closes the node to no other. Only when three shapes that ask for the same devices are paused
does that hold for every pod that asks for those.
"""

from dataclasses import dataclass

from shim.scheduler.shapes import Shape

_SHAPES_THAT_CLOSE = 3
_MAX_SHAPES = 8


@dataclass(slots=True)
class _Suspect:
    devices: frozenset[str]
    reason: str
    rejections: int = 0
    is_paused: bool = True


class Rejections:
    def __init__(self) -> None:
        self._suspects: dict[bytes, _Suspect] = {}  # By the shape's key.
        self._kubelet_started = 0

    def note_kubelet(self, started: int) -> None:
        """A kubelet that has restarted has forgotten what it kept in its memory alone."""
        if started != self._kubelet_started:
            self._kubelet_started = started
            self._suspects.clear()

    def reason_to_refuse(self, shape: Shape) -> str:
        """The kubelet's reason for rejecting such pods, or "" if this one may be tried."""
        if not self._suspects:
            return ""
        own, paused = self._suspects.get(shape.key), [s for s in self._alike(shape) if s.is_paused]
        if own and own.is_paused:
            return own.reason
        return paused[-1].reason if len(paused) >= _SHAPES_THAT_CLOSE else ""

    @property
    def reasons(self) -> set[str]:
        return {each.reason for each in self._suspects.values() if each.is_paused}

    def count(self, shape: Shape) -> int:
        """How many pods that ask for the same devices have been rejected."""
        return sum(each.rejections for each in self._alike(shape))

    def note_rejection(self, shape: Shape, reason: str) -> None:
        self._pause(shape, reason).rejections += 1

    def note_binding(self, shape: Shape) -> bool:
        """Return whether the pod is a trial, which pauses its shape until its verdict."""
        alike = self._alike(shape)
        is_trial = shape.key in self._suspects or len(alike) >= _SHAPES_THAT_CLOSE
        if is_trial:
            self._pause(shape, alike[-1].reason)
        return is_trial

    def note_admission_of_trial(self, shape: Shape) -> None:
        self._suspects = {
            key: each
            for key, each in self._suspects.items()
            if key != shape.key and (each.is_paused or each.devices != shape.devices)
        }

    def end_pause(self, shape: Shape) -> None:
        if suspect := self._suspects.get(shape.key):
            suspect.is_paused = False

    def _pause(self, shape: Shape, reason: str) -> _Suspect:
        suspect = self._suspects.pop(shape.key, None) or _Suspect(shape.devices, reason)
        suspect.reason, suspect.is_paused = reason, True
        self._suspects[shape.key] = suspect
        if len(self._suspects) > _MAX_SHAPES:
            del self._suspects[next(iter(self._suspects))]
        return suspect

    def _alike(self, shape: Shape) -> list[_Suspect]:
        return [each for each in self._suspects.values() if each.devices == shape.devices]

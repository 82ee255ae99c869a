"""What is known of the node's pods. All changes to that knowledge happen here.

A terminated pod is remembered after its deletion, because the kubelet may still list it. The
deletion of a mirror pod says nothing about its static pod, so a mirror is remembered only as live.
"""

from collections.abc import Callable, Container
from dataclasses import replace

from shim.base import limits
from shim.base.errors import FormatError
from shim.model.pods import REJECTIONS, Pod, PodKey, Pods

# Longer than any call, so that a reply still under way finds the pods that it lists.
_MIN_MEMORY_SECONDS = 10.0


def check_count(pods: int) -> None:
    if pods > limits.PODS:
        raise FormatError(
            f"the node is past the limit of {limits.PODS} pods", fix="delete finished ones"
        )


class PodCache:
    def __init__(self) -> None:
        self.rejections = dict.fromkeys(REJECTIONS, 0)  # Each rejected pod counts once.
        self.on_rejection: Callable[[Pod], None] = lambda pod: None
        self._pods: dict[PodKey, Pod] = {}
        self._deleted_at: dict[PodKey, float] = {}
        self._copy: Pods | None = None

    @property
    def pods(self) -> Pods:
        """The pods at this moment. Later changes do not show in it."""
        if self._copy is None:
            self._copy = self._pods.copy()
        return self._copy

    def get(self, key: PodKey) -> Pod | None:
        return self._pods.get(key)

    def put(self, pod: Pod) -> bool:
        """Store the pod, and return whether it is new or has changed."""
        known = self._pods.get(pod.key)
        if known == pod:
            return False
        was_rejected = known and known.rejected and known.uid == pod.uid
        if pod.rejected and not pod.deleted and not was_rejected:
            self.rejections[pod.rejection_kind] += 1
            self.on_rejection(pod)
        self._forget(pod.key)
        if len(self._pods) >= limits.PODS and self._deleted_at:
            self._forget(next(iter(self._deleted_at)))
        check_count(len(self._pods) + 1)
        self._pods[pod.key] = pod
        return True

    def delete(self, pod: Pod, now: float) -> None:
        self._forget(pod.key)
        remembered = not pod.terminated if pod.mirror else pod.terminated
        if remembered:
            self.put(replace(pod, deleted=True))
            self._deleted_at[pod.key] = now

    def replace(self, pods: Pods, now: float) -> list[PodKey]:
        """Take a whole new list, and return the pods that changed or went."""
        gone = [pod for key, pod in self._pods.items() if key not in pods and not pod.deleted]
        for pod in gone:
            self.delete(pod, now)
        return [pod.key for pod in gone] + [key for key, pod in pods.items() if self.put(pod)]

    def sweep(self, listed: Container[PodKey], now: float) -> None:
        """Let go of the deleted pods that the kubelet has let go of."""
        forgotten = []
        for key, deleted_at in self._deleted_at.items():
            if now - deleted_at < _MIN_MEMORY_SECONDS:
                break
            if key not in listed:
                forgotten.append(key)
        for key in forgotten:
            self._forget(key)

    def _forget(self, key: PodKey) -> None:
        self._pods.pop(key, None)
        self._deleted_at.pop(key, None)
        self._copy = None

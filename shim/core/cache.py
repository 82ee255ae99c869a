"""What is known of the node's pods. All changes to that knowledge happen here.

A terminated pod is remembered after its deletion, because the kubelet may still list it. A mirror
pod is not: its deletion says nothing about the static pod behind it.
"""

from collections.abc import Container

from shim.core.pods import Pod, PodKey, Pods

MAX_DELETED = 4096
# Longer than any call, so that a reply still under way finds the pods that it lists.
_MIN_MEMORY_SECONDS = 10.0


class PodCache:
    def __init__(self) -> None:
        self._pods: dict[PodKey, Pod] = {}
        self._terminated: dict[PodKey, Pod] = {}
        self._deleted_at: dict[PodKey, float] = {}

    @property
    def pods(self) -> Pods:
        return self._pods

    @property
    def terminated(self) -> Pods:
        return self._terminated

    def is_deleted(self, key: PodKey) -> bool:
        return key in self._deleted_at or key not in self._pods

    def put(self, pod: Pod) -> bool:
        """Return whether this is news."""
        changed = self._pods.get(pod.key) != pod
        self._forget(pod.key)
        self._pods[pod.key] = pod
        if pod.terminated:
            self._terminated[pod.key] = pod
        return changed

    def delete(self, pod: Pod, now: float) -> None:
        if pod.mirror or not pod.terminated:
            self._forget(pod.key)
            return
        self.put(pod)
        self._deleted_at[pod.key] = now
        if len(self._deleted_at) > MAX_DELETED:
            self._forget(next(iter(self._deleted_at)))

    def replace(self, pods: Pods, now: float) -> list[PodKey]:
        """Take a whole new list, and return the pods that changed or went."""
        gone = [self._pods[key] for key in self._pods.keys() - pods - self._deleted_at.keys()]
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
        self._terminated.pop(key, None)
        self._deleted_at.pop(key, None)

"""What the shim saw of a node when its kubelet rejected a pod."""

import re
from typing import NamedTuple

from shim.model.pods import Pod, PodKey
from shim.model.tally import Tally


class Holder(NamedTuple):
    key: PodKey
    held: Tally
    hidden: Tally  # The part of `held` that the kubelet does not list.


class ZonesSeen(NamedTuple):
    free: Tally
    holders: tuple[Holder, ...]  # The largest holders of each resource in each zone.


class Rejection(NamedTuple):
    """The latest of the pods in one namespace that had the same requests and the same cause."""

    pod: Pod
    time: float  # When the watch reported it, as a Unix time.
    zones: ZonesSeen | None
    zones_age: float  # For how long before `time` the shim had not looked at the zones.
    pods: int  # How many such pods were rejected.
    first_time: float

    def covers(self, pod: Pod) -> bool:
        """Whether this record stands for the pod. Of several pods, it names only the latest."""
        return kind_of(self.pod) == kind_of(pod) and (self.pods > 1 or self.pod.uid == pod.uid)


def kind_of(pod: Pod) -> tuple[str, ...]:
    """The key that groups like rejections. It omits the message's figures, which vary by pod."""
    return (
        pod.key.namespace,
        pod.rejection,
        re.sub(r"\d+", "", pod.rejection_message),
        repr(pod.spec),
    )

"""Remembers the latest correction for the metrics, and logs what is new in it, once."""

import logging

from shim.core import terminated
from shim.core.correction import Correction
from shim.core.pods import PodKey, Pods
from shim.core.reply import Reply
from shim.core.terminated import Mode

log = logging.getLogger(__name__)

_VERBS = {Mode.OMIT: "dropping", Mode.EMPTY: "emptying", Mode.KEEP: "would drop"}


class Journal:
    def __init__(self, *, node: str, mode: Mode) -> None:
        self.latest: Correction | None = None
        self.dropped_total = 0
        self._node = node
        self._verb = _VERBS[mode]
        self._logged: dict[PodKey, str] = {}
        self._warned_of_node = False

    def record(self, correction: Correction, dead: Pods) -> None:
        self.latest = correction
        for key, pod in dead.items():
            if self._logged.get(key) != pod.uid:
                self._logged[key] = pod.uid
                self.dropped_total += 1
                log.info(
                    "%s %s: its phase is %s and no container runs",
                    *(self._verb, key, pod.phase),
                    extra={"pod": str(key), "uid": pod.uid},
                )
        if len(self._logged) > len(dead):
            listed = correction.reply.by_key
            self._logged = {key: uid for key, uid in self._logged.items() if key in listed}

    def check_node_name(self, reply: Reply, pods: Pods) -> None:
        if not self._warned_of_node and terminated.is_another_node(reply, pods):
            self._warned_of_node = True
            log.warning(
                "the API server has none of the kubelet's %d pods on node %s; check --node-name",
                *(len(reply.entries), self._node),
            )

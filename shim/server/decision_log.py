"""Remembers the latest decision for the metrics, and logs what is new in it, once."""

import logging
import math
from time import monotonic

from shim.core.corrections.decision import Decision
from shim.core.corrections.outcome import Status
from shim.core.model.pods import PodKey

log = logging.getLogger(__name__)


class DecisionLog:
    def __init__(self, *, node: str) -> None:
        self.latest: Decision | None = None
        self.latest_at = -math.inf
        self.dropped_total = 0
        self._node = node
        self._logged: dict[PodKey, str] = {}
        self._warned_of_node = False

    def record(self, decision: Decision, *, pods_are_fresh: bool) -> None:
        if decision is not self.latest:
            self._log_dead(decision)
        self.latest, self.latest_at = decision, monotonic()
        if pods_are_fresh and not self._warned_of_node and decision.state.is_another_node:
            self._warned_of_node = True
            log.warning(
                "the API server has none of the kubelet's %d pods on node %s; check --node-name",
                *(len(decision.state.reply.entries), self._node),
            )

    def _log_dead(self, decision: Decision) -> None:
        dead = decision.listed_as(Status.TERMINATED)
        dry_run = decision.options.dry_run
        for outcome in dead:
            if (pod := outcome.pod) and self._logged.get(pod.key) != pod.uid:
                self._logged[pod.key] = pod.uid
                self.dropped_total += 1
                verb = "would drop" if dry_run else "emptying" if outcome.served else "dropping"
                log.info(
                    "%s %s: its phase is %s and no container runs",
                    *(verb, pod.key, pod.phase),
                    extra={"pod": str(pod.key), "uid": pod.uid},
                )
        if len(self._logged) > len(dead):
            listed = decision.state.reply.by_key
            self._logged = {key: uid for key, uid in self._logged.items() if key in listed}

"""Remembers the latest decision for the metrics, and logs what is new in it, once."""

import logging
import math
from time import monotonic

from shim.corrections import fingerprint
from shim.corrections.decision import Decision
from shim.corrections.outcome import Status
from shim.model.pods import PodKey
from shim.model.units import first_few

log = logging.getLogger(__name__)


class DecisionLog:
    def __init__(self, *, node: str, patience: float) -> None:
        self.latest: Decision | None = None
        self.latest_at = -math.inf
        self.dropped_total = 0
        self.has_exporter = False  # Until one has called, no fingerprint matters.
        self.unmatched_seconds = 0.0  # For how long no decision has matched the scheduler's pods.
        self._node = node
        self._patience = patience
        self._compared: Decision | None = None
        self._unmatched: list[PodKey] = []
        self._unmatched_since: float | None = None
        self._warned_of_unmatched = False
        self._logged: dict[PodKey, str] = {}
        self._warned_of_node = False

    def record(self, decision: Decision, *, pods_are_fresh: bool) -> None:
        if decision is not self.latest:
            self._log_dead(decision)
        if self.has_exporter and decision is not self._compared:
            self._compared, self._unmatched = decision, fingerprint.unmatched(decision)
        self._time_unmatched()
        self.latest, self.latest_at = decision, monotonic()
        if pods_are_fresh and not self._warned_of_node and decision.state.is_another_node:
            self._warned_of_node = True
            log.warning(
                "the API server has none of the kubelet's %d pods on node %s; check --node-name",
                *(len(decision.state.reply.entries), self._node),
            )

    def _time_unmatched(self) -> None:
        if not self._unmatched:
            if self._warned_of_unmatched:
                log.info("List has the scheduler's set of pods again")
            self.unmatched_seconds, self._unmatched_since = 0.0, None
            self._warned_of_unmatched = False
            return
        self._unmatched_since = self._unmatched_since or monotonic()
        self.unmatched_seconds = monotonic() - self._unmatched_since
        if self.unmatched_seconds > self._patience and not self._warned_of_unmatched:
            self._warned_of_unmatched = True
            log.warning(
                "for %.0f s List has not had the scheduler's set of pods, now because of %s; a"
                " scheduler with its cache on may refuse this node; 'doctor' says more",
                *(self.unmatched_seconds, first_few(self._unmatched, 10)),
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

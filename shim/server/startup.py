"""Holds back the incomplete replies of a kubelet that has just started."""

import logging
from collections.abc import Sequence

from shim.api import v1_pb2 as v1
from shim.corrections import startup
from shim.kubelet.client import Connection
from shim.model.checkpoints import Checkpoints
from shim.model.reply import Reply
from shim.model.units import first_few
from shim.server.podwatch import PodWatch
from shim.server.upstream import StartingError

log = logging.getLogger(__name__)


class StartupGate:
    def __init__(self, watch: PodWatch, *, period: float) -> None:
        self._watch = watch
        self._period = period
        self._logged: dict[str, Connection] = {}

    def check_list(self, reply: Reply, connection: Connection) -> None:
        if connection.kubelet_age < self._period and self._watch.usable:
            absent = startup.unlisted_pods(reply, self._watch.cache.pods)
            self._wait_for(absent, "running pods", connection)

    def check_allocatable(
        self, reply: v1.AllocatableResourcesResponse, saved: Checkpoints | None, source: Connection
    ) -> None:
        """Hold back an allocatable that lacks devices: an exporter asks once, and keeps it."""
        if source.kubelet_age < self._period and saved:
            self._wait_for(startup.unregistered_resources(reply, saved), "resources", source)

    def check_policies(
        self, reply: v1.AllocatableResourcesResponse, saved: Checkpoints | None
    ) -> None:
        """Hold back an allocatable that lacks CPUs or memory only because a policy is unknown."""
        if not saved:
            return
        undecided = {"cpu", "memory"} - startup.offered_resources(reply) - saved.aligns.keys()
        if undecided & saved.stale:
            raise StartingError(
                "a checkpoint cannot be read, so it is not known whether the kubelet aligns"
                f" {' or '.join(sorted(undecided & saved.stale))}; see the shim's log"
            )

    def _wait_for(self, absent: Sequence[object], what: str, connection: Connection) -> None:
        if not absent:
            return
        if self._logged.get(what) is not connection:
            self._logged[what] = connection
            log.info(
                "the kubelet has just started; waiting up to %.0f s for it to list these %s: %s",
                *(self._period - connection.kubelet_age, what, first_few(absent, 5)),
            )
        raise StartingError(
            f"the kubelet has just started and does not list {len(absent)} of its {what} yet;"
            " try again"
        )

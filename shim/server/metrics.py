"""Prometheus metrics. All but calls and latency are worked out when scraped, off the hot path."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import grpc
from prometheus_client import Metric

from shim import __version__
from shim.corrections import balances
from shim.corrections.decision import Options
from shim.corrections.outcome import Status
from shim.kubelet.checkpoint_cache import CheckpointCache
from shim.model.tally import Slot
from shim.model.units import is_memory
from shim.program import logs
from shim.program.metrics import Exposition
from shim.server.decision_log import DecisionLog
from shim.server.handlers import Handlers
from shim.server.lookups import Lookups
from shim.server.notifier import Notifier
from shim.server.podwatch import PodWatch
from shim.server.sampler import ZoneSampler


@dataclass(eq=False, kw_only=True)
class Metrics(Exposition):
    prefix = "podresources_shim_"

    watch: PodWatch
    lookups: Lookups
    decisions: DecisionLog
    notifier: Notifier
    checkpoints: CheckpointCache | None
    handlers: Handlers
    sampler: ZoneSampler
    options: Options

    def __post_init__(self) -> None:
        super().__init__()
        calls = self.counter("calls", "Calls answered.", "method", "code")
        latency = self.seconds("call", "Time from a call to its answer.", "method", 2.5, 8.0)
        # Finding a series by its labels costs more than counting in it.
        self._calls_of = cache(lambda method, code: calls.labels(method, code.name))
        self._latency_of = cache(latency.labels)

    def observe(self, method: str, code: grpc.StatusCode, seconds: float) -> None:
        self._calls_of(method, code).inc()
        self._latency_of(method).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        info = {(__version__, self.options.terminated): 1}
        yield self.gauge("build_info", "Version and mode.", info, "version", "terminated")
        yield from self._health()
        yield from self._corrections()
        yield from self._zones()

    def _health(self) -> Iterator[Metric]:
        gauge, total, watch = self.gauge, self.total, self.watch
        filtering = watch.usable and not self.options.dry_run
        yield gauge("filtering", "1 while terminated pods are filtered.", filtering)
        yield gauge("cache_age_seconds", "Time since pod phases were fresh.", watch.age)
        yield total("watch_restarts", "Pod watches that ended.", watch.restarts, "result")
        yield total("confirmations", "GETs of single pods.", self.lookups.results, "result")
        yield total("wakeups", "Signals to exporters.", self.notifier.signals)
        yield total("log_lines_dropped", "Log lines nobody read in time.", logs.dropped_lines())
        last_list = self.handlers.last_list
        yield gauge("last_list_timestamp_seconds", "When List was last called, or 0.", last_list)
        states = {
            (name, state): state == current
            for name, current in (self.checkpoints.states if self.checkpoints else {}).items()
            for state in ("ok", "missing", "unreadable")
        }
        yield gauge("checkpoint_state", "1 for the current state.", states, "checkpoint", "state")

    def _corrections(self) -> Iterator[Metric]:
        gauge, total, cache, log = self.gauge, self.total, self.watch.cache, self.decisions
        running = sum(pod.terminal_phase and not pod.terminated for pod in cache.pods.values())
        yield gauge("terminal_pods_running", "Terminal pods whose containers still run.", running)
        ended = sum(pod.terminated and not pod.deleted for pod in cache.pods.values())
        yield gauge("terminated_pods", "Terminated pods that the API server has here.", ended)
        yield total("rejections", "Pods that the kubelet rejected.", cache.rejections, "reason")
        yield total("drops", "Terminated pods found in List.", log.dropped_total)
        unmatched = log.unmatched_seconds
        yield gauge("unmatched_seconds", "Time since List had the scheduler's pods.", unmatched)
        dropped = len(log.latest.listed_as(Status.TERMINATED)) if log.latest else 0
        yield gauge("dropped_pods", "Pods dropped from the latest List.", dropped)
        if latest := log.latest:
            freed = balances.given_back(latest, latest.state.topology)
            added = balances.added(latest, latest.state.topology)
            yield from self._by_zone("freed", "of the pods dropped from the latest List", freed)
            yield from self._by_zone("added", "added to the latest List, which hid them", added)

    def _zones(self) -> Iterator[Metric]:
        rows = self.sampler.balances()
        for field, meaning in (
            ("allocatable", "that the kubelet can hand out"),
            ("free", "really free"),
            ("kubelet_free", "free by the kubelet's word"),
        ):
            amounts = {(row.zone, row.resource): getattr(row, field) for row in rows}
            yield from self._by_zone(field, meaning, amounts)

    def _by_zone(self, name: str, meaning: str, amounts: Mapping[Slot, int]) -> Iterator[Metric]:
        for unit, what in (("cpus", "CPUs"), ("memory_bytes", "Memory"), ("devices", "Devices")):
            values = {
                ("none" if zone is None else str(zone), resource): amount
                for (zone, resource), amount in amounts.items()
                if _unit_of(resource) == unit
            }
            yield self.gauge(f"{name}_{unit}", f"{what} {meaning}.", values, "zone", "resource")


def _unit_of(resource: str) -> str:
    return "cpus" if resource == "cpu" else "memory_bytes" if is_memory(resource) else "devices"

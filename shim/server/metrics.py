"""Prometheus metrics. All but calls and latency are worked out when scraped, off the hot path."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import grpc
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from shim import __version__
from shim.corrections import balances
from shim.corrections.decision import Options
from shim.corrections.outcome import Status
from shim.kubelet.checkpoint_cache import CheckpointCache
from shim.model.tally import Slot
from shim.model.units import is_memory
from shim.program import logs
from shim.server.decision_log import DecisionLog
from shim.server.handlers import Handlers
from shim.server.lookups import Lookups
from shim.server.notifier import Notifier
from shim.server.podwatch import PodWatch
from shim.server.sampler import ZoneSampler

PREFIX = "podresources_shim_"
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 8.0)


class Metrics:
    def __init__(self, state: "State") -> None:
        self.registry = CollectorRegistry()
        self.registry.register(state)
        ProcessCollector(registry=self.registry)
        self._calls = Counter(
            PREFIX + "calls", "Calls answered.", ["method", "code"], registry=self.registry
        )
        self._latency = Histogram(
            PREFIX + "call_duration_seconds",
            "Time from a call's arrival to its answer.",
            ["method"],
            buckets=_BUCKETS,
            registry=self.registry,
        )
        # Finding a series by its labels costs more than counting in it.
        self._calls_of = cache(lambda method, code: self._calls.labels(method, code.name))
        self._latency_of = cache(self._latency.labels)

    def observe(self, method: str, code: grpc.StatusCode, seconds: float) -> None:
        self._calls_of(method, code).inc()
        self._latency_of(method).observe(seconds)


@dataclass(eq=False, kw_only=True)
class State(Collector):
    watch: PodWatch
    lookups: Lookups
    decisions: DecisionLog
    notifier: Notifier
    checkpoints: CheckpointCache | None
    handlers: Handlers
    sampler: ZoneSampler
    options: Options

    def collect(self) -> Iterator[Metric]:
        info = GaugeMetricFamily(
            PREFIX + "build_info", "Version and mode.", labels=["version", "terminated"]
        )
        info.add_metric([__version__, self.options.terminated], 1)
        yield info
        yield from self._health()
        yield from self._corrections()
        yield from self._zones()

    def _health(self) -> Iterator[Metric]:
        filtering = self.watch.usable and not self.options.dry_run
        yield _gauge("filtering", "1 while terminated pods are filtered.", filtering)
        yield _gauge("cache_age_seconds", "Time since pod phases were fresh.", self.watch.age)
        yield _counts("watch_restarts", "Pod watches that ended.", self.watch.restarts)
        yield _counts("confirmations", "GETs of single pods.", self.lookups.results)
        yield CounterMetricFamily(
            PREFIX + "wakeups", "Signals to exporters.", self.notifier.signals
        )
        yield CounterMetricFamily(
            PREFIX + "log_lines_dropped",
            "Log lines that nobody read in time.",
            logs.dropped_lines(),
        )
        yield _gauge(
            "last_list_timestamp_seconds",
            "When a client last called List; 0 if none has.",
            self.handlers.last_list,
        )
        files = GaugeMetricFamily(
            PREFIX + "checkpoint_state",
            "1 for the state that a checkpoint was last found in.",
            labels=["checkpoint", "state"],
        )
        for name, current in (self.checkpoints.states if self.checkpoints else {}).items():
            for state in ("ok", "missing", "unreadable"):
                files.add_metric([name, state], state == current)
        yield files

    def _corrections(self) -> Iterator[Metric]:
        cache, latest = self.watch.cache, self.decisions.latest
        yield _gauge(
            "terminal_pods_running",
            "Pods with a terminal phase whose containers still run.",
            sum(pod.terminal_phase and not pod.terminated for pod in cache.pods.values()),
        )
        yield _gauge(
            "terminated_pods",
            "Terminated pods that the API server has on this node.",
            sum(pod.terminated and not pod.deleted for pod in cache.pods.values()),
        )
        yield _counts("rejections", "Pods that the kubelet rejected.", cache.rejections, "reason")
        yield CounterMetricFamily(
            PREFIX + "drops", "Terminated pods found in List.", self.decisions.dropped_total
        )
        yield _gauge(
            "unmatched_seconds",
            "Time for which List has not had the scheduler's set of pods.",
            self.decisions.unmatched_seconds,
        )
        dropped = len(latest.listed_as(Status.TERMINATED)) if latest else 0
        yield _gauge("dropped_pods", "Pods dropped from the latest List.", dropped)
        if latest:
            freed = balances.given_back(latest, latest.state.topology)
            added = balances.added(latest, latest.state.topology)
            yield from _by_zone("freed", "given back by dropping pods from the latest List", freed)
            yield from _by_zone("added", "added to the latest List, which hid them", added)

    def _zones(self) -> Iterator[Metric]:
        rows = self.sampler.balances()
        for field, meaning in (
            ("allocatable", "that the kubelet can hand out"),
            ("free", "really free"),
            ("kubelet_free", "free by the kubelet's word"),
        ):
            amounts = {(row.zone, row.resource): getattr(row, field) for row in rows}
            yield from _by_zone(field, meaning, amounts)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(PREFIX + name, meaning, value)


def _counts(name: str, meaning: str, counts: Mapping[str, int], by: str = "result") -> Metric:
    family = CounterMetricFamily(PREFIX + name, meaning, labels=[by])
    for result, count in counts.items():
        family.add_metric([result], count)
    return family


def _by_zone(prefix: str, meaning: str, amounts: Mapping[Slot, int]) -> Iterator[Metric]:
    cpus, memory, devices = (
        GaugeMetricFamily(
            f"{PREFIX}{prefix}_{unit}",
            f"{what} {meaning}.",
            labels=["zone", "resource"],
        )
        for unit, what in (("cpus", "CPUs"), ("memory_bytes", "Memory"), ("devices", "Devices"))
    )
    for (zone, resource), amount in amounts.items():
        family = cpus if resource == "cpu" else memory if is_memory(resource) else devices
        family.add_metric(["none" if zone is None else str(zone), resource], amount)
    yield from (cpus, memory, devices)

"""Prometheus metrics. All but calls and latency are worked out when scraped, off the hot path."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import grpc
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from shim import __version__
from shim.core import zones
from shim.core.terminated import Mode
from shim.core.units import is_memory
from shim.server.confirmations import Confirmations
from shim.server.journal import Journal
from shim.server.wakeups import Waker
from shim.sources.podwatch import PodWatch
from shim.sources.statedir import StateDirectory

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
    confirmations: Confirmations
    journal: Journal
    waker: Waker
    checkpoints: StateDirectory | None
    topology: zones.Topology
    mode: Mode

    def collect(self) -> Iterator[Metric]:
        info = GaugeMetricFamily(
            PREFIX + "build_info", "Version and mode.", labels=["version", "terminated"]
        )
        info.add_metric([__version__, self.mode], 1)
        yield info
        yield from self._health()
        yield from self._corrections()

    def _health(self) -> Iterator[Metric]:
        filtering = self.watch.usable and self.mode is not Mode.KEEP
        yield _gauge("filtering", "1 while terminated pods are filtered.", filtering)
        yield _gauge("cache_age_seconds", "Time since pod phases were fresh.", self.watch.age)
        yield _by_result("watch_restarts", "Pod watches that ended.", self.watch.restarts)
        yield _by_result("confirmations", "GETs of terminated pods.", self.confirmations.results)
        yield CounterMetricFamily(PREFIX + "wakeups", "Signals to exporters.", self.waker.signals)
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
        cache, latest = self.watch.cache, self.journal.latest
        yield _gauge(
            "terminal_pods_running",
            "Pods with a terminal phase whose containers still run.",
            sum(pod.terminal_phase and not pod.terminated for pod in cache.pods.values()),
        )
        yield _gauge(
            "terminated_pods",
            "Terminated pods that the API server has on this node.",
            sum(not cache.is_deleted(key) for key in cache.terminated),
        )
        yield CounterMetricFamily(
            PREFIX + "drops", "Terminated pods found in List.", self.journal.dropped_total
        )
        yield _gauge(
            "dropped_pods", "Pods dropped from the latest List.", len(latest.dead) if latest else 0
        )
        if latest:
            freed, added = (
                zones.given_back(latest, self.topology),
                zones.added(latest, self.topology),
            )
            yield from _by_zone("freed", "given back by dropping pods", freed)
            yield from _by_zone("added", "added for init containers and sidecars", added)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(PREFIX + name, meaning, value)


def _by_result(name: str, meaning: str, counts: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(PREFIX + name, meaning, labels=["result"])
    for result, count in counts.items():
        family.add_metric([result], count)
    return family


def _by_zone(prefix: str, meaning: str, tally: zones.Tally) -> Iterator[Metric]:
    cpus, memory, devices = (
        GaugeMetricFamily(
            f"{PREFIX}{prefix}_{unit}",
            f"{what} {meaning} in the latest List.",
            labels=["zone", "resource"],
        )
        for unit, what in (("cpus", "CPUs"), ("memory_bytes", "Memory"), ("devices", "Devices"))
    )
    for (zone, resource), amount in tally.items():
        family = cpus if resource == "cpu" else memory if is_memory(resource) else devices
        family.add_metric(["none" if zone is None else str(zone), resource], amount)
    yield from (cpus, memory, devices)

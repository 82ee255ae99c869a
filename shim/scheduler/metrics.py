"""The extender's Prometheus metrics."""

import collections
from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from shim.model.pods import REJECTIONS
from shim.scheduler.causes import Cause
from shim.scheduler.cluster import Cluster

PREFIX = "podresources_shim_extender_"
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)


class Metrics(Collector):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self.latency = Histogram(
            PREFIX + "request_duration_seconds",
            "Time from a request's arrival to its answer.",
            ["verb"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self.failed_bindings = Counter(
            PREFIX + "failed_bindings",
            "Bindings that the API server did not confirm.",
            registry=registry,
        )
        self._verdicts = Counter(
            PREFIX + "verdicts",
            "Verdicts on one pod for one node.",
            ["verb", "cause"],
            registry=registry,
        )

    def count(self, verb: str, passed: int, refused: Iterable[Cause]) -> None:
        self._verdicts.labels(verb, "passed").inc(passed)
        for kind, number in collections.Counter(cause.kind for cause in refused).items():
            self._verdicts.labels(verb, kind).inc(number)

    def collect(self) -> Iterator[Metric]:
        cluster = self._cluster
        names = filter(cluster.needs_a_state, cluster.objects)
        yield GaugeMetricFamily(
            PREFIX + "nodes_without_state",
            "Nodes that should have a shim, and take no pinned pods for want of its state.",
            sum(bool(cluster.nodes[name].trouble) for name in names),
        )
        yield GaugeMetricFamily(
            PREFIX + "waiting_pods", "Pods that every node has refused.", len(cluster.waiting)
        )
        rejections = CounterMetricFamily(
            PREFIX + "rejections",
            "Pods that the extender bound and the kubelet then rejected.",
            labels=["reason"],
        )
        for reason in REJECTIONS:
            rejections.add_metric([reason], cluster.rejections[reason])
        yield rejections

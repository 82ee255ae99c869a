"""The extender's Prometheus metrics."""

import collections
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from shim.model.pods import REJECTIONS
from shim.scheduler.causes import Cause
from shim.scheduler.queue import Queue
from shim.scheduler.reservations import Kind

PREFIX = "podresources_shim_extender_"
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)


class Metrics(Collector):
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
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
        self.preemptions = Counter(
            PREFIX + "preemption_attempts",
            "Searches for victims, by what they found.",
            ["result"],
            registry=registry,
        )
        self.victims = Counter(
            PREFIX + "preemption_victims",
            "Pods that the extender has chosen to be evicted.",
            ["evicted_by"],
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
        for cause, number in collections.Counter(refused).items():
            self._verdicts.labels(verb, cause.kind).inc(number)

    def collect(self) -> Iterator[Metric]:
        queue, cluster = self._queue, self._queue.cluster
        nodes = [cluster.node(name) for name in cluster.objects if name not in cluster.left_out]
        yield GaugeMetricFamily(
            PREFIX + "nodes_without_state",
            "Nodes that should have a shim, and take no pinned pods for want of its state.",
            sum(bool(node.trouble) for node in nodes) if cluster.knows_pods() else len(nodes),
        )
        yield GaugeMetricFamily(
            PREFIX + "waiting_pods", "Pods that every node has refused.", len(queue.waiting)
        )
        yield GaugeMetricFamily(
            PREFIX + "foreign_pods",
            "Pods that hold a part of a zone and have not come by this scheduler.",
            sum(node.foreign_holders for node in nodes),
        )
        kinds = collections.Counter[str](r.kind for n in nodes for r in n.reservations.values())
        yield _by_label(
            GaugeMetricFamily(
                PREFIX + "reservations", "Room for pods that are not bound yet.", labels=["kind"]
            ),
            {kind: kinds[kind] for kind in Kind},
        )
        reasons = collections.Counter(reason for n in nodes for reason in n.rejections.reasons)
        yield _by_label(
            GaugeMetricFamily(
                PREFIX + "rejecting_nodes",
                "Nodes that get no pods like one that their kubelet has rejected.",
                labels=["reason"],
            ),
            {reason: reasons[reason] for reason in REJECTIONS},
        )
        yield _by_label(
            CounterMetricFamily(
                PREFIX + "rejections",
                "Pods that the extender bound and the kubelet then rejected.",
                labels=["reason"],
            ),
            {reason: cluster.rejections[reason] for reason in REJECTIONS},
        )


def _by_label(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[str, int]) -> Metric:
    for label, value in values.items():
        family.add_metric([label], value)
    return family

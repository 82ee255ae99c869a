"""A program's Prometheus metrics: those that it counts, and those that each scrape works out."""

from collections.abc import Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

# One number, or a number for each value of a label, or for each tuple of values of several.
Values = float | Mapping[Any, float]


class Exposition(Collector):
    prefix: str

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(self.prefix + name, meaning, labels, registry=self.registry)

    def seconds(self, name: str, meaning: str, label: str, *longest: float) -> Histogram:
        buckets = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, *longest)
        name = f"{self.prefix}{name}_duration_seconds"
        return Histogram(name, meaning, [label], buckets=buckets, registry=self.registry)

    def gauge(self, name: str, meaning: str, values: Values, *labels: str) -> Metric:
        return _filled(GaugeMetricFamily(self.prefix + name, meaning, labels=labels), values)

    def total(self, name: str, meaning: str, values: Values, *labels: str) -> Metric:
        return _filled(CounterMetricFamily(self.prefix + name, meaning, labels=labels), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Values) -> Metric:
    for key, value in (values if isinstance(values, Mapping) else {(): values}).items():
        family.add_metric(key if isinstance(key, tuple) else [key], value)
    return family

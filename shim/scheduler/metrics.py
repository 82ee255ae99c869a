"""The extender's Prometheus metrics."""

from collections import Counter
from collections.abc import Iterable, Iterator

from prometheus_client import Metric

from shim.model.pods import REJECTIONS
from shim.program.metrics import Exposition
from shim.scheduler.causes import Cause
from shim.scheduler.queue import Queue
from shim.scheduler.reservations import Kind


class Metrics(Exposition):
    prefix = "podresources_shim_extender_"

    def __init__(self, queue: Queue) -> None:
        super().__init__()
        self._queue, counter = queue, self.counter
        self.latency = self.seconds("request", "Time from a request to its answer.", "verb", 5.0)
        self.failed_bindings = counter("failed_bindings", "Bindings that were not confirmed.")
        self.preemptions = counter("preemption_attempts", "Searches for victims.", "result")
        self.victims = counter("preemption_victims", "Pods chosen to be evicted.", "evicted_by")
        self._verdicts = counter("verdicts", "Verdicts on one pod for one node.", "verb", "cause")

    def count(self, verb: str, passed: int, refused: Iterable[Cause]) -> None:
        self._verdicts.labels(verb, "passed").inc(passed)
        for cause, number in Counter(refused).items():
            self._verdicts.labels(verb, cause.kind).inc(number)

    def collect(self) -> Iterator[Metric]:
        queue, cluster = self._queue, self._queue.cluster
        nodes = [cluster.node(name) for name in cluster.objects if name not in cluster.left_out]
        troubled = sum(bool(node.trouble) or not cluster.knows_pods() for node in nodes)
        yield self.gauge("nodes_without_state", "Nodes that lack their shim's state.", troubled)
        yield self.gauge("waiting_pods", "Pods that every node has refused.", len(queue.waiting))
        foreign = sum(node.foreign_holders for node in nodes)
        yield self.gauge("foreign_pods", "Other schedulers' pods that take from a zone.", foreign)
        kinds = _counted(Kind, (r.kind for node in nodes for r in node.reservations.values()))
        yield self.gauge("reservations", "Room for pods that are not bound yet.", kinds, "kind")
        pausing = _counted(REJECTIONS, (r for node in nodes for r in node.rejections.reasons))
        yield self.gauge("rejecting_nodes", "Nodes paused after a rejection.", pausing, "reason")
        rejected = {reason: cluster.rejections[reason] for reason in REJECTIONS}
        yield self.total("rejections", "Bound pods that the kubelet rejected.", rejected, "reason")


def _counted(labels: Iterable[str], found: Iterable[str]) -> dict[str, int]:
    return dict.fromkeys(labels, 0) | Counter(found)

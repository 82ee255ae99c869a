"""The extender's pure core, with a clock that the test sets, and FirstFit for kubelets."""

from dataclasses import replace
from decimal import Decimal
from itertools import count

from shim.base.timing import Timing
from shim.feed import state_format
from shim.model.constraints import ClusterNode
from shim.model.pods import Pod, PodKey
from shim.scheduler.cluster import Cluster, Sighting
from shim.scheduler.node import NodeStatus, Stage
from shim.scheduler.queue import Queue
from tests.support.first_fit import GPU, FirstFit, spec_of

TIMING = Timing()


def always():
    return True


class Rig:
    def __init__(self):
        self.now, self.kubelets, self.asks, self.seen = 0.0, {}, {}, {}
        self.cluster = Cluster(TIMING, lambda: self.now, "ours")
        self.queue = Queue(self.cluster)
        self._versions = count(1)

    def add(self, name="n", kubelet=None, **machine):
        self.kubelets[name] = kubelet = kubelet or FirstFit(**machine)
        totals = {name: Decimal(amount) for name, amount in kubelet.totals().items()}
        self.cluster.put_node(ClusterNode(name, {}, ()), NodeStatus({GPU: totals[GPU]}, totals))
        self.report(name)
        return kubelet

    def report(self, name="n", **more):
        kubelet = self.kubelets[name]
        state = kubelet.state(kubelet.held, next(self._versions), **more)
        self.cluster.node(name).receive(state_format.parse(state))

    def submit(self, uid, *asks, priority=0, **more):
        """Pods are as old as the order of these calls says."""
        spec, version = spec_of(*asks, priority=priority), next(self._versions)
        pod = Pod(PodKey("x", uid), uid, "Pending", spec=spec, created_at=version)
        self.asks[uid], self.seen[uid] = asks, Sighting(pod, version=version, **more)
        self.queue.observe(self.seen[uid])
        return self.queue.pods.get(uid)

    def update(self, uid, *, status=None, **changes):
        seen = self.seen[uid]._replace(version=next(self._versions), **changes)
        self.seen[uid] = seen._replace(pod=replace(seen.pod, **status or {}))
        self.queue.observe(self.seen[uid])

    def run(self, uid, *asks, node="n", **more):
        """A pod of another scheduler, which the kubelet admits and the shim reports."""
        self.submit(uid, *asks, **more)
        assert self.kubelets[node].admit(uid, asks)
        self.update(uid, node=node, status={"phase": "Running"})
        self.report(node)

    def end(self, uid):
        node = self.seen[uid].node
        del self.kubelets[node].held[uid]
        self.update(uid, stage=Stage.ENDED)
        self.report(node)

    def filter(self, uid, *names, has_time=always):
        return self.queue.filter(self.seen[uid], list(names or self.kubelets), has_time)

    def why_not(self, uid, name="n"):
        cause = self.filter(uid, name).refused.get(name)
        return cause.text if cause else ""

    def assume(self, uid, name="n"):
        """What the bind verb does before its request."""
        pod = self.queue.pods[uid]
        self.queue.choose(pod, name)
        cause = pod.judge(name).cause
        self.queue.end_cycle(pod)
        if not cause:
            self.cluster.assume(name, uid, pod.shape)
        return cause

    def wait(self, seconds=0):
        """Let that time pass, and return the pods that are woken meanwhile."""
        woken, end = [], self.now + seconds
        while True:
            self.queue.tick()
            self.queue.offer_room(always)
            woken += [pod.uid for pod in self.queue.waiting.take_pods_to_wake(10**6)]
            if self.now >= end:
                return woken
            self.now = min(end, self.now + 1)

    def reservations(self, name="n"):
        return {uid: each.kind for uid, each in self.cluster.node(name).reservations.items()}

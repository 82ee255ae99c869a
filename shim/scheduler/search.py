"""One preemptor's search for the cheapest node. It changes nothing.

Each node's cost is first estimated from memory. The disruption budgets and the pods of the cheapest
nodes are then read from the API server, until no other node can be cheaper.
"""

import asyncio
from collections.abc import Mapping, Set
from contextlib import suppress
from functools import partial

from shim.kube.apiserver import Session, get_pod
from shim.kube.paging import everything
from shim.kube.watch import Collection
from shim.model.pods import PodKey, PodSpec
from shim.program.clock import time_for
from shim.scheduler import objects, preemption
from shim.scheduler.node import Stage
from shim.scheduler.pending import PendingPod
from shim.scheduler.preemption import Candidate, Cost, DisruptionBudget, NodeReading, PodDetails
from shim.scheduler.queue import Queue
from shim.scheduler.replay import UnforeseenError
from shim.scheduler.reservations import Kind

_NODES_AT_ONCE = 8
_LEAST_SAMPLE = 100
_CACHED = ("resourceVersion", "0")  # Otherwise older API servers scan all pods in etcd.
_BUDGETS = Collection("poddisruptionbudgets", "/apis/policy/v1/poddisruptionbudgets")


class ChangingError(Exception):
    """A node that decides the search is changing, so the search has to be run again."""


class Search:
    def __init__(self, api: Session, queue: Queue, daemon_set: PodKey, pod: PendingPod) -> None:
        self.pod = pod
        self.offers: Mapping[str, Set[str]] = {}  # By node, kube-scheduler's own victims.
        self.spared: set[str] = set()  # The UIDs of pods that may not be deleted.
        self.promising: set[str] = set()  # The nodes with an estimate.
        self._api = api
        self._queue = queue
        self._timing = queue.cluster.timing
        self._parse = partial(objects.parse_details, daemon_set=daemon_set)
        self._may_wait = time_for(self._timing.settling)
        self._awaited: set[str] | None = None  # The nodes that were changing at each look so far.

    async def run(self) -> Candidate | None:
        """The best candidate. One without victims stands for room that leaving pods will free."""
        if found := await self._go_on_where_it_began():
            return found
        estimates, changing = await self._estimate()
        self.promising = set(estimates)
        for name, cost in estimates.items():
            if cost == Cost() and not self.offers.get(name):
                return Candidate(name, [])
        self._awaited = changing if self._awaited is None else self._awaited & changing
        if self._awaited and self._may_wait():
            raise ChangingError
        found = await self._cheapest(estimates)
        if not found and changing:
            raise ChangingError
        return found

    def still_holds(self, found: Candidate) -> bool:
        """Whether the node has the same pods as at the choice, and the victims still suffice."""
        node, uids = self._queue.cluster.node(found.node), {each.uid for each in found.victims}
        if uids and (found.node not in self.offers or found.pods != preemption.pods_of(node)):
            return False
        with suppress(UnforeseenError):
            return preemption.fits_zones(self.pod, found.node)(uids)
        return False

    async def _go_on_where_it_began(self) -> Candidate | None:
        """Stay on the pod's nominated node: we or an earlier leader may have evicted there."""
        reserved = self.pod.reserved_node(Kind.PREEMPTED)
        name = reserved or self.pod.nominated_node
        if name not in self._queue.cluster.objects:
            return None
        is_in_trouble = reserved and self._queue.cluster.node(name).trouble
        if is_in_trouble or preemption.is_changing(self.pod, name):
            raise ChangingError
        cost = preemption.estimate(self.pod, name)
        if cost is None:
            return None
        if cost == Cost() and not self.offers.get(name) and (reserved or name in self.offers):
            return Candidate(name, [])
        if name in self.offers:
            return await self._cheapest({name: cost})
        if reserved:
            raise ChangingError
        return None

    async def _estimate(self) -> tuple[dict[str, Cost], set[str]]:
        """The costs of a sample of the nodes, and the nodes that are changing.

        The sample is as large as kube-scheduler's, unless that takes long.
        """
        offers, cluster = self.offers, self._queue.cluster
        estimates, changing = dict[str, Cost](), set[str]()
        enough, may_go_on = max(_LEAST_SAMPLE, len(offers) // 10), time_for(self._timing.settling)
        has_time = time_for(self._timing.judging_slice)
        for name in [name for name in offers if name in cluster.objects]:
            # A node with a leaving pod may need no victim at all, so it is never passed over.
            if len(estimates) >= enough and not offers[name] and not cluster.node(name).leaving:
                continue
            if preemption.is_changing(self.pod, name):
                changing.add(name)
            elif (cost := preemption.estimate(self.pod, name)) is not None:
                estimates[name] = cost
            if not has_time():
                await asyncio.sleep(0)
                enough = enough if may_go_on() else _LEAST_SAMPLE
                has_time = time_for(self._timing.judging_slice)
        return estimates, changing

    async def _cheapest(self, estimates: dict[str, Cost]) -> Candidate | None:
        if not estimates:
            return None
        own = await self._read_preemptor()
        if not own:
            return None
        budgets, _ = await everything(self._api, _BUDGETS, objects.parse_budget, self._timing.write)
        best, names = None, sorted(estimates, key=estimates.__getitem__)
        while names and not (best and best.cost <= estimates[names[0]]):
            batch, names = names[:_NODES_AT_ONCE], names[_NODES_AT_ONCE:]
            lists = await asyncio.gather(*map(self._read_pods, batch))
            for name, pods in zip(batch, lists, strict=True):
                found = self._choose(own, name, pods, budgets)
                if found and (not best or found.order < best.order):
                    best = found
                await asyncio.sleep(0)
        return best

    def _choose(
        self, own: PodDetails, name: str, pods: list[PodDetails], budgets: list[DisruptionBudget]
    ) -> Candidate | None:
        found = self._queue.cluster.objects.get(name)
        if not found or own.constraints.obstacle(found):
            return None
        node = self._queue.cluster.node(name)
        if preemption.is_changing(self.pod, name) or not preemption.is_current(node, pods):
            raise ChangingError
        pods = [p._replace(is_protected=True) if p.uid in self.spared else p for p in pods]
        suggested = self.offers.get(name, frozenset())
        reading = NodeReading(pods, budgets, self._nominees_on(name), suggested)
        return preemption.choose(self.pod, own, name, reading)

    def _nominees_on(self, name: str) -> dict[str, PodSpec]:
        return {
            uid: other.shape.spec
            for uid, other in self._queue.pods.items()
            if other.nominated_node == name
            and other is not self.pod
            and other.shape.spec.priority >= self.pod.shape.spec.priority
        }

    async def _read_preemptor(self) -> PodDetails | None:
        """Read the preemptor from the API server, since a caller could overstate its priority."""
        own = await get_pod(self._api, self.pod.key, self._parse, self._timing.write)
        if not own:
            return None
        seen = own.seen
        is_pending = not seen.node and seen.stage is Stage.BOUND
        is_the_same = (own.uid, seen.pod.spec) == (self.pod.uid, self.pod.shape.spec)
        return own if is_pending and is_the_same and seen.may_preempt else None

    async def _read_pods(self, name: str) -> list[PodDetails]:
        collection = Collection.core("pods", ("fieldSelector", f"spec.nodeName={name}"), _CACHED)
        pods, _ = await everything(self._api, collection, self._parse, self._timing.write)
        return pods

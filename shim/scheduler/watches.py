"""Keeps the extender's cluster current with the API server's pods, nodes and one DaemonSet."""

import logging
from abc import abstractmethod
from functools import partial

from msgspec import Raw

from shim.base.timing import Timing
from shim.kube.apiserver import Session, segment
from shim.kube.paging import pages
from shim.kube.reflector import Reflector
from shim.kube.watch import Collection
from shim.model.pods import PodKey
from shim.scheduler import objects
from shim.scheduler.cluster import Cluster, Sighting
from shim.scheduler.shims import Shims

log = logging.getLogger(__name__)


class _PagedWatch(Reflector):
    async def _list(self) -> str:
        listed: set[str] = set()
        put = partial(self._put, is_deleted=False)
        async for page in pages(self._api, self.collection, put, self._timing.request):
            listed.update(page.items)
        self._keep_only(listed)
        return page.version

    def _apply(self, data: Raw, *, is_deleted: bool) -> None:
        self._put(data, is_deleted=is_deleted)

    @abstractmethod
    def _put(self, data: Raw, *, is_deleted: bool) -> str:
        """Take an object in, and return what `_keep_only` will know it by."""

    @abstractmethod
    def _keep_only(self, listed: set[str]) -> None:
        """Drop the objects that a whole list has lacked."""


class PodWatch(_PagedWatch):
    def __init__(
        self, api: Session, cluster: Cluster, shims: Shims, daemon_set: PodKey, timing: Timing
    ) -> None:
        # A pod that succeeds counts as deleted. Failed ones are watched, to count rejections.
        selector = [("fieldSelector", "status.phase!=Succeeded")]
        super().__init__(api, Collection("pods", "/api/v1/pods", selector), timing)
        self._cluster = cluster
        self._shims = shims
        self._daemon_set = daemon_set
        self.unbound: dict[str, Sighting] = {}  # Of the first list, those that are still not bound.

    def _put(self, data: Raw, *, is_deleted: bool) -> str:
        seen, shim = objects.parse_pod(data, self._daemon_set, is_gone=is_deleted)
        self._cluster.observe(seen)
        if seen.node or is_deleted:
            self.unbound.pop(seen.pod.uid, None)
        elif not self.synced.is_set() and seen.pod.spec.may_take_from_zones:
            self.unbound[seen.pod.uid] = seen
        self._shims.put(seen.pod.uid, shim)
        return seen.pod.uid

    def _keep_only(self, listed: set[str]) -> None:
        self._cluster.keep_only(listed)
        self._shims.keep_only(listed)


class NodeWatch(_PagedWatch):
    def __init__(self, api: Session, cluster: Cluster, timing: Timing) -> None:
        super().__init__(api, Collection("nodes", "/api/v1/nodes"), timing)
        self._cluster = cluster

    def _put(self, data: Raw, *, is_deleted: bool) -> str:
        found, capacity = objects.parse_node(data)
        if is_deleted:
            self._cluster.remove_node(found.name)
        else:
            self._cluster.put_node(found)
            self._cluster.nodes[found.name].set_capacity(capacity)
        return found.name

    def _keep_only(self, listed: set[str]) -> None:
        for name in self._cluster.objects.keys() - listed:
            self._cluster.remove_node(name)


class DaemonSetWatch(_PagedWatch):
    def __init__(self, api: Session, cluster: Cluster, key: PodKey, timing: Timing) -> None:
        path = f"/apis/apps/v1/namespaces/{segment(key.namespace)}/daemonsets"
        selector = [("fieldSelector", f"metadata.name={key.name}")]
        super().__init__(api, Collection("daemonsets", path, selector), timing)
        self._cluster = cluster
        self._key = key

    def _put(self, data: Raw, *, is_deleted: bool) -> str:
        self._cluster.set_shims_range(None if is_deleted else objects.parse_daemon_set(data))
        return self._key.name

    def _keep_only(self, listed: set[str]) -> None:
        if not listed:
            log.warning(
                "there is no DaemonSet %s, so no node has a state; see --daemonset", self._key
            )
            self._cluster.set_shims_range(None)

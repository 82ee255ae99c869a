"""Keeps the extender current with the API server's pods, nodes, volumes and one DaemonSet."""

import logging
import sys
from abc import abstractmethod
from functools import partial
from itertools import islice
from typing import Generic, TypeVar

from msgspec import Raw

from shim.kube.apiserver import Session, segment
from shim.kube.paging import everything
from shim.kube.reflector import Reflector
from shim.kube.watch import Collection, as_number
from shim.model.pods import PodKey
from shim.scheduler import objects
from shim.scheduler.cluster import Cluster
from shim.scheduler.queue import Queue
from shim.scheduler.shims import Shims

log = logging.getLogger(__name__)

T = TypeVar("T")


class _PagedWatch(Reflector, Generic[T]):
    async def _list(self) -> str:
        put = partial(self._put, is_deleted=False)
        listed, version = await everything(self._api, self.collection, put, self._timing.request)
        self._keep_only(listed, as_number(version))
        return version

    def _apply(self, data: Raw, *, is_deleted: bool) -> None:
        self._put(data, is_deleted=is_deleted)

    @abstractmethod
    def _put(self, data: Raw, *, is_deleted: bool) -> T:
        """Apply one object, and return the key by which `_keep_only` will know it."""

    def _keep_only(self, listed: list[T], version: int) -> None:
        """Drop the objects that a whole list has lacked."""


class PodWatch(_PagedWatch[tuple[str, str]]):
    def __init__(self, api: Session, queue: Queue, shims: Shims, daemon_set: PodKey) -> None:
        # A pod that succeeds counts as deleted. Failed ones are watched, to count rejections.
        pods = Collection.core("pods", ("fieldSelector", "status.phase!=Succeeded"))
        super().__init__(api, pods, queue.cluster.timing)
        self._queue = queue
        self._shims = shims
        self._daemon_set = daemon_set
        self._pending_before: set[str] = set()
        # By UID, whether kube-scheduler had answered each of its unbound pods at the first list.
        self.inherited: dict[str, bool] = {}

    async def _list(self) -> str:
        self._pending_before = set(self._queue.pods)  # A list cannot have the pods that come later.
        return await super()._list()

    def _put(self, data: Raw, *, is_deleted: bool) -> tuple[str, str]:
        seen, shim = objects.parse_watched_pod(data, self._daemon_set, is_gone=is_deleted)
        uid = sys.intern(seen.pod.uid)
        self._queue.observe(seen)
        self._shims.put(uid, shim)
        is_ours_to_place = not seen.node and seen.scheduler == self._queue.cluster.scheduler
        if is_ours_to_place and not self.synced.is_set():
            self.inherited[uid] = bool(seen.answer)
        return uid, sys.intern(seen.node)

    def _keep_only(self, listed: list[tuple[str, str]], version: int) -> None:
        nodes = dict(listed)
        self._queue.cluster.keep_only(nodes, version)
        self._queue.forget(self._pending_before - nodes.keys())
        self._shims.keep_only(nodes.keys())


class NodeWatch(_PagedWatch[str]):
    def __init__(self, api: Session, cluster: Cluster) -> None:
        super().__init__(api, Collection.core("nodes"), cluster.timing)
        self._cluster = cluster

    def _put(self, data: Raw, *, is_deleted: bool) -> str:
        found, status = objects.parse_node(data)
        if is_deleted:
            self._cluster.remove_node(found.name)
        else:
            self._cluster.put_node(found, status)
        return found.name

    def _keep_only(self, listed: list[str], version: int) -> None:
        for name in self._cluster.objects.keys() - listed:
            self._cluster.remove_node(name)


class ClaimWatch(_PagedWatch[PodKey]):
    """A claim whose volume has yet to be made tells which node kube-scheduler has chosen."""

    def __init__(self, api: Session, queue: Queue) -> None:
        super().__init__(api, Collection.core("persistentvolumeclaims"), queue.cluster.timing)
        self._queue = queue

    def _put(self, data: Raw, *, is_deleted: bool) -> PodKey:
        claim, node = objects.parse_claim(data)
        self._queue.select(claim, "" if is_deleted else node)
        return claim

    def _keep_only(self, listed: list[PodKey], version: int) -> None:
        self._queue.keep_only_claims(set(listed))


class VolumeWatch(_PagedWatch[None]):
    """A local volume that exists already tells the same, as kube-scheduler gives it to a claim."""

    def __init__(self, api: Session, queue: Queue) -> None:
        super().__init__(api, Collection.core("persistentvolumes"), queue.cluster.timing)
        self._queue = queue

    def _put(self, data: Raw, *, is_deleted: bool) -> None:
        if not is_deleted and (found := objects.parse_volume(data)):
            claim, place = found
            nodes = (each for each in self._queue.cluster.objects.values() if place.selects(each))
            if len(near := list(islice(nodes, 2))) == 1:
                self._queue.select(claim, near[0].name)


class DaemonSetWatch(_PagedWatch[None]):
    def __init__(self, api: Session, cluster: Cluster, key: PodKey) -> None:
        path = f"/apis/apps/v1/namespaces/{segment(key.namespace)}/daemonsets"
        selector = [("fieldSelector", f"metadata.name={key.name}")]
        super().__init__(api, Collection("daemonsets", path, selector), cluster.timing)
        self._cluster = cluster
        self._key = key

    def _put(self, data: Raw, *, is_deleted: bool) -> None:
        self._cluster.set_shims_range(None if is_deleted else objects.parse_daemon_set(data))

    def _keep_only(self, listed: list[None], version: int) -> None:
        if not listed:
            log.warning(
                "there is no DaemonSet %s, so no node has a state; see --daemonset", self._key
            )
            self._cluster.set_shims_range(None)

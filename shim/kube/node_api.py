"""What the API server is asked about one node, and as whom."""

import asyncio
import logging
import re
from contextlib import suppress
from functools import partial
from typing import Self

from aiohttp import ClientResponse

from shim.base.errors import FormatError
from shim.base.settings import Settings
from shim.kube import pods, watch
from shim.kube.apiserver import ForbiddenError, Session, accepted, get_pod, segment
from shim.kube.credentials import Client, Credentials, Pairs
from shim.kube.paging import take_pages
from shim.model.cache import check_count
from shim.model.pods import Pod, PodKey, Pods

log = logging.getLogger(__name__)

_PODS_AT_A_STRETCH = 500


class ApiServer(Session):
    def __init__(self, credentials: Credentials, node: str, *, as_node: bool = False) -> None:
        super().__init__(credentials)
        self.node = node
        self.selector = ("fieldSelector", f"spec.nodeName={node}")
        self.pods = watch.Collection.core("pods", self.selector)
        # For pods: whom we ask as, and whom we try if that is refused. "" is ourselves.
        self._identities = ("", f"system:node:{node}") if as_node else None
        self._looks_up_by_list = False

    @classmethod
    def of(cls, settings: Settings, credentials: Credentials) -> Self:
        return cls(credentials, settings.need_node_name(), as_node=settings.as_node)

    async def _get(self, client: Client, what: str, path: str, query: Pairs) -> ClientResponse:
        """An upgrade or a rollback of the chart can change the role under a running shim."""
        if not self._identities or not what.endswith(" pods"):
            return await super()._get(client, what, path, query)
        usual, other = self._identities
        try:
            return await accepted(await client.get(path, query, usual), what)
        except ForbiddenError:
            with suppress(ForbiddenError):
                response = await accepted(await client.get(path, query, other), what)
                self._identities = other, usual
                log.info("asking for pods as %s", other or "the shim's own account")
                return response
            raise

    async def list_pods(
        self, not_older_than: str, *, timeout: float, known: Pods | None = None
    ) -> tuple[dict[PodKey, Pod], str]:
        """The node's pods and their version. A pod that equals one in `known` is that object."""
        listed: dict[PodKey, Pod] = {}

        async def take(data: bytearray) -> pods.ListMetadata:
            metadata, found = pods.parse_list(data)
            if not metadata.resource_version:
                raise FormatError("it has no resourceVersion")
            for number, pod in enumerate(found, 1):
                before = (known or {}).get(pod.key, pod)
                listed[before.key] = before if before == pod else pod
                check_count(len(listed))
                if not number % _PODS_AT_A_STRETCH:
                    await asyncio.sleep(0)  # Clients' calls go on meanwhile.
            return metadata

        version = await take_pages(self, self.pods, take, timeout, not_older_than=not_older_than)
        return listed, version

    async def look_up(self, key: PodKey, *, timeout: float) -> Pod | None:
        """A node may get only pods that are its own, so for it an absent one is forbidden."""
        if self._looks_up_by_list:
            return await self._list_one(key, timeout)
        try:
            return await get_pod(self, key, partial(pods.parse_pod_on, self.node), timeout)
        except ForbiddenError:
            with suppress(ForbiddenError):
                found = await self._list_one(key, timeout)
                self._looks_up_by_list = True
                return found
            raise

    async def _list_one(self, key: PodKey, timeout: float) -> Pod | None:
        name = re.sub(r"[\\,=]", r"\\\g<0>", key.name)
        query = [("fieldSelector", f"{self.selector[1]},metadata.name={name}")]
        path = f"/api/v1/namespaces/{segment(key.namespace)}/pods"
        return next((await self.get("list pods", path, pods.parse_list, timeout, query)).pods, None)

    async def get_node(self, *, timeout: float) -> bytes:
        return await self._get_own("nodes", "/api/v1", timeout)

    async def get_published_topology(self, *, timeout: float) -> bytes:
        group = "/apis/topology.node.k8s.io/v1alpha2"
        return await self._get_own("noderesourcetopologies", group, timeout)

    async def _get_own(self, resource: str, group: str, timeout: float) -> bytes:
        path = f"{group}/{resource}/{segment(self.node)}"
        return await self.get(f"get {resource}", path, bytes, timeout)

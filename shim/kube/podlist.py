"""Lists a node's pods, as cheaply for the API server as their number allows.

The watch cache answers without etcd, but in one piece. A list too large for that is paged, for
which older API servers read etcd.
"""

import asyncio
from http import HTTPStatus

from shim.base import limits
from shim.base.errors import FormatError
from shim.kube import pods
from shim.kube.apiserver import ApiError, read
from shim.kube.credentials import Pairs
from shim.kube.node_api import ApiServer
from shim.model.cache import check_count
from shim.model.pods import Pod, PodKey, Pods

_PAGE_PODS = 500
_PODS_AT_A_STRETCH = 500
# The version is too old, or in the future after an etcd restore. Only the latest is safe then.
_BAD_VERSION = (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT)


async def list_pods(
    api: ApiServer, not_older_than: str, *, timeout: float, known: Pods | None = None
) -> tuple[dict[PodKey, Pod], str]:
    """Return the pods and their version. A pod equal to the one in `known` reuses that object."""
    listing = _Listing(api, timeout, known or {})
    try:
        query = [("resourceVersion", not_older_than), ("resourceVersionMatch", "NotOlderThan")]
        await listing.add_page(query)
    except ApiError as error:
        if error.status not in (*_BAD_VERSION, HTTPStatus.REQUEST_ENTITY_TOO_LARGE):
            raise
        await listing.add_all_pages()
    return listing.pods, listing.version


class _Listing:
    def __init__(self, api: ApiServer, timeout: float, known: Pods) -> None:
        self.pods: dict[PodKey, Pod] = {}
        self.version = ""
        self._api = api
        self._timeout = timeout
        self._known = known

    async def add_all_pages(self) -> None:
        size, token = _PAGE_PODS, ""
        for _ in range(2 * limits.PODS):
            try:
                query = [("limit", str(size))]
                if token:
                    query.append(("continue", token))
                token = await self.add_page(query)
                if not token:
                    return
            except ApiError as error:
                if error.status != HTTPStatus.REQUEST_ENTITY_TOO_LARGE or size == 1:
                    raise
                size = max(1, size // 8)
        raise ApiError("the API server's list of pods has no last page")

    async def add_page(self, query: Pairs) -> str:
        """Return the token for the next page, if there is one."""
        request = self._api.request(
            "list pods", "/api/v1/pods", [self._api.selector, *query], self._timeout
        )
        async with request as response:
            metadata, found = pods.parse_list(await read(response, limits.POD_LIST_PAGE_BYTES))
            if not metadata.resource_version:
                raise FormatError("it has no resourceVersion")
            for number, pod in enumerate(found, 1):
                known = self._known.get(pod.key)
                pod = known if known and known == pod else pod
                self.pods[pod.key] = pod
                check_count(len(self.pods))
                if not number % _PODS_AT_A_STRETCH:
                    await asyncio.sleep(0)  # Calls go on meanwhile.
            self.version = metadata.resource_version
            return metadata.token or ""

"""Lists a collection page by page, so that a large cluster is never in memory as JSON."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TypeVar

from msgspec import Raw

from shim.base import limits
from shim.kube.apiserver import ApiError, Session, read
from shim.kube.documents import Camel, decode
from shim.kube.pods import ListMetadata
from shim.kube.watch import Collection

_PAGE_SIZE = 500
_MAX_PAGES = 2 * limits.PODS
# The version is too old, or in the future after an etcd restore. Only the latest is safe then.
_BAD_VERSION = (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT)

T = TypeVar("T")


class _List(Camel):
    metadata: ListMetadata
    items: list[Raw] | None


async def take_pages(
    api: Session,
    collection: Collection,
    take: Callable[[bytearray], Awaitable[ListMetadata]],
    timeout: float,
    *,
    not_older_than: str | None = None,
) -> str:
    """Hand each page to `take`, and return the list's version. A FormatError becomes an ApiError.

    With `not_older_than`, the watch cache is asked first. It answers without etcd, but in one
    piece. A list that is too large for that is paged, for which older API servers read etcd.
    """
    what, size, token = f"list {collection.resource}", _PAGE_SIZE, None
    for _ in range(_MAX_PAGES):
        query = [("limit", str(size)), *([("continue", token)] if token else [])]
        if not_older_than is not None:
            query = [("resourceVersion", not_older_than), ("resourceVersionMatch", "NotOlderThan")]
        try:
            request = api.request(what, collection.path, [*collection.selector, *query], timeout)
            async with request as reply:
                metadata = await take(await read(reply, limits.LIST_PAGE_BYTES))
        except ApiError as error:
            is_too_large = error.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE
            if not_older_than is not None and (is_too_large or error.status in _BAD_VERSION):
                not_older_than = None
            elif is_too_large and size > 1:
                size = max(1, size // 8)
            else:
                raise
            continue
        if not (token := metadata.token):
            return metadata.resource_version or ""
    raise ApiError(f"the API server's list of {collection.resource} has no last page")


async def everything(
    api: Session, collection: Collection, parse: Callable[[Raw], T], timeout: float
) -> tuple[list[T], str]:
    """The parsed items, and the list's version."""
    items: list[T] = []

    async def take(data: bytearray) -> ListMetadata:
        page = decode(data, _List, max_values=len(data))
        items.extend([parse(item) for item in page.items or ()])
        return page.metadata

    return items, await take_pages(api, collection, take, timeout)

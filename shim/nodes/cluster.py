"""Reads nodes of the cluster through their shims, from wherever the caller's kubeconfig works."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from http import HTTPStatus

from shim.base.errors import FormatError, MissingInputError, UsageError, own_words
from shim.core.analysis.inspection import Inspection
from shim.core.model.pods import Binding, PodKey
from shim.formats import kubelet_config
from shim.formats.snapshot import DamagedError
from shim.nodes.fleet import Fleet, T
from shim.nodes.reading import Given, Reading
from shim.sources import shim_pods
from shim.sources.apiserver import ApiError, Session, get_binding, get_configz
from shim.sources.credentials import Credentials
from shim.sources.shim_pods import NodeError, Target

MAX_PARALLEL = 16
_CONFIGZ_SECONDS = 10.0


@dataclass
class Cluster:
    credentials: Credentials
    given: Given
    timeout: float  # For each node.
    with_configz: bool = False
    _may_proxy: bool = True

    async def read(self, name: str) -> Reading:
        try:
            async with Session(self.credentials) as api:
                target = await shim_pods.find_node(api, name)
                if not target.pod:
                    raise NodeError(
                        "no pod of the shim is on a node of that name; see 'kubectl get nodes'"
                    )
                return await self._read(api, target)
        except (ApiError, NodeError, DamagedError) as error:
            raise UsageError(f"cannot read node {name}: {error}") from None

    async def examine_all(
        self,
        selector: str | None,
        examine: Callable[[Inspection], T],
        on_progress: Callable[[int, int], None],
    ) -> Fleet[T]:
        """`on_progress` hears how many nodes are done, and of how many."""
        done: dict[str, T] = {}
        failed: dict[str, str] = {}
        async with Session(self.credentials) as api:
            targets = await _find_targets(api, selector)
            waiting = iter(targets)

            async def work() -> None:
                for target in waiting:
                    try:
                        done[target.node] = examine((await self._read(api, target)).node)
                    except (NodeError, DamagedError, MissingInputError, UsageError) as error:
                        failed[target.node] = str(error)
                    on_progress(len(done) + len(failed), len(targets))

            await asyncio.gather(*(work() for _ in range(MAX_PARALLEL)))
        return Fleet(dict(sorted(done.items())), dict(sorted(failed.items())))

    async def get_binding(self, key: PodKey) -> Binding | None:
        try:
            async with Session(self.credentials) as api:
                return await get_binding(api, key, timeout=self.timeout)
        except ApiError as error:
            raise UsageError(f"cannot get the pod {key}: {error}") from None

    async def _read(self, api: Session, target: Target) -> Reading:
        files = await shim_pods.fetch_snapshot(api, target, timeout=self.timeout)
        reading = Reading.of(files, self.given)
        name = reading.node.snapshot.name
        if name != target.node:
            raise NodeError(
                f"the shim on {target.node} sent a snapshot of {name or 'no named node'};"
                " correct its --node-name"
            )
        return await self._with_configz(api, reading) if self.with_configz else reading

    async def _with_configz(self, api: Session, reading: Reading) -> Reading:
        node, failure = reading.node, "you lack the permission to get nodes/proxy"
        if node.given.knows_options and "policy" in node.given.sources:
            return reading
        try:
            if self._may_proxy:  # A refusal costs a new login, so it is asked for only once.
                data = await get_configz(
                    api, node.snapshot.name, timeout=min(self.timeout, _CONFIGZ_SECONDS)
                )
                given = node.given.over(kubelet_config.parse(data, "/configz"))
                return reading._replace(node=replace(node, given=given))
        except (ApiError, FormatError) as error:
            if isinstance(error, ApiError) and error.status == HTTPStatus.FORBIDDEN:
                self._may_proxy = False
            else:
                failure = own_words(error)
        return reading._replace(node=replace(node, configz_failure=failure))


async def _find_targets(api: Session, selector: str | None) -> list[Target]:
    try:
        targets = await shim_pods.find_nodes(api, selector)
    except ApiError as error:
        raise UsageError(f"cannot find the nodes and their shims: {error}") from None
    if not targets:
        raise UsageError("no node matches; see 'kubectl get nodes --show-labels'")
    return targets

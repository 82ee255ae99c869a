"""Reads nodes of the cluster through their shims, from wherever the caller's kubeconfig works."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from shim.base.errors import MissingInputError, UsageError
from shim.core.analysis.inspection import Inspection
from shim.core.model.pods import Pod, PodKey
from shim.formats.snapshot import DamagedError
from shim.nodes.fleet import Fleet, T
from shim.nodes.reading import Reading
from shim.sources import shim_pods
from shim.sources.apiserver import ApiError, Session, get_pod
from shim.sources.credentials import Credentials
from shim.sources.shim_pods import NodeError, Target

MAX_PARALLEL = 16


@dataclass(frozen=True)
class Cluster:
    credentials: Credentials
    chosen_modes: Mapping[str, str]
    timeout: float  # For each node.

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

    async def get_pod(self, key: PodKey) -> Pod | None:
        try:
            async with Session(self.credentials) as api:
                return await get_pod(api, key, timeout=self.timeout)
        except ApiError as error:
            raise UsageError(f"cannot get the pod {key}: {error}") from None

    async def _read(self, api: Session, target: Target) -> Reading:
        files = await shim_pods.fetch_snapshot(api, target, timeout=self.timeout)
        reading = Reading.of(files, self.chosen_modes)
        name = reading.node.snapshot.name
        if name != target.node:
            raise NodeError(
                f"the shim on {target.node} sent a snapshot of {name or 'no named node'};"
                " correct its --node-name"
            )
        return reading


async def _find_targets(api: Session, selector: str | None) -> list[Target]:
    try:
        targets = await shim_pods.find_nodes(api, selector)
    except ApiError as error:
        raise UsageError(f"cannot find the nodes and their shims: {error}") from None
    if not targets:
        raise UsageError("no node matches; see 'kubectl get nodes --show-labels'")
    return targets

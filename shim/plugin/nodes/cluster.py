"""Reads nodes of the cluster through their shims, from wherever the caller's kubeconfig works."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from shim.base.errors import FormatError, MissingInputError, UsageError
from shim.base.limits import MIB
from shim.kube import pods
from shim.kube.apiserver import ApiError, ForbiddenError, Session, get_pod, segment
from shim.kube.credentials import Credentials
from shim.kubelet import kubelet_config
from shim.model.kubelet_config import CONFIGZ
from shim.model.pods import Binding, PodKey
from shim.model.workloads import Workload
from shim.plugin.nodes import cluster_objects, dry_run, schedulers, shim_pods
from shim.plugin.nodes.reading import (
    Chosen,
    Fleet,
    Given,
    Progress,
    Reading,
    Reserved,
    Scheduler,
    T,
)
from shim.plugin.nodes.shim_pods import NodeError, Target
from shim.snapshots.snapshot import KUBELET_CONFIG
from shim.snapshots.snapshot_format import DamagedError

MAX_PARALLEL = 16
_CONFIGZ_SECONDS = 10.0


@dataclass
class Cluster:
    credentials: Credentials
    given: Given
    timeout: float  # For reading each node.
    shim_namespace: str | None = None
    with_configz: bool = False
    _may_proxy: bool = True

    async def read(self, name: str) -> Reading:
        try:
            async with Session(self.credentials) as api:
                target = await shim_pods.find_node(api, self.shim_namespace, name)
                if not target.pod:
                    raise NodeError(
                        "no pod of the shim is on a node of that name; see 'kubectl get nodes'"
                    )
                return await self._read(api, target)
        except (ApiError, NodeError, DamagedError) as error:
            raise UsageError(f"cannot read node {name}: {error}") from None

    async def examine_all(
        self, chosen: Chosen, examine: Callable[[Reading], T], on_progress: Progress
    ) -> Fleet[T]:
        fleet = Fleet[T]()
        async with Session(self.credentials) as api:
            targets = await _find_targets(api, self.shim_namespace, chosen, fleet)
            waiting = iter(targets)

            async def work() -> None:
                for target in waiting:
                    try:
                        fleet.done[target.node] = examine(await self._read(api, target))
                    except (NodeError, DamagedError, MissingInputError, UsageError) as error:
                        fleet.failed[target.node] = str(error)
                    on_progress(len(fleet.done) + len(fleet.failed), len(targets))

            await asyncio.gather(*(work() for _ in range(MAX_PARALLEL)))
        fleet.sort()
        return fleet

    async def get_binding(self, key: PodKey) -> Binding | None:
        async with self._asking(f"get the pod {key}", "name its node with --node") as api:
            return await get_pod(api, key, pods.parse_binding, self.timeout)

    async def get_workload(self, resource: str, key: PodKey) -> Workload | None:
        what = f"get {resource}/{key.name} in {key.namespace}"
        async with self._asking(what, "pass its manifest with -f") as api:
            return await cluster_objects.get_workload(api, resource, key)

    async def dry_run(self, workloads: list[Workload]) -> list[Workload]:
        async with self._asking("make a dry run of the pod") as api:
            return [await dry_run.admitted(api, each, timeout=self.timeout) for each in workloads]

    async def pods_of(self, workload: Workload) -> list[Binding] | None:
        """The workload's pods, or None if the caller may not list them."""
        async with self._asking(f"list the pods of {workload.pod.key}") as api:
            with suppress(ForbiddenError):
                return await cluster_objects.pods_of(api, workload)
        return None

    async def charts_scheduler(self) -> Scheduler | None:
        async with Session(self.credentials) as api:
            return await schedulers.of_the_chart(api, self.shim_namespace, self.timeout)

    async def reserved_room(self, uid: str) -> Reserved:
        async with Session(self.credentials) as api:
            return await schedulers.reserved_room(api, self.shim_namespace, uid, self.timeout)

    async def plugins_scheduler(self) -> Scheduler:
        async with Session(self.credentials) as api:
            return await schedulers.of_the_plugin(api)

    @asynccontextmanager
    async def _asking(self, what: str, otherwise: str = "") -> AsyncIterator[Session]:
        try:
            async with Session(self.credentials) as api:
                yield api
        except ForbiddenError:
            raise UsageError(f"you lack the permission to {what}; {otherwise}") from None
        except ApiError as error:
            raise UsageError(f"cannot {what}: {error}") from None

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
        """Where the shim could not learn the settings, the caller's own rights may do."""
        node = reading.node
        given = node.given
        is_given = given.start and given.part is None and "policy" in given.sources
        if is_given or node.snapshot.kubelet_config or not self._may_proxy:
            return reading
        try:
            path = f"/api/v1/nodes/{segment(node.snapshot.name)}/proxy/configz"
            timeout = min(self.timeout, _CONFIGZ_SECONDS)
            data = await api.get("get nodes/proxy", path, bytes, timeout, limit=MIB)
            saved = kubelet_config.encode(kubelet_config.parse(data, CONFIGZ))
        except (ApiError, FormatError) as error:
            self._may_proxy &= not isinstance(error, ForbiddenError)
            return reading
        return Reading.of({**reading.files, KUBELET_CONFIG: saved}, self.given)


async def _find_targets(
    api: Session, namespace: str | None, chosen: Chosen, fleet: Fleet[T]
) -> list[Target]:
    try:
        nodes = await cluster_objects.list_nodes(api, chosen.selector)
        fleet.nodes = {n.name: n for n in nodes if not chosen.names or n.name in chosen.names}
        wanted = [*filter(chosen.is_wanted, fleet.nodes.values())]
        targets, fleet.without_shim = await shim_pods.find_shims(api, namespace, wanted)
    except ApiError as error:
        raise UsageError(f"cannot find the nodes and their shims: {error}") from None
    if unknown := sorted(set(chosen.names) - fleet.nodes.keys()):
        raise UsageError(f"there is no node {' or '.join(unknown)}; see 'kubectl get nodes'")
    if not nodes:
        raise UsageError(
            "no node matches; -l selects nodes, not pods: see 'kubectl get nodes --show-labels'"
        )
    return targets

"""Whether all of a workload's replicas fit on the nodes that it may go to, and can get there."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property

from shim.base.grouping import grouped
from shim.model.constraints import ClusterNode
from shim.model.pods import Binding
from shim.model.units import count, first_few
from shim.model.unjudged import Topic, Unjudged
from shim.model.workloads import Workload
from shim.plugin.fit import constraints
from shim.plugin.fit.replicas import Miss, Room
from shim.plugin.fit.update import Update


@dataclass(frozen=True)
class Rollout:
    workload: Workload
    rooms: Mapping[str, Room]  # By the nodes that the workload may go to, and that were read.
    excluded: Mapping[str, str]  # What keeps the workload off each other node.
    nodes: Mapping[str, ClusterNode]  # The nodes whose labels and taints are known.
    unread: Set[str]
    present: list[Binding] | None  # Its pods on the nodes in question, if they could be looked for.
    wanted: int

    @cached_property
    def running(self) -> list[str]:
        """The node of each up-to-date pod that the workload has already."""
        return [each.node for each in self.present or () if not each.is_outdated]

    @property
    def fit(self) -> int:
        """How many pods of this template there would be, counting those that already run."""
        return len(self.running) + sum(self.more_on.values())

    @cached_property
    def more_on(self) -> dict[str, int]:
        """How many more pods fit on each node once the older pods have gone, roomiest first."""
        stuck = self.update.stuck_nodes
        more = {name: room.replicas for name, room in self._open.items() if name not in stuck}
        return dict(sorted(((n, k) for n, k in more.items() if k), key=lambda pair: -pair[1]))

    @cached_property
    def update(self) -> Update:
        outdated = [each for each in self.present or () if each.is_outdated]
        return Update(self.workload, self._open, outdated, len(self.running), self.wanted)

    @property
    def misses(self) -> dict[str, Miss]:
        found = {name: room.miss for name, room in self.rooms.items() if room.miss}
        return dict(sorted(found.items(), key=lambda pair: pair[1].distance))

    @cached_property
    def not_judged(self) -> list[Unjudged]:
        """The doubts that could leave fewer pods than are wanted. Empty if too few fit anyway."""
        if self.fit < self.wanted:
            return []
        return list(dict.fromkeys([*self._of_the_workload(), *self._of_the_nodes()]))

    @property
    def unjudged(self) -> list[str]:
        """Everything not judged that could change the number of pods, up or down."""
        texts = [each.text for each in (*self._of_the_workload(), *self.not_judged)]
        if self.rooms.keys() - self.nodes.keys():
            texts.append("labels, taints and cordons, which the snapshot lacks")
        if self.unread:
            texts.append("the nodes that were not read")
        if self.present is None and (self.workload.selector or self.wanted != 1):
            texts.append("the pods that it has already")
        return list(dict.fromkeys(texts))

    @property
    def certain(self) -> bool:
        return not self.unjudged and all(room.certain for room in self.rooms.values())

    @cached_property
    def _open(self) -> dict[str, Room]:
        is_one_on_each = self.workload.is_daemon_set or self.workload.keeps_apart
        served = set(self.running) if is_one_on_each else ()
        return {name: room for name, room in self.rooms.items() if name not in served}

    def _of_the_workload(self) -> Iterator[Unjudged]:
        workload, new = self.workload, self.wanted - len(self.running)
        if new <= 0:  # The workload has all its pods, so nothing can keep them out.
            return
        yield from workload.unjudged
        if not workload.is_count_known:
            yield Unjudged(Topic.REPLICAS, "how many pods this kind wants, which --replicas sets")
        if self.present is None and workload.selector and workload.keeps_apart:
            yield Unjudged(Topic.EXISTING_PODS, "the nodes that its existing pods close to it")
        if (quota := workload.quota) and new > quota.room:
            text = f"the quota {quota.name}, which has room for {count(quota.room, 'more pod')}"
            yield Unjudged(Topic.QUOTA, text if quota.name else "quotas, which cannot be listed")
        if self.update.depends_on_order:
            text = "the order in which its older pods go, since not each makes room for a new one"
            yield Unjudged(Topic.EXISTING_PODS, text)

    def _of_the_nodes(self) -> Iterator[Unjudged]:
        """A doubt about some nodes does not count if the others have room enough."""
        sure, doubts = 0, list[tuple[Unjudged, str]]()
        for name in self.more_on:
            room = self.rooms[name]
            of_place = constraints.unjudged_on(self.workload, self.nodes.get(name))
            sure += 0 if of_place else room.sure
            doubts += [(doubt, name) for doubt in (*of_place, *room.not_judged)]
        if len(self.running) + sure < self.wanted:
            for doubt, names in grouped(doubts).items():
                where = "" if len(names) == len(self.rooms) else f"on {first_few(names, 2)}, "
                yield doubt._replace(text=where + doubt.text)


def of(
    workload: Workload,
    rooms: Mapping[str, Room],
    nodes: Mapping[str, ClusterNode],
    unread: Set[str],
    pods: list[Binding] | None,
) -> Rollout:
    """The workload's rollout. `pods` are those of its pods that have a node and have not failed."""
    nodes = {name: room.node for name, room in rooms.items() if room.node} | dict(nodes)
    obstacles = {
        name: constraints.obstacle(workload, name, nodes.get(name)) for name in {*nodes, *rooms}
    }
    excluded = {name: cause for name, cause in sorted(obstacles.items()) if cause}
    rooms = {name: room for name, room in rooms.items() if name not in excluded}
    unread = unread - excluded.keys()
    present = pods and [each for each in pods if each.node in nodes and not each.pod.terminal_phase]
    wanted = workload.replicas
    if wanted is None:
        served = {each.node for each in present or () if not each.is_outdated}
        wanted = max(1, len({*rooms, *unread, *served}))
    elif workload.completions:
        done = max(workload.succeeded, sum(each.pod.terminal_phase for each in pods or ()))
        wanted = min(wanted, max(1, workload.completions - done))
    return Rollout(workload, rooms, excluded, nodes, unread, present, wanted)

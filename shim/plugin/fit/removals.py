"""Few other pods whose removal would make a rejected pod fit.

Only pods that a drain would evict are offered, and none of a higher priority than is needed.
"""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

from shim.admission import victims
from shim.model.pods import Pod, PodKey
from shim.plugin.fit.shortfalls import ZoneReport
from shim.plugin.fit.trials import Change, Trials

_ZONES_TRIED, _PODS_TRIED_ALONE = 3, 12


def find(trials: Trials, zones: list[ZoneReport]) -> Iterator[Change]:
    pods = [each.pod for each in trials.question.state.active_pods if each.pod]
    evictable = [pod for pod in pods if not pod.critical and not pod.of_daemon_set]
    for priority in sorted({pod.spec.priority for pod in evictable}):
        search = _Search(trials, zones, [p for p in evictable if p.spec.priority <= priority])
        if remove := min(search.candidates(), key=len, default=None):
            yield Change(f"removed {', '.join(map(str, remove))}", remove=remove)
            return


class _Search:
    def __init__(self, trials: Trials, zones: list[ZoneReport], pods: list[Pod]) -> None:
        self._trials = trials
        self._zones = zones
        self._pods = {pod.key: pod for pod in pods}

    def candidates(self) -> Iterator[list[PodKey]]:
        """Removals that help: one pod if that will do, else a zone's or the node's top holders."""
        by_totals = sorted(self._pods, key=lambda key: (-self._share_of_totals(key), key))
        everyone = list(dict.fromkeys(self._in_the_way(self._zones) + by_totals))
        if not self._helps(everyone):
            return
        for key in everyone[:_PODS_TRIED_ALONE]:
            if self._helps([key]):
                yield [key]
                return
        nearest = sorted(self._zones, key=lambda zone: zone.distance)[:_ZONES_TRIED]
        for holders in (*(self._in_the_way([zone]) for zone in nearest), everyone):
            if needed := victims.select(holders[::-1], self._helps):
                yield sorted(needed)

    def _in_the_way(self, zones: list[ZoneReport]) -> list[PodKey]:
        """The pods in the way. Those that hold most of what the zones are short of come first."""
        weights = defaultdict[PodKey, float](float)
        for zone in zones:
            for shortfall in zone.shortfalls:
                for share in shortfall.holders:
                    weights[share.pod] += min(1, share.amount / shortfall.short)
            for key in zone.group.pods if zone.group else ():
                weights[key] += 1
        return sorted(weights.keys() & self._pods.keys(), key=lambda key: (-weights[key], key))

    def _share_of_totals(self, key: PodKey) -> Decimal:
        question, share = self._trials.question, Decimal(0)
        for name in question.spec.resource_names:
            if total := (question.state.totals or {}).get(name):
                containers = self._pods[key].spec.containers
                share += sum(each.requests.get(name, 0) for each in containers) / total
        return share

    def _helps(self, remove: list[PodKey]) -> bool:
        return self._trials.fits(self._trials.question.spec, remove)

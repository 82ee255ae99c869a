"""The search for the nodes that one pod may go to."""

from collections.abc import Callable
from typing import NamedTuple

from shim.scheduler import causes
from shim.scheduler.causes import Cause
from shim.scheduler.pending import PendingPod
from shim.scheduler.replay import Judgement
from shim.scheduler.scores import Grade, Score
from shim.scheduler.waiting import Waiting

_NOT_YET = Judgement(causes.NOT_YET)


class Filtered(NamedTuple):
    passed: dict[str, Score]
    refused: dict[str, Cause]


class Filter:
    def __init__(self, waiting: Waiting) -> None:
        self._waiting = waiting
        self._next_start = 0

    def run(self, pod: PendingPod, names: list[str], has_time: Callable[[], bool]) -> Filtered:
        """Sample the nodes as kube-scheduler would, from where the last sample has ended."""
        start, enough = self._next_start % max(1, len(names)), _enough_of(len(names))
        names = names[start:] + names[:start]
        if pod.shape.needs_zones:
            found = self._sample(pod, names, enough, has_time)
        else:
            found = Filtered(dict.fromkeys(names[:enough], Score()), {})
        self._next_start = start + len(found.passed) + len(found.refused)
        return found

    def _sample(
        self, pod: PendingPod, names: list[str], enough: int, has_time: Callable[[], bool]
    ) -> Filtered:
        """Once enough nodes have passed, the search goes on only for one of a better grade."""
        cluster, due, key = pod.cluster, self._waiting.due, pod.shape.key
        nodes, left_out = cluster.nodes if cluster.knows_pods() else {}, cluster.left_out
        passed, refused, best = dict[str, Score](), dict[str, Cause](), Grade()
        ideal = Grade(True, True, True, bool(cluster.pinning_memory), True)
        for name in names:
            # This loop runs over thousands of nodes, so it recalls a judgement without a call.
            node = nodes.get(name) if name not in due and name not in left_out else None
            cause, score = (node and node.judged.get(key)) or self._judge(pod, name, has_time)
            if cause:
                refused[name] = cause
            elif len(passed) < enough or score.grade > best:
                passed[name] = score
                if score.grade > best:
                    best = score.grade
                if len(passed) >= enough and best >= ideal:
                    break
        return Filtered(passed, refused)

    def _judge(self, pod: PendingPod, name: str, has_time: Callable[[], bool]) -> Judgement:
        if has_time() and self._waiting.offer(name, has_time, until=pod.rank):
            return pod.judge(name)
        return _NOT_YET


def _enough_of(nodes: int) -> int:
    """As many as kube-scheduler scores by default: numFeasibleNodesToFind."""
    return max(100, nodes * max(5, 50 - nodes // 125) // 100)

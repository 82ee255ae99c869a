"""The demo's burst: the same pods on three empty nodes, placed by totals and then by zones."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rich.table import Column, Table

from shim.admission.state import Report
from shim.kube import documents, pods
from shim.model.pods import PodSpec
from shim.plugin import output
from shim.scheduler.node import Node
from shim.scheduler.shapes import Shape
from shim.sim import render
from shim.sim.managers import MI, Container, Managers, Pod

_NODES = ("node-a", "node-b", "node-c")
_CPUS = (5, 5, 5, 5, 5, 5, 4, 4, 4, 3, 3, 3)


class _Outcome(NamedTuple):
    kind: str
    detail: str


# Given a pod and the nodes whose totals have room, the emptiest first: the node, or why it waits.
_Choose = Callable[[Pod, list[str]], str | _Outcome]


def table(empty: Report) -> Table:
    """`empty` is the state of a simulated node with no pod."""
    columns = [[*_burst(empty, choose)] for choose in (_by_totals, _extender(empty))]
    found = output.table(Column("CPUS"), Column("BY TOTALS ALONE"), Column("WITH THE EXTENDER"))
    for cpus, *outcomes in zip(_CPUS, *columns, strict=True):
        found.add_row(str(cpus), *(f"{kind}{detail}" for kind, detail in outcomes))
    counts = [Counter(outcome.kind for outcome in column) for column in columns]
    sums = (f"{n['runs']} run, {n['rejected']} rejected, {n['waits']} wait" for n in counts)
    found.add_row("", *sums, style="bold")
    return found


def _burst(empty: Report, choose: _Choose) -> Iterator[_Outcome]:
    """All pods are bound before any kubelet has answered, so a rejection frees nothing."""
    kubelets = {name: Managers() for name in _NODES}
    free = dict.fromkeys(_NODES, len(empty.state.allocatable.cpus))
    for number, cpus in enumerate(_CPUS):
        pod = Pod(f"pod-{number}", (Container(cpus=cpus, memory=64 * MI),))
        roomy = sorted((n for n in _NODES if free[n] >= cpus), key=lambda name: -free[name])
        chosen = choose(pod, roomy) if roomy else _Outcome("waits", f": no node has {cpus} cpu")
        if isinstance(chosen, _Outcome):
            yield chosen
            continue
        free[chosen] -= cpus
        if kubelets[chosen].admit_to_one_zone(pod):
            yield _Outcome("runs", f" on {chosen}, zone {pod.zones[0]}")
        else:
            yield _Outcome("rejected", f" by {chosen}")


def _by_totals(_: Pod, roomy: list[str]) -> str:
    return roomy[0]


def _extender(empty: Report) -> _Choose:
    nodes = {name: Node() for name in _NODES}
    for node in nodes.values():
        node.receive(empty)

    def choose(pod: Pod, roomy: list[str]) -> str | _Outcome:
        shape = Shape.of(_spec(pod))
        judged = {name: nodes[name].judge(shape) for name in roomy}
        best = max(roomy, key=lambda name: (not judged[name].cause, judged[name].score))
        if cause := judged[best].cause:
            return _Outcome("waits", f": {cause.text}")
        nodes[best].assume(pod.uid, shape.spec)
        return best

    return choose


def _spec(pod: Pod) -> PodSpec:
    return pods.parse_pod(documents.encode(render.pod_object(pod, node=""))).spec

"""`fit`: whether a kubelet would admit a pod now, or how many replicas fit, and if not, why."""

import argparse
import asyncio
from collections import defaultdict

from shim.base.errors import UsageError
from shim.model.constraints import ClusterNode
from shim.model.pods import Binding, PodKey
from shim.model.unjudged import Topic
from shim.model.workloads import Workload
from shim.plugin import output, where
from shim.plugin.fit import constraints, fleet_view, replicas, rollout, subjects, view
from shim.plugin.fit.answer import ask
from shim.plugin.fit.replicas import Room
from shim.plugin.fit.status import Status
from shim.plugin.fit.subjects import Subject
from shim.plugin.inspection import Inspection
from shim.program import values

EXAMPLES = ("-f solver.yaml --all-nodes", "deploy/NAME --replicas 50", "NAMESPACE/POD")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (POD | KIND/NAME | -f FILE) [FLAGS]"
    parser.add_argument(
        "pod",
        nargs="?",
        metavar="POD",
        help="a pod that waits, was rejected or runs; or a workload, as in deploy/NAME or job/NAME",
    )
    parser.add_argument("-n", "--namespace", help="of POD, and of manifests that name none")
    parser.add_argument(
        "-f",
        "--filename",
        dest="files",
        action="append",
        metavar="FILE",
        help="a manifest, a directory of them, or - for stdin; can be repeated",
    )
    parser.add_argument(
        "--replicas",
        type=values.for_argparse(values.count),
        metavar="N",
        help="how many have to fit (default: across nodes, as many as the manifest wants)",
    )
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="NAME",
        help="accept a yes for which this was not judged; the answer gives the name",
    )
    where.add_arguments(parser, kubelet_settings=True)


def run(arguments: argparse.Namespace) -> int:
    nodes, form = where.Where(arguments), output.Form.of(arguments)
    if (arguments.files is None) == (arguments.pod is None):
        raise UsageError("give either a pod's name or -f FILE; see 'podresources-shim fit --help'")
    ignored = values.chosen("--ignore", arguments.ignore, list(Topic))
    nodes.is_many |= arguments.replicas is not None and (nodes.is_open or nodes.is_cluster)
    if arguments.files:
        subject = subjects.in_files(arguments.files, arguments.namespace, nodes)
    else:
        subject = subjects.named(arguments.pod, arguments.namespace, nodes)
    workloads = subject.workloads
    if nodes.is_cluster and any(each.template for each in workloads):
        workloads = asyncio.run(nodes.cluster.dry_run(workloads))
    if arguments.replicas is not None:
        workloads = [each.scaled_to(arguments.replicas) for each in workloads]
    is_on_one = arguments.replicas is None and (subject.node or not nodes.is_many)
    show = _on_one if is_on_one else _across_nodes
    return show(subject._replace(workloads=workloads), nodes, form, ignored)


def _on_one(subject: Subject, nodes: where.Where, form: output.Form, ignored: list[str]) -> int:
    node = subject.node or nodes.read().node
    name, saved = node.snapshot.name, node.snapshot.node
    answers = [
        constraints.on_one_node(
            ask(node, each.pod, with_changes=True), each, name, saved and saved.for_scheduling
        )
        for each in subject.workloads
    ]
    is_no = not all(each.verdict.admitted for each in answers)
    doubts = [doubt for each in answers for doubt in each.not_judged]
    outcome = Status(subject, is_no, doubts, ignored)
    view.show(name, answers, outcome, form)
    return outcome.code


def _across_nodes(
    subject: Subject, nodes: where.Where, form: output.Form, ignored: list[str]
) -> int:
    workloads = [each._replace(pod=subjects.one_more(each.pod)) for each in subject.workloads]
    present = [_pods_of(each, nodes) for each in workloads]
    searches = [
        _Search(*each, always=form.is_document) for each in zip(workloads, present, strict=True)
    ]

    def is_wanted(node: ClusterNode) -> bool:
        return not all(constraints.obstacle(each, node.name, node) for each in workloads)

    fleet = nodes.read_all(lambda read: [each.room_on(read.node) for each in searches], is_wanted)
    unread, rollouts = {*fleet.failed, *fleet.without_shim}, []
    for index, workload in enumerate(workloads):
        rooms = {name: found[index] for name, found in fleet.done.items()}
        rollouts.append(rollout.of(workload, rooms, fleet.nodes, unread, present[index]))
    is_no = any(each.fit < each.wanted for each in rollouts)
    doubts = [doubt for each in rollouts for doubt in each.not_judged]
    outcome = Status(subject, is_no, doubts, ignored)
    fleet_view.show(rollouts, fleet, outcome, form)
    return 2 if fleet.failed and not fleet.done else outcome.code


class _Search:
    """Finds one workload's room, node by node. Changes are sought only until a node has room."""

    def __init__(self, workload: Workload, pods: list[Binding] | None, *, always: bool) -> None:
        self._workload = workload
        self._always = always
        self._has_room = False
        self._outdated = defaultdict[str, set[PodKey]](set)
        for each in pods or ():
            if each.is_outdated and not each.pod.terminal_phase:
                self._outdated[each.node].add(each.pod.key)

    def room_on(self, node: Inspection) -> Room:
        pod, older = self._workload.pod, self._outdated.get(node.snapshot.name, set())
        answer = ask(node, pod, with_changes=self._always or not self._has_room, without=older)
        room = replicas.room(node, answer, self._workload, older)
        self._has_room |= room.replicas > 0
        return room


def _pods_of(workload: Workload, nodes: where.Where) -> list[Binding] | None:
    if not workload.selector or not nodes.is_cluster:
        return None
    return asyncio.run(nodes.cluster.pods_of(workload))

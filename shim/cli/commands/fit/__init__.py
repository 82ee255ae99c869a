"""`fit`: whether a kubelet would admit a pod now, or how many replicas fit, and if not, why."""

import argparse
import asyncio
from dataclasses import replace

from shim.base.errors import UsageError
from shim.cli import output, values, where
from shim.cli.commands.fit import fleet_view, question, view
from shim.cli.commands.fit.question import Subject
from shim.core.analysis.fit import replicas, rollout
from shim.core.analysis.fit.answer import Answer, ask
from shim.core.analysis.fit.question import Question
from shim.core.analysis.fit.replicas import Room
from shim.core.analysis.inspection import Inspection
from shim.core.model.constraints import ClusterNode
from shim.core.model.pods import Binding, Pod
from shim.core.model.workloads import Workload
from shim.nodes.reading import Reading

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
    where.add_arguments(parser, kubelet_settings=True)


def run(arguments: argparse.Namespace) -> int:
    nodes, form = where.Where(arguments), output.Form.of(arguments)
    if (arguments.files is None) == (arguments.pod is None):
        raise UsageError("give either a pod's name or -f FILE; see 'podresources-shim fit --help'")
    nodes.is_many |= arguments.replicas is not None and (nodes.is_open or nodes.is_cluster)
    if arguments.files:
        subject = question.in_files(arguments.files, arguments.namespace, nodes)
    else:
        subject = question.named(arguments.pod, arguments.namespace, nodes)
    if arguments.replicas is not None:
        asked = {"replicas": arguments.replicas, "is_count_known": True}
        workloads = [each._replace(**asked) for each in subject.workloads]
        return _across_nodes(subject._replace(workloads=workloads), nodes, form)
    return _across_nodes(subject, nodes, form) if nodes.is_many else _on_one(subject, nodes, form)


def _on_one(subject: Subject, nodes: where.Where, form: output.Form) -> int:
    node = subject.node or nodes.read().node
    answers = [_answer(subject, node, each.pod, with_changes=True) for each in subject.workloads]
    view.show(node.snapshot.name, answers, subject.scheduler_message, form)
    return int(not all(each.verdict.admitted for each in answers))


def _across_nodes(subject: Subject, nodes: where.Where, form: output.Form) -> int:
    workloads = [each._replace(pod=question.one_more(each.pod)) for each in subject.workloads]
    present = [_pods_of(each, nodes) for each in workloads]

    def room(node: Inspection, workload: Workload) -> Room:
        answer = _answer(subject, node, workload.pod, with_changes=form.is_document)
        most = 1 if workload.one_per_node else None
        return replicas.room(Question(node, workload.pod, answer.config), answer, most=most)

    def examine(reading: Reading) -> list[Room]:
        return [room(reading.node, each) for each in workloads]

    def is_wanted(node: ClusterNode) -> bool:
        return not all(each.constraints.obstacle(node) for each in workloads)

    fleet = nodes.read_all(examine, is_wanted)
    unread, rollouts = {*fleet.failed, *fleet.without_shim}, []
    for index, workload in enumerate(workloads):
        rooms = {name: found[index] for name, found in fleet.done.items()}
        rollouts.append(rollout.of(workload, rooms, fleet.nodes, unread, present[index]))
    fleet_view.show(rollouts, fleet, subject.scheduler_message, form)
    if fleet.failed and not fleet.done:
        return 2
    return int(any(each.fit < each.wanted for each in rollouts))


def _answer(subject: Subject, node: Inspection, pod: Pod, *, with_changes: bool) -> Answer:
    found = ask(node, pod, with_changes=with_changes)
    return replace(found, caveats=[*found.caveats, *subject.remarks])


def _pods_of(workload: Workload, nodes: where.Where) -> list[Binding] | None:
    if not workload.selector or not nodes.is_cluster:
        return None
    return asyncio.run(nodes.cluster.pods_of(workload))

"""`fit`: whether the node's kubelet would admit a pod now, and if not, why."""

import argparse
from dataclasses import replace

from shim.base.errors import UsageError
from shim.cli import output, where
from shim.cli.commands.fit import fleet_view, question, view
from shim.core.analysis.fit.answer import Answer, ask
from shim.core.analysis.inspection import Inspection
from shim.core.model.pods import Pod, PodName

EXAMPLES = ("-f solver.yaml --node NODE", "NAMESPACE/POD")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (POD | -f FILE) [FLAGS]"
    parser.add_argument(
        "pod", nargs="?", metavar="POD", help="a pod that waits, was rejected, or runs"
    )
    parser.add_argument("-n", "--namespace", help="the namespace of POD")
    parser.add_argument(
        "-f",
        "--filename",
        dest="files",
        action="append",
        metavar="FILE",
        help="a manifest, a directory of them, or - for stdin; can be repeated",
    )
    where.add_arguments(parser, kubelet_settings=True)


def run(arguments: argparse.Namespace) -> int:
    nodes, as_json = where.Where(arguments), arguments.output == "json"
    if (arguments.files is None) == (arguments.pod is None):
        raise UsageError("give either a pod's name or -f FILE; see 'podresources-shim fit --help'")
    node, said = None, ""
    if arguments.files:
        pods, unjudged = question.read_manifests(arguments.files)
    else:
        binding, node = question.named_pod(PodName(arguments.pod, arguments.namespace), nodes)
        pods, unjudged, said = [binding.pod], [], binding.scheduler_message
        if binding.pod.phase == "Running" and (not node or node.snapshot.name != binding.node):
            pods = [replace(binding.pod, uid="", phase="Pending")]  # As if it were moved.
    remarks = [question.unjudged_line(unjudged)] if unjudged else []
    if len(pods) > 1:
        remarks.append("Each pod is looked at alone, not beside the others.")

    def answer(node: Inspection, pod: Pod, *, with_changes: bool) -> Answer:
        found = ask(node, pod, with_changes=with_changes)
        return replace(found, caveats=[*found.caveats, *remarks])

    if not nodes.is_many:
        node = node or nodes.read().node
        answers = [answer(node, pod, with_changes=True) for pod in pods]
        view.show(node.snapshot.name, answers, said, as_json=as_json)
        return int(not all(each.verdict.admitted for each in answers))

    if len(pods) > 1:
        raise UsageError("for many nodes, give a file with one pod")
    pod = pods[0]
    # The table has no changes, and neither form has shortfalls.
    fleet = nodes.examine_all(
        lambda node: replace(answer(node, pod, with_changes=as_json), zones=[])
    )
    fleet_view.show(pod, fleet, said, as_json=as_json)
    if any(each.verdict.admitted for each in fleet.done.values()):
        return 0
    return output.status_of(fleet) or 1

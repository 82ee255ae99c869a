"""`fit`: whether the node's kubelet would admit a pod now, and if not, why."""

import argparse
from dataclasses import replace

from shim.base.errors import UsageError
from shim.cli import output, where
from shim.cli.commands.fit import fleet_view, question, view
from shim.core.admission.config import Policy, Scope
from shim.core.analysis.fit.answer import fit_each
from shim.core.analysis.fit.settings import Known
from shim.core.model.pods import Pod, PodName

EXAMPLES = ("-f solver.yaml --node NODE", "NAMESPACE/POD --all-nodes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (POD | -f FILE) [FLAGS]"
    parser.add_argument("pod", nargs="?", metavar="POD", help="a Pending or rejected pod")
    parser.add_argument("-n", "--namespace", help="the namespace of POD")
    parser.add_argument(
        "-f",
        "--filename",
        dest="files",
        action="append",
        metavar="FILE",
        help="a manifest, a directory of them, or - for stdin; can be repeated",
    )
    parser.add_argument(
        "--topology-policy",
        choices=[each.value for each in Policy],
        help="the kubelet's topologyManagerPolicy (default: as the exporter has published it)",
    )
    parser.add_argument(
        "--topology-scope", choices=[each.value for each in Scope], help="likewise, its scope"
    )
    parser.add_argument(
        "--full-pcpus-only", action="store_true", help="the CPU manager has this policy option"
    )
    where.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    nodes, as_json = where.Where(arguments), arguments.output == "json"
    if (arguments.files is None) == (arguments.pod is None):
        raise UsageError("give either a pod's name or -f FILE; see 'podresources-shim fit --help'")
    name = PodName(arguments.pod, arguments.namespace)
    pods = question.read_manifests(arguments.files, nodes).pods if arguments.files else []
    given = Known(
        arguments.topology_policy and Policy(arguments.topology_policy),
        arguments.topology_scope and Scope(arguments.topology_scope),
        arguments.full_pcpus_only,
    )
    if nodes.is_many:
        return _run_on_many(nodes, pods or [question.named_pod(name, nodes, None)], given, as_json)
    node = nodes.read().node
    node.need_reply()
    answers = fit_each(node, pods or [question.named_pod(name, nodes, node)], given)
    view.show(node.snapshot.name, answers, as_json=as_json)
    return int(not all(answer.verdict.admitted for answer in answers))


def _run_on_many(nodes: where.Where, pods: list[Pod], given: Known, as_json: bool) -> int:
    if len(pods) > 1:
        raise UsageError("for many nodes, give a file with one pod")
    fleet = nodes.examine_all(lambda node: replace(fit_each(node, pods, given)[0], zones=[]))
    fleet_view.show(pods[0], fleet, as_json=as_json)
    if any(answer.verdict.admitted for answer in fleet.done.values()):
        return 0
    return output.status_of(fleet) or 1

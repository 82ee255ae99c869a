"""`pods`: what each listed pod holds, and what the shim does with it."""

import argparse

from shim.base.errors import UsageError
from shim.cli import output, where
from shim.cli.commands.pods import view
from shim.core.analysis import pods
from shim.core.model.pods import PodName

EXAMPLES = ("--node NODE", "NAMESPACE/POD")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [POD] [FLAGS]"
    parser.add_argument("pod", nargs="?", metavar="POD", help="only this NAME or NAMESPACE/NAME")
    parser.add_argument("-n", "--namespace", help="only this namespace")
    where.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    nodes, as_json = where.Where(arguments), arguments.output == "json"
    wanted = PodName(arguments.pod, arguments.namespace)
    if wanted.text is not None and nodes.is_open:
        nodes.find(wanted)
    if nodes.is_many:
        fleet = nodes.examine_all(lambda node: pods.find(node, wanted))
        is_found = any(each.rows for each in fleet.done.values())
        if wanted.text is not None and not is_found and not fleet.failed:
            raise _no_such_pod("no kubelet lists a pod", wanted)
        view.show_fleet(fleet, wide=wanted.text is not None, as_json=as_json)
        return output.status_of(fleet)
    found = pods.find(nodes.read().node, wanted)
    if wanted.text is not None and not found.rows:
        raise _no_such_pod("the kubelet lists no pod", wanted)
    view.show(found, wide=wanted.text is not None, as_json=as_json)
    return 0


def _no_such_pod(start: str, wanted: PodName) -> UsageError:
    place = f" in namespace {wanted.namespace}" if wanted.namespace else ""
    return UsageError(
        f"{start} {wanted.text}{place}; leave it out to see them all, or ask 'fit' about a pod"
        " that is Pending"
    )

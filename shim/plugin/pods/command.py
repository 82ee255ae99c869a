"""`pods`: what each listed pod holds, and what the shim does with it."""

import argparse

from shim.base.errors import UsageError
from shim.model.pods import PodName
from shim.plugin import output, where
from shim.plugin.inspection import Inspection
from shim.plugin.nodes.reading import Fleet
from shim.plugin.pods import rows, view

EXAMPLES = ("--node NODE -o wide", "NAMESPACE/POD", "--holding GPU-5f1c -A")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [POD] [FLAGS]"
    parser.add_argument("pod", nargs="?", metavar="POD", help="only this NAME or NAMESPACE/NAME")
    parser.add_argument("-n", "--namespace", help="only this namespace")
    parser.add_argument(
        "--holding",
        metavar="NAME",
        help="only who has this device, CPU, claim or resource; its start will do",
    )
    where.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    nodes, form = where.Where(arguments), output.Form.of(arguments)
    wanted = PodName(arguments.pod, None if arguments.all_namespaces else arguments.namespace)
    if wanted.text is not None and nodes.is_open:
        nodes.find(wanted)
    if arguments.holding is not None:
        nodes.is_many |= nodes.is_open
        form = form if form.is_document else form._replace(kind="wide")

    def examine(node: Inspection) -> rows.NodePods:
        found = rows.find(node, wanted)
        if arguments.holding is None:
            return found
        return rows.holding(found, lambda name: rows.is_wanted(name, arguments.holding))

    fleet = nodes.examine_all(examine) if nodes.is_many else Fleet({"": examine(nodes.read().node)})
    if arguments.holding is not None:
        meant = rows.meant_by(arguments.holding, fleet.done.values())
        fleet.done = {name: rows.holding(each, meant.__eq__) for name, each in fleet.done.items()}
    is_found = any(each.rows for each in fleet.done.values())
    if wanted.text is not None and not is_found and not fleet.failed and arguments.holding is None:
        start = "no kubelet lists a pod" if nodes.is_many else "the kubelet lists no pod"
        raise _no_such_pod(start, wanted)
    view.show(fleet, form, is_many=nodes.is_many, with_causes=wanted.text is not None)
    if arguments.holding is not None and not is_found:
        output.warn(output.plain(f"No live pod that was read is listed with {arguments.holding}."))
        return output.status_of(fleet) or 1
    return output.status_of(fleet)


def _no_such_pod(start: str, wanted: PodName) -> UsageError:
    place = f" in namespace {wanted.namespace}" if wanted.namespace else ""
    return UsageError(
        f"{start} {wanted.text}{place}; leave it out to see them all, or ask 'fit' about a pod"
        " that is Pending"
    )

"""`zones`: what each zone has free by the kubelet's word, and what it really has."""

import argparse
import time
from collections.abc import Iterator

from shim.base.errors import MissingInputError, UsageError
from shim.cli import output, where
from shim.cli.commands.zones import fleet_view, view
from shim.core.analysis.zones import Account, account

EXAMPLES = ("--node NODE", "--all-nodes -o json")
_REDRAW_SECONDS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-w", "--watch", action="store_true", help="redraw every 2 s")
    where.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    nodes, as_json = where.Where(arguments), arguments.output == "json"
    if arguments.watch and nodes.source is not None:
        raise UsageError("a snapshot does not change; drop --watch or --from")
    if arguments.watch and nodes.is_many:
        raise UsageError("--watch is for one node; drop it, or pass --node")
    if nodes.is_many:
        fleet = nodes.examine_all(account)
        fleet_view.show(fleet, as_json=as_json)
        return output.status_of(fleet)
    found = account(nodes.read().node)
    if arguments.watch:
        view.watch(_readings(found, nodes), as_json=as_json)
    else:
        view.show(found, as_json=as_json)
    return 0


def _readings(first: Account, nodes: where.Where) -> Iterator[Account | Exception]:
    yield first
    while True:
        time.sleep(_REDRAW_SECONDS)
        try:
            yield account(nodes.read().node)
        except (UsageError, MissingInputError) as error:  # The kubelet may be restarting.
            yield error

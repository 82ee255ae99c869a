"""`zones`: what each zone has free by the kubelet's word, and what it really has."""

import argparse
import time
from collections.abc import Iterator

from shim.base.errors import MissingInputError, UsageError
from shim.plugin import output, where
from shim.plugin.inspection import Inspection
from shim.plugin.zones import fleet_view, room, view
from shim.plugin.zones.account import Account, account
from shim.program import values

EXAMPLES = ("NODE", "--all-nodes --summary")
_REDRAW_SECONDS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-w", "--watch", action="store_true", help="redraw every 2 s")
    parser.add_argument("--summary", action="store_true", help="only the totals")
    parser.add_argument(
        "--min-cpus",
        type=values.for_argparse(values.count),
        default=4,
        metavar="N",
        help="what is free in a zone with fewer free CPUs is stranded (default: 4)",
    )
    where.add_arguments(parser, positional=True)


def run(arguments: argparse.Namespace) -> int:
    nodes, form = where.Where(arguments), output.Form.of(arguments)
    if arguments.watch and nodes.source is not None:
        raise UsageError("a snapshot does not change; drop --watch or --from")
    if arguments.watch and (nodes.is_many or arguments.summary):
        raise UsageError("--watch is for one node's table; drop it, or name one node")
    if nodes.is_many or arguments.summary:
        fleet = nodes.examine_all(_account_and_rooms)
        fleet_view.show(fleet, form, least_cpus=arguments.min_cpus, with_rows=not arguments.summary)
        return output.status_of(fleet)
    found = account(nodes.read().node)
    if arguments.watch:
        view.watch(_readings(found, nodes), form)
    else:
        view.show(found, form)
    return 0


def _account_and_rooms(node: Inspection) -> tuple[Account, list[room.Room]]:
    found = account(node)
    return found, room.of_zones(found, node)


def _readings(first: Account, nodes: where.Where) -> Iterator[Account | Exception]:
    yield first
    while True:
        time.sleep(_REDRAW_SECONDS)
        try:
            yield account(nodes.read().node)
        except (UsageError, MissingInputError) as error:  # The kubelet may be restarting.
            yield error

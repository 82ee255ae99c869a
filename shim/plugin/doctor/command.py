"""`doctor`: what is wrong with the node, with evidence, effect and remedy."""

import argparse
import asyncio
from typing import get_args

from shim.base.errors import UsageError
from shim.plugin import output, where
from shim.plugin.doctor import fleet_view, placement, view
from shim.plugin.doctor.checks.finding import Severity
from shim.plugin.doctor.examination import CHECKS, Report, diagnose
from shim.plugin.inspection import Inspection
from shim.plugin.nodes.reading import Scheduler
from shim.program import values

EXAMPLES = ("NODE", "--all-nodes --fail-on critical")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ignore", action="append", default=[], metavar="CHECK", help="leave out this check"
    )
    parser.add_argument(
        "--fail-on",
        choices=get_args(Severity),
        default="warning",
        help="exit 1 for findings this severe that the shim does not correct (default: warning)",
    )
    where.add_arguments(parser, positional=True, kubelet_settings=True)


def run(arguments: argparse.Namespace) -> int:
    nodes, form = where.Where(arguments), output.Form.of(arguments)
    ignored = values.chosen("--ignore", arguments.ignore, [*CHECKS, placement.NAME])
    if nodes.is_many:
        return _examine_all(nodes, ignored, arguments.fail_on, form)
    report = diagnose(nodes.read(check_setup=True).node, ignored)
    view.show(report, ignored, form)
    _need_a_result(report)
    return int(report.fails(arguments.fail_on))


def _examine_all(nodes: where.Where, ignored: list[str], fail_on: str, form: output.Form) -> int:
    setups = {}

    def examine(node: Inspection) -> Report:
        report = diagnose(node, ignored)
        _need_a_result(report)
        setups[node.snapshot.name] = placement.Setup.of(node)
        return fleet_view.shortened(report)

    def find_plugins() -> Scheduler:
        return asyncio.run(nodes.cluster.plugins_scheduler())

    fleet, path = nodes.examine_all(examine), None
    if nodes.is_cluster and not nodes.names and placement.NAME not in ignored:
        charts = asyncio.run(nodes.cluster.charts_scheduler())
        path = placement.check(fleet, setups, charts, find_plugins)
    fleet_view.show(fleet, path, form)
    fails = any(report.fails(fail_on) for report in fleet.done.values())
    scheduler_fails = path is not None and path.fails and fail_on == "warning"
    return output.status_of(fleet) or int(fails or scheduler_fails)


def _need_a_result(report: Report) -> None:
    if not report.findings and not report.passed:
        raise UsageError("nothing to examine: every check lacks its input or is ignored")

"""`doctor`: what is wrong with the node, with evidence, effect and remedy."""

import argparse
from typing import get_args

from shim.base.errors import UsageError
from shim.plugin import output, where
from shim.plugin.doctor import fleet_view, view
from shim.plugin.doctor.checks.finding import Severity
from shim.plugin.doctor.examination import CHECKS, Report, diagnose
from shim.plugin.inspection import Inspection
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
    ignored = values.chosen("--ignore", arguments.ignore, list(CHECKS))

    def examine(node: Inspection) -> Report:
        report = diagnose(node, ignored)
        _need_a_result(report)
        return fleet_view.shortened(report)

    if nodes.is_many:
        fleet = nodes.examine_all(examine)
        fleet_view.show(fleet, form)
        fails = any(report.fails(arguments.fail_on) for report in fleet.done.values())
        return output.status_of(fleet) or int(fails)
    report = diagnose(nodes.read(check_setup=True).node, ignored)
    view.show(report, ignored, form)
    _need_a_result(report)
    return int(report.fails(arguments.fail_on))


def _need_a_result(report: Report) -> None:
    if not report.findings and not report.passed:
        raise UsageError("nothing to examine: every check lacks its input or is ignored")

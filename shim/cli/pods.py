"""`pods`: what each listed pod holds, and what the shim does with it."""

import argparse

from rich.table import Column, Table
from rich.text import Text

from shim.cli import inputs, output
from shim.cli.settings import resolve
from shim.core.documents import Document
from shim.core.explain import Explanation, describe, explain
from shim.core.terminated import Mode
from shim.errors import UsageError

_NAME_WIDTH = 28
_STYLES = {"drop": "yellow", "empty": "yellow", "add": "red", "split": "cyan", "keep": ""}


def run(arguments: argparse.Namespace) -> int:
    mode = Mode(resolve(vars(arguments)).terminated)
    node = inputs.read_node(arguments)
    pods = [
        pod
        for pod in explain(node, mode)
        if arguments.namespace in (None, pod.key.namespace)
        and arguments.pod in (None, pod.key.name, str(pod.key))
    ]
    if arguments.pod is not None and not pods:
        where = f" in namespace {arguments.namespace}" if arguments.namespace else ""
        raise UsageError(
            f"the kubelet lists no pod {arguments.pod}{where}; leave it out to see them all"
        )
    if arguments.output == "json":
        output.show_json(
            {"node": node.name, "pods": [*map(_document, pods)], "caveats": node.caveats()}
        )
    else:
        listing = _table(pods) if pods else Text("The kubelet lists no such pods.")
        output.show(listing, *(output.plain(note, "yellow") for note in node.caveats()))
    return 0


def _document(pod: Explanation) -> Document:
    return {
        "namespace": pod.key.namespace,
        "name": pod.key.name,
        "phase": pod.phase,
        "action": pod.action,
        "reason": pod.reason,
        "listed": output.amounts(pod.listed),
        "hidden": output.amounts(pod.hidden),
    }


def _table(pods: list[Explanation]) -> Table:
    table = output.table(
        Column("POD", max_width=_NAME_WIDTH),
        Column("PHASE", no_wrap=True, max_width=9),
        Column("WHAT THE SHIM DOES, AND WHAT IS HELD"),
    )
    for pod in pods:
        details = [
            output.plain(f"{pod.action}: {pod.reason}", _STYLES[pod.action]),
            *(output.plain(line, "dim") for line in describe(pod.listed)),
            *(output.plain(f"+ {line}", "red") for line in describe(pod.hidden)),
        ]
        fits = len(str(pod.key)) <= _NAME_WIDTH
        name = output.lines([pod.key] if fits else [f"{pod.key.namespace}/", pod.key.name])
        table.add_row(name, output.plain(pod.phase or "?"), Text("\n").join(details))
    return table

"""What the inspecting commands share: the flags that say which nodes to read, and the reading.

Reading a snapshot should not wait for grpc or the API client, so those are imported when used.
"""

import argparse
import asyncio
import logging
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from shim.base.errors import UsageError
from shim.cli import flags, kubelet_flags, values
from shim.core.analysis.inspection import Inspection
from shim.core.model.kubelet_config import KubeletConfig
from shim.core.model.pods import Binding, PodName
from shim.nodes import stored
from shim.nodes.fleet import Fleet, T
from shim.nodes.reading import Given, Reading

if TYPE_CHECKING:
    from shim.nodes.cluster import Cluster


def add_arguments(
    parser: argparse.ArgumentParser, *, many: bool = True, kubelet_settings: bool = False
) -> None:
    parser.add_argument("-o", "--output", choices=["table", "json"], default="table")
    if kubelet_settings:
        kubelet_flags.add(parser)
    group = parser.add_argument_group("what to read, if not the node that this runs on")
    one_of = group.add_mutually_exclusive_group()
    one_of.add_argument(
        "--from",
        dest="source",
        metavar="SNAPSHOT",
        help="a snapshot: a directory, a tar file, or - for stdin",
    )
    one_of.add_argument(
        "--node",
        type=values.for_argparse(values.node_name),
        help="this node, through the shim's pod there",
    )
    if many:
        one_of.add_argument("--all-nodes", action="store_true", help="every node")
        group.add_argument("-l", "--selector", help="the nodes with these labels")
    group.add_argument(
        "--timeout",
        type=values.for_argparse(values.duration),
        default="60s",
        metavar="DURATION",
        help="how long to wait for each node (default: 60s)",
    )
    parser.set_defaults(all_nodes=False, selector=None)
    flags.add(parser, "connecting to the cluster", flags.CONNECTING)
    flags.add(parser, "the node that this runs on", flags.LOCAL)


class Where:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.source: str | None = arguments.source
        self.node: str | None = arguments.node
        self.selector: str | None = arguments.selector
        self.is_many: bool = arguments.all_nodes or self.selector is not None
        self._timeout: float = arguments.timeout
        self._settings = flags.resolve(vars(arguments))
        self._wants_config = "kubelet_config" in arguments
        readers = [
            self.source,
            vars(arguments).get("kubelet_config"),
            *set(vars(arguments).get("files") or ()),
        ]
        if readers.count("-") > 1:
            raise UsageError("each - needs standard input to itself; name a file for one of them")
        config = kubelet_flags.resolve(arguments) if self._wants_config else KubeletConfig()
        self._given = Given(flags.chosen_modes(vars(arguments)), config)
        if self.selector is not None and (self.node or self.source):
            raise UsageError("-l chooses among all nodes; drop it, or drop --node and --from")
        logging.basicConfig(handlers=[logging.NullHandler()])  # Failures are part of the result.

    @property
    def is_open(self) -> bool:
        """No node is named, and this machine is none."""
        if self.source is not None or self.node or self.is_many or self._settings.node_name:
            return False
        return not os.path.exists(self._settings.kubelet_socket)  # noqa: PTH110 - never raises.

    def find(self, pod: PodName) -> Binding | None:
        """Ask the API server. If no node is named, go to the pod's, or to all if it has none."""
        binding = asyncio.run(self.cluster().get_binding(pod.key))
        if self.is_open and binding and binding.node:
            self.node = binding.node
        elif self.is_open:
            self.is_many = True
        return binding

    def read(self, *, check_setup: bool = False) -> Reading:
        if self.source is not None:
            return stored.read(self.source, self._given)
        if self.node is not None:
            return asyncio.run(self.cluster().read(self.node))
        if self.is_open:
            raise UsageError(
                f"no kubelet's socket is in sight at {self._settings.kubelet_socket}; from a"
                " workstation, pass --node NODE or --all-nodes, and on a node, run as root"
            )
        from shim.nodes import local

        return asyncio.run(local.read(self._settings, self._given, check_setup=check_setup))

    def examine_all(self, examine: Callable[[Inspection], T]) -> Fleet[T]:
        with _progress_bar() as bar:
            task = bar.add_task("Reading nodes", total=None)

            def on_progress(done: int, total: int) -> None:
                bar.update(task, completed=done, total=total)

            return asyncio.run(self.cluster().examine_all(self.selector, examine, on_progress))

    def cluster(self) -> "Cluster":
        from shim.nodes.cluster import Cluster
        from shim.sources.credentials import Credentials

        return Cluster(
            Credentials.of(self._settings), self._given, self._timeout, self._wants_config
        )


def _progress_bar() -> Progress:
    return Progress(
        *Progress.get_default_columns()[:2],
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not (sys.stderr and sys.stderr.isatty()),
    )

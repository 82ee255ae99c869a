"""What the inspecting commands share: the flags that say which nodes to read, and the reading.

Reading a snapshot should not wait for grpc or the API client, so those are imported when used.
"""

import argparse
import asyncio
import gc
import logging
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from shim.base.errors import UsageError
from shim.model.kubelet_config import KubeletConfig
from shim.model.pods import Binding, PodName
from shim.plugin import kubelet_flags, output
from shim.plugin.inspection import Inspection
from shim.plugin.nodes import stored
from shim.plugin.nodes.reading import Chosen, Fleet, Given, Reading, T, Wanted
from shim.program import flags, values

if TYPE_CHECKING:
    from shim.plugin.nodes.cluster import Cluster


def add_arguments(
    parser: argparse.ArgumentParser, *, positional: bool = False, kubelet_settings: bool = False
) -> None:
    node_name = values.for_argparse(values.node_name)
    if positional:
        parser.usage = "%(prog)s [NODE]... [FLAGS]"
        parser.add_argument("names", nargs="*", type=node_name, metavar="NODE", help="as --node")
    parser.add_argument("-o", "--output", choices=output.KINDS, default="table")
    parser.add_argument("--no-headers", action="store_true", help="leave out tables' headings")
    if kubelet_settings:
        kubelet_flags.add(parser)
    group = parser.add_argument_group("what to read, if not the node that this runs on")
    one_of = group.add_mutually_exclusive_group()
    one_of.add_argument(
        "--from",
        dest="source",
        metavar="SNAPSHOT",
        help="a snapshot's directory or tar file, - for stdin, or a directory of snapshots",
    )
    one_of.add_argument(
        "--node",
        action="append",
        default=[],
        type=node_name,
        help="this node, through the shim's pod there; can be repeated",
    )
    one_of.add_argument("--all-nodes", action="store_true", help="every node")
    group.add_argument("-l", "--selector", help="the nodes, and not the pods, with these labels")
    group.add_argument(
        "-A",
        "--all-namespaces",
        action="store_true",
        help="every namespace, and from a workstation every node unless one is named",
    )
    group.add_argument(
        "--shim-namespace",
        type=values.for_argparse(values.name),
        metavar="NS",
        help="where the shim's pods are (default: anywhere, or else in podresources-shim)",
    )
    group.add_argument(
        "--timeout",
        "--request-timeout",
        type=values.for_argparse(values.timeout),
        default="60s",
        metavar="DURATION",
        help="how long to wait for each node (default: 60s)",
    )
    flags.add(parser, "connecting to the cluster", flags.CONNECTING)
    flags.add(parser, "the node that this runs on", flags.LOCAL)


class Where:
    def __init__(self, arguments: argparse.Namespace) -> None:
        given = vars(arguments)
        self.source: str | None = arguments.source
        self.names: list[str] = list(dict.fromkeys(given.get("names", []) + arguments.node))
        self._selector: str | None = arguments.selector
        self._timeout: float = arguments.timeout
        self._shim_namespace: str | None = arguments.shim_namespace
        self._settings = flags.resolve(given)
        self._wants_config = "kubelet_config" in given
        self.is_many: bool = arguments.all_nodes or self._selector is not None
        if [self.is_many, self.source is not None, bool(self.names)].count(True) > 1:
            raise UsageError("name nodes, choose among all, or read a snapshot; drop the others")
        self.is_many |= len(self.names) > 1 or stored.holds_many(self.source or "")
        self.is_many |= arguments.all_namespaces and self.is_open
        inputs = [self.source, given.get("kubelet_config"), *set(given.get("files") or ())]
        if inputs.count("-") > 1:
            raise UsageError("each - needs standard input to itself; name a file for one of them")
        config = kubelet_flags.resolve(arguments) if self._wants_config else KubeletConfig()
        self._given = Given(flags.chosen_modes(given), config)
        logging.basicConfig(handlers=[logging.NullHandler()])  # Failures are part of the result.

    @property
    def is_open(self) -> bool:
        """Whether the node is still to be chosen: none is named, and this machine is not one."""
        if self.source is not None or self.names or self.is_many or self._settings.node_name:
            return False
        return not os.path.exists(self._settings.kubelet_socket)  # noqa: PTH110 - never raises.

    @property
    def is_cluster(self) -> bool:
        return self.source is None and (self.is_many or bool(self.names))

    def namespace(self, given: str | None) -> str:
        if given or self.source is not None:
            return given or "default"
        return self.cluster.credentials.namespace()

    def find(self, pod: PodName) -> Binding | None:
        """Ask the API server for a pod. With no node named, choose its node, or all if unbound."""
        key = pod._replace(namespace=self.namespace(pod.namespace)).key
        binding = asyncio.run(self.cluster.get_binding(key))
        if self.is_open and binding and binding.node:
            self.names = [binding.node]
        elif self.is_open:
            self.is_many = True
        return binding

    def read(self, *, check_setup: bool = False) -> Reading:
        if self.source is not None:
            return stored.read(self.source, self._given)
        if self.names:
            return asyncio.run(self.cluster.read(self.names[0]))
        if self.is_open:
            raise UsageError(
                f"no kubelet's socket is in sight at {self._settings.kubelet_socket}; from a"
                " workstation, pass --node NODE or --all-nodes, and on a node, run as root"
            )
        from shim.plugin.nodes import local

        return asyncio.run(local.read(self._settings, self._given, check_setup=check_setup))

    def examine_all(self, examine: Callable[[Inspection], T]) -> Fleet[T]:
        return self.read_all(lambda reading: examine(reading.node))

    def read_all(self, use: Callable[[Reading], T], is_wanted: Wanted = lambda _: True) -> Fleet[T]:
        if not self.is_many and not self.is_cluster:
            reading = self.read()
            return Fleet({reading.node.snapshot.name: use(reading)})
        gc.set_threshold(50_000)  # A node's objects are freed by their counts once it is done.
        with ExitStack() as stack:
            bar = _progress_bar()
            task = bar.add_task("Reading nodes", total=None)

            def on_progress(done: int, total: int) -> None:
                bar.update(task, completed=done, total=total)
                if done == 1:  # Any earlier, the bar would be drawn over a login prompt.
                    stack.enter_context(bar)

            if self.source is not None:
                return stored.examine_all(self.source, self._given, is_wanted, use, on_progress)
            chosen = Chosen(self.names, self._selector, is_wanted)
            return asyncio.run(self.cluster.examine_all(chosen, use, on_progress))

    @cached_property
    def cluster(self) -> "Cluster":
        """The one Cluster of the whole command, so that the command logs in once."""
        from shim.kube.credentials import Credentials
        from shim.plugin.nodes.cluster import Cluster

        return Cluster(
            Credentials.of(self._settings, at_terminal=True),
            self._given,
            self._timeout,
            self._shim_namespace,
            self._wants_config,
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

"""`demo`: the real shim on a simulated node beside the kubelet that it corrects, then a burst."""

import argparse
import asyncio
import shlex
import shutil
import sys
from pathlib import Path

from rich.table import Column, Table
from rich.text import Text

from shim import api
from shim.admission.state import KubeletState, Report
from shim.base.settings import Settings
from shim.base.timing import Timing
from shim.cli import demo_burst
from shim.kubelet.client import call_once
from shim.kubelet.replies import parse_reply
from shim.model.kubelet_config import KubeletConfig, Policy
from shim.model.pods import PodKey
from shim.model.reply import Entry, Reply
from shim.model.tally import describe, tally
from shim.model.topology import Topology
from shim.plugin import output
from shim.plugin.fit import view as fit
from shim.plugin.fit.answer import ask
from shim.plugin.inspection import Inspection
from shim.plugin.nodes import local
from shim.plugin.nodes.reading import Given
from shim.plugin.zones import view as zones
from shim.plugin.zones.account import account
from shim.program import logs, signals
from shim.program.flags import resolve
from shim.server.process import serve
from shim.sim.managers import MI, Container, Pod
from shim.sim.node import Node, simulate

EXAMPLES = ("--once",)
_CONFIG = KubeletConfig.given_by(
    "the demo", policy=Policy.SINGLE_NUMA_NODE, cpu_options=frozenset()
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--once", action="store_true", help="exit after the comparison")


def run(arguments: argparse.Namespace) -> int:
    logs.configure("warning", "text")
    asyncio.run(signals.until_stopped(lambda stop: _demo(stop, once=arguments.once)))
    return 0


async def _demo(stop: asyncio.Event, *, once: bool) -> None:
    async with simulate() as node:
        settings = resolve(node.flags, environ={})
        job = _start_pods(node)
        shim = asyncio.create_task(serve(settings, stop, Timing()))
        try:
            while not settings.listen.exists():
                if (await asyncio.wait([shim], timeout=0.02))[0]:
                    return
            for pod in job:
                node.finish(pod)
            seen = await _compare(settings, finished=len(job) + 1)
            _show_a_burst(seen.kubelet_state)
            if not once:
                _invite(node, settings)
                await asyncio.wait([shim])
        finally:
            stop.set()
            await shim


def _start_pods(node: Node) -> list[Pod]:
    node.run(Pod("web", (Container(cpus=2, memory=256 * MI),)))
    fetch = Container("fetch", cpus=6, memory=256 * MI, role="init")
    node.run(Pod("loader", (fetch, Container(cpus=2, memory=256 * MI)), zones=(1,)))
    node.reject(Pod("greedy", (Container(cpus=6, memory=256 * MI),)), "TopologyAffinityError")
    work = (Container("work", memory=768 * MI),)
    return [node.run(Pod(name, work)) for name in ("job-1", "job-2")]


async def _compare(settings: Settings, *, finished: int) -> Inspection:
    kubelet = parse_reply(await call_once(settings.kubelet_socket, api.LIST))
    for _ in range(100):  # The news of the Job's end is still on its way to the shim.
        shim = parse_reply(await call_once(settings.holders_socket, api.LIST))
        if len(shim.entries) == len(kubelet.entries) - finished:
            break
    node = (await local.read(settings, Given(kubelet_config=_CONFIG))).node
    greedy = node.need_pods()[PodKey("default", "greedy")]
    output.show(
        Text(
            "A simulated node with two NUMA zones. A Job's two pods have just finished, and the "
            "init container of 'loader' took six CPUs, of which its app reuses two.\n"
        ),
        _side_by_side(kubelet, shim, node.topology),
        Text("\nWhat an exporter makes of that:\n"),
        zones.picture(account(node)),
        Text("\nWhy the kubelet rejected 'greedy', though it says that zone 1 has its six CPUs:\n"),
        *fit.picture(ask(node, greedy, with_changes=True)),
    )
    return node


def _show_a_burst(state: KubeletState) -> None:
    empty = state.without([pod.key for pod in state.active_pods])
    output.show(
        Text(
            "\nTwelve pods come at once to three empty nodes, whose zones have 7 and 8 CPUs. "
            "A simulated kubelet admits or rejects each pod that is sent to it:\n"
        ),
        demo_burst.table(Report(empty, _CONFIG, pods_version=0)),
    )


def _side_by_side(kubelet: Reply, shim: Reply, topology: Topology) -> Table:
    def holdings(entry: Entry | None) -> Text:
        return output.lines(
            describe(tally([entry.holdings], topology)) or ["nothing"] if entry else ["not listed"]
        )

    table = output.table(Column("POD"), Column("THE KUBELET SAYS"), Column("THE SHIM SAYS"))
    for key, entry in sorted(kubelet.by_key.items()):
        table.add_row(output.plain(key.name), holdings(entry), holdings(shim.by_key.get(key)))
    return table


def _invite(node: Node, settings: Settings) -> None:
    sockets = settings.holders_socket, settings.kubelet_socket
    shim, kubelet = (shlex.quote(f"unix://{socket}") for socket in sockets)
    flags = [f"--{name.replace('_', '-')}={shlex.quote(v)}" for name, v in node.flags.items()]
    script = shutil.which(sys.argv[0])  # In a virtual environment, it is on no other shell's PATH.
    program = shlex.quote(str(Path(script).absolute())) if script else "podresources-shim"
    print(
        "\nThe sockets are open until you press Ctrl-C. In another terminal, try:\n",
        f"  knit podres -R {kubelet} list",
        f"  knit podres -R {shim} list",
        f"  grpcurl -plaintext {shim} v1.PodResourcesLister/List",
        " \\\n    ".join([f"  {program} pods", *flags]),
        sep="\n",
        flush=True,
    )

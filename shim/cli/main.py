"""The command line. A command's module is imported only when it runs."""

import argparse
import errno
import importlib
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeVar

from shim import __version__
from shim.base.errors import FaultError, MissingInputError, UsageError
from shim.base.text import printable
from shim.cli import flags, values

_OUTPUT_FAILURES = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)
_SERVERS = ("serve", "serve-checkpoints")
_SIGPIPE = 13  # Which Windows lacks.

T = TypeVar("T")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see '{self.prog} --help'")


def _checked(read: Callable[[str], T]) -> Callable[[str], T]:
    def convert(text: str) -> T:
        try:
            return read(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"it cannot be {text[:120]!r}: {error}") from None

    return convert


def build_parser() -> _Parser:
    # Abbreviations would turn every new flag into a breaking change.
    as_plugin = "kubectl-podresources" in sys.argv[0]
    parser = _Parser(
        prog="kubectl podresources" if as_plugin else "podresources-shim",
        description="Serves the kubelet's podresources API, corrected.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"podresources-shim {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> _Parser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    def inspection(name: str, summary: str, *, many: bool = True) -> _Parser:
        sub = command(name, summary)
        sub.add_argument("-o", "--output", choices=["table", "json"], default="table")
        where = sub.add_argument_group("what to read, if not the node that this runs on")
        one_of = where.add_mutually_exclusive_group()
        one_of.add_argument(
            "--from",
            dest="source",
            metavar="SNAPSHOT",
            help="a snapshot: a directory, a tar file, or - for stdin",
        )
        one_of.add_argument(
            "--node",
            type=_checked(values.node_name),
            help="this node, through the shim's pod there",
        )
        if many:
            one_of.add_argument("--all-nodes", action="store_true", help="every node")
            where.add_argument("-l", "--selector", help="the nodes with these labels")
        where.add_argument(
            "--timeout",
            type=_checked(values.duration),
            default="60s",
            metavar="DURATION",
            help="how long to wait for each node (default: 60s)",
        )
        sub.set_defaults(all_nodes=False, selector=None)
        flags.add_flags(sub, "the live node", flags.INSPECT_FLAGS)
        return sub

    serve = command("serve", "proxy the kubelet's socket and correct its replies")
    flags.add_flags(serve, "settings", flags.SERVE_FLAGS)

    reader = command("serve-checkpoints", "hand the kubelet's checkpoints to a shim beside it")
    flags.add_flags(reader, "settings", flags.READER_FLAGS)

    demo = command("demo", "run the shim on a simulated node; needs no cluster and no root")
    demo.add_argument("--once", action="store_true", help="exit after the comparison")

    zones = inspection("zones", "show what each NUMA zone really has free")
    zones.add_argument("-w", "--watch", action="store_true", help="redraw every 2 s")

    pods = inspection("pods", "show what each pod holds, and what the shim does with it")
    pods.add_argument("pod", nargs="?", metavar="POD", help="only this NAME or NAMESPACE/NAME")
    pods.add_argument("-n", "--namespace", help="only this namespace")

    doctor = inspection("doctor", "find what is wrong with the node; exits 1 if anything is")
    doctor.add_argument(
        "--ignore", action="append", default=[], metavar="CHECK", help="leave out this check"
    )
    doctor.add_argument(
        "--fail-on",
        choices=["warning", "critical"],
        help="exit 1 only for findings this severe that the shim does not correct",
    )

    fit = inspection("fit", "say whether the kubelet would admit a pod; exits 1 if not")
    fit.add_argument("pod", nargs="?", metavar="POD", help="a Pending or rejected pod")
    fit.add_argument("-n", "--namespace", help="the namespace of POD")
    fit.add_argument(
        "-f", "--filename", dest="file", metavar="FILE", help="a manifest; - for stdin"
    )
    fit.add_argument(
        "--topology-policy",
        choices=["none", "best-effort", "restricted", "single-numa-node"],
        help="the kubelet's topologyManagerPolicy (default: as the exporter has published it)",
    )
    fit.add_argument("--topology-scope", choices=["container", "pod"], help="likewise, its scope")
    fit.add_argument(
        "--full-pcpus-only", action="store_true", help="the CPU manager has this policy option"
    )

    snapshot = inspection(
        "snapshot", "save what the other commands read, for a bug report", many=False
    )
    snapshot.add_argument("target", metavar="DIR", help="a new directory, or - for tar on stdout")
    return parser


def _on_sigterm(command: str) -> Callable[..., None]:
    """What happens until the command handles the signal itself."""
    if command in _SERVERS:  # Nothing needs cleaning up yet, and an import can swallow SystemExit.
        return lambda *_: os._exit(0)
    return lambda *_: sys.exit(0 if command == "demo" else 128 + signal.SIGTERM)


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Its C core would log past our formatter.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    elif sys.stdout is None:  # Closed by the caller. Writing to this fails as it would to that.
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    try:
        arguments = build_parser().parse_args(argv)
        if getattr(arguments, "selector", None) is not None and (
            arguments.node or arguments.source
        ):
            raise UsageError("-l chooses among all nodes; drop it, or drop --node and --from")
        signal.signal(signal.SIGTERM, _on_sigterm(arguments.command))
        module = importlib.import_module(f"shim.cli.commands.{arguments.command.replace('-', '_')}")
        status: int = module.run(arguments)
        sys.stdout.flush()
        return status
    except MissingInputError as error:
        print(f"podresources-shim: nothing to show: {printable(error)}", file=sys.stderr)
        return 2
    except (UsageError, FaultError) as error:
        print(f"podresources-shim: {printable(error)}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        if error.filename or error.errno not in _OUTPUT_FAILURES:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        if isinstance(error, BrokenPipeError):
            return 128 + _SIGPIPE
        message = f"cannot write the output: {error}; send it somewhere else"
        print(f"podresources-shim: {printable(message)}", file=sys.stderr)
        return 1

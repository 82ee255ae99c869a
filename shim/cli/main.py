"""The command line. A command's module is imported only when it runs."""

import argparse
import errno
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from shim import __version__
from shim.cli import settings
from shim.cli.text import printable
from shim.errors import FaultError, UsageError

_OUTPUT_FAILURES = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see '{self.prog} --help'")


def _parser() -> _Parser:
    # Abbreviations would turn every new flag into a breaking change.
    parser = _Parser(
        prog="podresources-shim",
        description="Serves the kubelet's podresources API, corrected.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> _Parser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    def inspection(name: str, summary: str) -> _Parser:
        sub = command(name, summary)
        sub.add_argument("-o", "--output", choices=["table", "json"], default="table")
        sub.add_argument(
            "--from",
            dest="source",
            metavar="SNAPSHOT",
            help="read a snapshot in place of this node: a directory, a tar file, or - for stdin",
        )
        settings.add_flags(sub, "the live node", settings.INSPECT_FLAGS)
        return sub

    serve = command("serve", "proxy the kubelet's socket and correct its replies")
    settings.add_flags(serve, "settings", settings.SERVE_FLAGS)

    demo = command("demo", "run the shim on a simulated node; needs no cluster and no root")
    demo.add_argument("--once", action="store_true", help="exit after the comparison")

    zones = inspection("zones", "show what each NUMA zone really has free")
    zones.add_argument("-w", "--watch", action="store_true", help="redraw every 2 s")

    pods = inspection("pods", "show what each pod holds, and what the shim does with it")
    pods.add_argument("pod", nargs="?", metavar="POD", help="only this NAME or NAMESPACE/NAME")
    pods.add_argument("-n", "--namespace", help="only this namespace")

    inspection("doctor", "find what is wrong with the node; exits 1 if anything is")

    snapshot = inspection("snapshot", "save what the other commands read, for a bug report")
    snapshot.add_argument("target", metavar="DIR", help="a new directory, or - for tar on stdout")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Its C core would log past our formatter.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    elif sys.stdout is None:  # Closed by the caller. Writing to this fails as it would to that.
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    try:
        arguments = _parser().parse_args(argv)
        # Until a command handles SIGTERM itself, it unwinds, and so cleans up.
        stopped = 0 if arguments.command in ("serve", "demo") else 128 + signal.SIGTERM
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(stopped))
        status: int = importlib.import_module(f"shim.cli.{arguments.command}").run(arguments)
        sys.stdout.flush()
        return status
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
            return 128 + signal.SIGPIPE
        message = f"cannot write the output: {error}; send it somewhere else"
        print(f"podresources-shim: {printable(message)}", file=sys.stderr)
        return 1

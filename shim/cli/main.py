"""The command line: finds the command, and turns its errors into a line and an exit status."""

import argparse
import errno
import importlib
import os
import signal
import sys
from collections.abc import Callable, Collection, Sequence
from typing import NoReturn

from shim import __version__
from shim.base.errors import FaultError, MissingInputError, UsageError
from shim.base.text import printable
from shim.cli import process

# Each module has EXAMPLES, add_arguments and run.
COMMANDS = {
    "serve": ("server.serve", "proxy the kubelet's socket and correct its replies"),
    "serve-checkpoints": (
        "server.serve_checkpoints",
        "hand the kubelet's checkpoints to a shim beside it",
    ),
    "extender": ("scheduler.command", "let a kube-scheduler place pods as the kubelets admit them"),
    "demo": ("cli.demo", "run the shim on a simulated node; needs no cluster and no root"),
    "zones": ("plugin.zones.command", "show what each NUMA zone really has free"),
    "pods": ("plugin.pods.command", "show what each pod holds, and what the shim does with it"),
    "doctor": (
        "plugin.doctor.command",
        "find what is wrong with the node; exits 1 if it needs you",
    ),
    "fit": ("plugin.fit.command", "say whether the kubelet would admit a pod; exits 1 if not"),
    "snapshot": ("plugin.snapshot", "save what the other commands read, for a bug report"),
    "version": ("cli.version", "print the version"),
}
_OUTPUT_FAILURES = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)
_TAKE_ANY_NAME = (
    "--context",
    "--kubeconfig",
    "--as",
    "-n",
    "--namespace",
    "--node",
    "--shim-namespace",
)
_SIGPIPE = 13  # Which Windows lacks.


class _Parser(argparse.ArgumentParser):
    examples: Sequence[str] = ("zones --all-nodes",)

    def format_help(self) -> str:
        lines = "".join(f"  {self.prog} {example}".rstrip() + "\n" for example in self.examples)
        return f"for example:\n{lines}\n{super().format_help()}"

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see '{self.prog} --help'")


def build_parser(loaded: Collection[str] = COMMANDS) -> _Parser:
    """Only the commands in `loaded` are imported: `serve` should not pay for tables."""
    as_plugin = "kubectl-podresources" in sys.argv[0]
    parser = _Parser(
        prog="kubectl podresources" if as_plugin else "podresources-shim",
        description="Serves the kubelet's podresources API, corrected.",
        allow_abbrev=False,  # Abbreviations would turn every new flag into a breaking change.
    )
    parser.add_argument("--version", action="version", version=f"podresources-shim {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (path, summary) in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=summary, usage="%(prog)s [FLAGS]", allow_abbrev=False
        )
        if name in loaded:
            module = importlib.import_module(f"shim.{path}")
            module.add_arguments(command)
            command.examples = module.EXAMPLES
            command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = _command_first(sys.argv[1:] if argv is None else argv)
    name = next((word for word in words if word in COMMANDS), "")
    process.prepare()
    signal.signal(signal.SIGTERM, _on_sigterm(name))
    try:
        arguments = build_parser([name]).parse_args(words)
        status: int = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except MissingInputError as error:
        return _fail(f"nothing to show: {error}", 2)
    except UsageError as error:
        return _fail(error, 2)
    except FaultError as error:
        return _fail(error, 1)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        if error.filename or error.errno not in _OUTPUT_FAILURES:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        if isinstance(error, BrokenPipeError):
            return 128 + _SIGPIPE
        return _fail(f"cannot write the output: {error}; send it somewhere else", 1)


def _command_first(words: Sequence[str]) -> Sequence[str]:
    """kubectl takes flags before the command too, as in `--context X zones`."""
    for index, word in enumerate(words):
        if word in COMMANDS and (index == 0 or words[index - 1] not in _TAKE_ANY_NAME):
            return [word, *words[:index], *words[index + 1 :]] if words[0] != "--version" else words
    return words


def _fail(message: object, status: int) -> int:
    print(f"podresources-shim: {printable(message)}", file=sys.stderr)
    return status


def _on_sigterm(command: str) -> Callable[..., None]:
    """What happens until the command handles the signal itself."""
    if command in ("serve", "serve-checkpoints", "extender"):  # An import can swallow SystemExit.
        return lambda *_: os._exit(0)
    return lambda *_: sys.exit(0 if command == "demo" else 128 + signal.SIGTERM)

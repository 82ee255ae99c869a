"""`version`: what `--version` prints, in the form that kubectl's users try first."""

import argparse

from shim import __version__
from shim.program import flags

EXAMPLES = ("",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--client", action="store_true", help="changes nothing: no shim is asked")
    flags.add(parser, "taken for the sake of aliases, and not used", flags.CONNECTING)


def run(arguments: argparse.Namespace) -> int:
    print(f"podresources-shim {__version__}")
    return 0

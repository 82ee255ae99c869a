"""`version`: what `--version` prints, in the form that kubectl's users try first."""

import argparse

from shim import __version__

EXAMPLES = ("",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s"


def run(arguments: argparse.Namespace) -> int:
    print(f"podresources-shim {__version__}")
    return 0

"""Reads a YAML or JSON file that a flag names."""

import sys
from collections.abc import Callable
from typing import TypeVar

from shim.base.errors import FormatError, UsageError
from shim.kube import yaml_stream

T = TypeVar("T")


def read(name: str, flag: str, parse: Callable[[bytes], T]) -> T:
    if name == "-" and (not sys.stdin or sys.stdin.isatty()):
        raise UsageError(f"{flag} - reads standard input; pipe a file in, or name one")
    try:
        with open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as file:
            return parse(file.read(yaml_stream.MAX_BYTES + 1))
    except OSError as error:
        raise UsageError(
            f"cannot read {name}: {error.strerror}; {flag} takes a YAML or JSON file"
        ) from None
    except FormatError as error:
        raise UsageError(
            f"cannot use {shown(name)}: {error}; {error.fix or 'give a smaller one'}"
        ) from None


def shown(name: str) -> str:
    return "standard input" if name == "-" else name

"""Settings of the whole process. Only a command's start makes them; no import does."""

import importlib.util
import io
import os
import sys

from shim.base import limits


def prepare() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Its C core would log past our formatter.
    # The JSON decoder recurses even into what it skips, and a pod's owner chooses how deep that is.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), limits.JSON_DEPTH + 1000))
    _skip_bodies_of("kubernetes", "kubernetes.aio", "kubernetes.utils")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    elif sys.stdout is None:  # The caller closed stdout. Writes to this stand-in fail too.
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")


def _skip_bodies_of(*packages: str) -> None:
    """Skip each package's __init__, which only imports all its parts, a blocking client included.

    Skipping them saves 8 MiB on every node, a tenth of the shim's memory request, and spares the
    commands that only read a snapshot half a second.
    """
    for package in packages:
        if package not in sys.modules and (spec := importlib.util.find_spec(package)):
            sys.modules[package] = importlib.util.module_from_spec(spec)

"""The one module that imports the kubernetes package."""

import importlib.util
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import Any

# These packages' bodies do nothing but import all their parts, a whole blocking client among them.
# Skipping them saves 8 MiB on every node, a tenth of the shim's memory request, and spares the
# commands that only read a snapshot half a second.
for _package in ("kubernetes", "kubernetes.aio", "kubernetes.utils"):
    if _package not in sys.modules and (_spec := importlib.util.find_spec(_package)):
        sys.modules[_package] = importlib.util.module_from_spec(_spec)

from kubernetes.utils import quantity  # noqa: E402

parse_quantity: Callable[[str], Decimal] = quantity.parse_quantity


def client_and_config() -> tuple[Any, Any]:
    """The asyncio client's two modules, which are slow to load and only partly annotated."""
    from kubernetes.aio import client, config

    return client, config

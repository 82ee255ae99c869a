"""Which pods `fit` is asked about."""

import asyncio
import sys
from pathlib import Path

from shim.base.errors import FormatError, UsageError
from shim.cli.where import Where
from shim.core.analysis.inspection import Inspection
from shim.core.model.pods import Pod, PodName
from shim.core.model.snapshot import PODS
from shim.formats import manifests

_PIPE_IT = "pipe in its manifest: kubectl get pod NAME -o yaml | podresources-shim fit -f - ..."


def pods_in_file(name: str, nodes: Where) -> list[Pod]:
    if name == "-" and (nodes.source == "-" or not sys.stdin or sys.stdin.isatty()):
        raise UsageError("-f - needs standard input to itself; pipe a manifest in, or name a file")
    try:
        with (
            open(sys.stdin.fileno(), "rb", closefd=False)
            if name == "-"
            else Path(name).open("rb") as file
        ):
            return manifests.parse(file.read(manifests.MAX_BYTES + 1))
    except OSError as error:
        raise UsageError(
            f"cannot read {name}: {error.strerror}; -f takes a YAML or JSON file"
        ) from None
    except FormatError as error:
        place = "standard input" if name == "-" else name
        raise UsageError(
            f"cannot use {place}: {error}; {error.fix or 'give one workload'}"
        ) from None


def named_pod(name: PodName, nodes: Where, node: Inspection | None) -> Pod:
    """One that no node has been chosen for is known to the API server alone."""
    pod = _on_node(name, node) if node else None
    if not pod and nodes.source is not None:
        raise UsageError(f"the snapshot's {PODS} has no pod {name.text}; {_PIPE_IT}")
    pod = pod or asyncio.run(nodes.cluster().get_pod(name.key))
    if not pod:
        raise UsageError(f"there is no pod {name.key}; name it as NAMESPACE/NAME, or pass -f FILE")
    if not pod.spec.complete:
        raise UsageError(f"what {pod.key} asks for is not in the snapshot; {_PIPE_IT}")
    return pod


def _on_node(name: PodName, node: Inspection) -> Pod | None:
    found = [pod for key, pod in (node.snapshot.pods or {}).items() if name.matches(key)]
    if len(found) > 1:
        raise UsageError(f"several namespaces have a pod {name.text}; pass -n NAMESPACE")
    if found and found[0].phase == "Running":
        raise UsageError(
            f"{found[0].key} runs on this node already; for one more like it, {_PIPE_IT}"
        )
    return found[0] if found else None

"""Which pods `fit` is asked about."""

import asyncio
import os
from pathlib import Path

from shim.base.errors import UsageError
from shim.cli import files
from shim.cli.where import Where
from shim.core.analysis.inspection import Inspection
from shim.core.model.pods import Pod, PodName
from shim.core.model.snapshot import PODS
from shim.core.model.units import first_few
from shim.formats import manifests
from shim.formats.manifests import Manifest

_PIPE_IT = "pipe in its manifest: kubectl get pod NAME -o yaml | podresources-shim fit -f - ..."


def read_manifests(names: list[str]) -> Manifest:
    paths = [file for name in dict.fromkeys(names) for file in _files_in(name)]
    everything = Manifest([], [])
    for file in paths:
        manifest = files.read(file, "-f", manifests.parse)
        everything.pods.extend(manifest.pods)
        everything.unjudged.extend(manifest.unjudged)
        if len(everything.pods) > manifests.MAX_PODS:
            raise UsageError(
                f"the files are past the limit of {manifests.MAX_PODS} pods; give fewer"
            )
    if everything.unjudged and not everything.pods:
        raise UsageError(unjudged_line(everything.unjudged))
    if not everything.pods:
        raise UsageError(
            f"cannot use {files.shown(names[0])}: it has no pod; give a Pod or a workload"
        )
    return everything


def unjudged_line(objects: list[str]) -> str:
    return (
        f"Not judged, for want of a pod template: {first_few(objects, 5)}. If that starts a pod,"
        " ask about the pod instead."
    )


def _files_in(name: str) -> list[str]:
    """A directory is read as kubectl reads it: these kinds of file, and no folder within."""
    if name in ("", "-") or not os.path.isdir(name):  # noqa: PTH112
        return [name]
    found = [path for suffix in ("json", "yaml", "yml") for path in Path(name).glob(f"*.{suffix}")]
    return sorted(str(path) for path in found if path.is_file())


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

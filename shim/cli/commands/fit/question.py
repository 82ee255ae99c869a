"""Which pods `fit` is asked about."""

import os
from pathlib import Path
from typing import NoReturn

from shim.base.errors import UsageError
from shim.cli import files
from shim.cli.where import Where
from shim.core.analysis.inspection import Inspection
from shim.core.model.pods import Binding, Pod, PodName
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


def named_pod(name: PodName, nodes: Where) -> tuple[Binding, Inspection | None]:
    """With its node, unless it is asked about on many."""
    binding = None
    if nodes.is_open or nodes.is_many:
        binding = nodes.find(name) or _no_such_pod(name)
    if binding and nodes.is_many:
        return binding, None
    node = nodes.read().node
    node.need_reply()
    pod = _known_to(node, name, uid=binding.pod.uid if binding else None)
    if pod:
        binding = Binding(pod, node.snapshot.name, "")
    elif nodes.source is not None:
        raise UsageError(f"the snapshot's {PODS} has no pod {name.text}; {_PIPE_IT}")
    binding = binding or nodes.find(name) or _no_such_pod(name)
    if not binding.pod.spec.complete:
        raise UsageError(f"what {binding.pod.key} asks for is not in the snapshot; {_PIPE_IT}")
    return binding, node


def _known_to(node: Inspection, name: PodName, *, uid: str | None) -> Pod | None:
    """A rejected pod that has been deleted is still in the shim's records."""
    pods = {each.pod.key: each.pod for each in node.snapshot.rejections}
    pods.update(node.snapshot.pods or {})
    found = [pod for key, pod in pods.items() if name.matches(key) and uid in (None, pod.uid)]
    if len(found) > 1:
        raise UsageError(f"several namespaces have a pod {name.text}; pass -n NAMESPACE")
    return found[0] if found else None


def _no_such_pod(name: PodName) -> NoReturn:
    raise UsageError(
        f"there is no pod {name.key}; name it as NAMESPACE/NAME, or pass -f FILE, or for one that"
        " was rejected and deleted, --node"
    )

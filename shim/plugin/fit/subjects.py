"""Which pods `fit` is asked about."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

from shim.base import extender
from shim.base.errors import UsageError
from shim.model.pods import Binding, Pod, PodKey, PodName
from shim.model.units import first_few
from shim.model.unjudged import Topic, Unjudged
from shim.model.workloads import Workload
from shim.plugin import files
from shim.plugin.inspection import Inspection
from shim.plugin.manifests import workload_files
from shim.plugin.nodes.reading import Reserved
from shim.plugin.where import Where
from shim.snapshots.snapshot import PODS

_SPELLINGS = {  # The kinds as kubectl takes them, and prints them with -o name.
    "deployments": ("deploy", "deployment", "deployment.apps"),
    "statefulsets": ("sts", "statefulset", "statefulset.apps"),
    "replicasets": ("rs", "replicaset", "replicaset.apps"),
    "daemonsets": ("ds", "daemonset", "daemonset.apps"),
    "jobs": ("job", "job.batch"),
    "cronjobs": ("cj", "cronjob", "cronjob.batch"),
}
_RESOURCES = {word: name for name, words in _SPELLINGS.items() for word in (name, *words)}
_PIPE_IT = "pipe in its manifest: kubectl get pod NAME -o yaml | podresources-shim fit -f - ..."


class Subject(NamedTuple):
    workloads: list[Workload]
    scheduler_message: str = ""
    node: Inspection | None = None  # Set if the node had to be read to find the pod.
    waits_for: str = ""  # Why no scheduler has tried to place the pod.
    not_judged: Sequence[Unjudged] = ()  # What is not judged of the files as a whole.
    reserved: Reserved | None = None  # Set if the scheduler's message tells of a reservation.


def in_files(names: list[str], namespace: str | None, nodes: Where) -> Subject:
    paths = [file for name in dict.fromkeys(names) for file in _files_in(name)]
    parse = partial(workload_files.parse, namespace=nodes.namespace(namespace))
    workloads, unjudged, policies = list[Workload](), list[str](), list[str]()
    for file in paths:
        manifest = files.read(file, "-f", parse)
        workloads += manifest.workloads
        unjudged += manifest.unjudged
        policies += manifest.policies
        if len(workloads) > workload_files.MAX_PODS:
            raise UsageError(
                f"the files are past the limit of {workload_files.MAX_PODS} pods; give fewer"
            )
    if not workloads:
        no_pod = f"cannot use {files.shown(names[0])}: it has no pod; give a Pod or a workload"
        raise UsageError(_unjudged_line(unjudged) if unjudged else no_pod)
    for key in (each.pod.key for each in workloads):
        if namespace not in (None, key.namespace):
            raise UsageError(f"{key} is not in the namespace {namespace}; drop -n")
    others = [f"the pods that {first_few(unjudged, 5)} may start"] if unjudged else []
    if policies:
        others.append(f"what {first_few(policies, 5)} will change")
    if len(workloads) > 1:
        others.append("the room that the other templates take, since each is judged apart")
    return Subject(workloads, not_judged=[Unjudged(Topic.OTHER_OBJECTS, each) for each in others])


def named(text: str, namespace: str | None, nodes: Where) -> Subject:
    """The workload or pod that the text names. What looks like a kind may be a namespace."""
    kind, _, name = text.partition("/")
    if not name or kind.lower() not in _RESOURCES:
        return _pod(PodName(text, namespace), nodes)
    try:
        return _workload(_RESOURCES[kind.lower()], name, namespace, nodes)
    except UsageError:
        with suppress(UsageError):
            return _pod(PodName(text, namespace), nodes)
        raise


def _workload(resource: str, name: str, namespace: str | None, nodes: Where) -> Subject:
    if nodes.source is not None:
        raise UsageError(f"a snapshot has no {resource}; pass the manifest with -f")
    key = PodKey(nodes.namespace(namespace), name)
    workload = asyncio.run(nodes.cluster.get_workload(resource, key))
    if not workload:
        raise UsageError(f"the namespace {key.namespace} has no {resource}/{name}; see -n")
    nodes.is_many |= nodes.is_open
    return Subject([workload])


def one_more(pod: Pod) -> Pod:
    """A pod that has its place is asked about as if another like it came."""
    return replace(pod, uid="", phase="Pending", statuses=()) if pod.admitted else pod


def _unjudged_line(objects: list[str]) -> str:
    return (
        f"Not judged, for want of a pod template: {first_few(objects, 5)}. If that starts a pod,"
        " ask about the pod instead."
    )


def _files_in(name: str) -> list[str]:
    """The files that -f names. As with kubectl, a directory gives its own JSON and YAML files."""
    if name in ("", "-") or not os.path.isdir(name):  # noqa: PTH112
        return [name]
    found = [path for suffix in ("json", "yaml", "yml") for path in Path(name).glob(f"*.{suffix}")]
    return sorted(str(path) for path in found if path.is_file())


def _pod(name: PodName, nodes: Where) -> Subject:
    binding, node = _binding(name, nodes)
    is_here = node is not None and node.snapshot.name == binding.node
    workload = (
        Workload(binding.pod) if is_here else Workload(one_more(binding.pod), binding.constraints)
    )
    subject = Subject([workload], binding.scheduler_message, node, binding.waits_for)
    if extender.RESERVED_FOR in binding.scheduler_message:
        return subject._replace(reserved=asyncio.run(nodes.cluster.reserved_room(binding.pod.uid)))
    return subject


def _binding(name: PodName, nodes: Where) -> tuple[Binding, Inspection | None]:
    """The named pod's binding, and its node unless the question is about many nodes."""
    binding = node = None
    if nodes.is_many and nodes.source is not None:
        node = _snapshot_with(name, nodes)
    elif nodes.is_open or nodes.is_many:
        binding = nodes.find(name) or _no_such_pod(name)
    if binding and nodes.is_many:
        return binding, None
    node = node or nodes.read().node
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


def _snapshot_with(name: PodName, nodes: Where) -> Inspection:
    fleet = nodes.examine_all(lambda node: node if _known_to(node, name, uid=None) else None)
    found = {node_name: node for node_name, node in fleet.done.items() if node}
    if len(found) > 1:
        which = first_few(list(found), 3)
        raise UsageError(f"{which} each have a pod {name.text}; pass -n, or name one snapshot")
    if not found:
        raise UsageError(f"no snapshot that was read in {nodes.source} has {name.text}; {_PIPE_IT}")
    return next(iter(found.values()))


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

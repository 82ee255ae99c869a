"""The pods in a manifest: bare, in a List, or in the templates of any workload."""

import re
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from shim.base.errors import FormatError
from shim.core.model.constraints import DAEMON_SET_TOLERATIONS
from shim.core.model.pods import Pod, PodKey
from shim.core.model.workloads import Workload
from shim.formats import constraints, written_specs, yaml_stream
from shim.formats.written_specs import Fields, mapping, mistake

MAX_PODS = 100
_MAX_DEPTH = 12  # At which a pod template is looked for.
_MAX_NAME = 253
_BELONG_IN_A_SPEC = ("resources", "initContainers", "containers")
_WORKLOADS = {
    *("Pod", "PodTemplate", "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"),
    *("ReplicationController", "Job", "CronJob"),
}


class Manifest(NamedTuple):
    workloads: list[Workload]
    unjudged: list[str]  # Other projects' objects with no pod template. They may start pods.

    @property
    def pods(self) -> list[Pod]:
        return [each.pod for each in self.workloads]


class _Template(NamedTuple):
    spec: Fields
    path: str
    label: str  # What tells it from the workload's other templates.
    parents: tuple[Fields, ...]  # The objects around it, the innermost last.

    @property
    def owner(self) -> Fields:
        return self.parents[-1] if self.parents else {}


def parse(data: bytes, namespace: str = "default") -> Manifest:
    """`namespace` is for objects that name none."""
    manifest = Manifest([], [])
    documents = [document for document in yaml_stream.load(data) if document]
    for number, document in enumerate(documents, 1):
        try:
            _add(document, "", namespace, manifest)
        except FormatError as error:
            where = f"document {number}: " if len(documents) > 1 else ""
            raise FormatError(f"{where}{error}", fix=error.fix) from None
    return manifest


def _add(document: object, path: str, namespace: str, manifest: Manifest) -> None:
    if not isinstance(document, dict):
        raise mistake(path or "the document", "is not an object", "give a Kubernetes manifest")
    if isinstance(document.get("items"), list) and path.count(".") < _MAX_DEPTH:
        for index, item in enumerate(document["items"]):
            _add(item, f"{path}items[{index}].", namespace, manifest)
        return
    metadata, kind = mapping(document.get("metadata"), f"{path}metadata"), _text(document, "kind")
    name = _text(metadata, "name") or _text(metadata, "generateName") or "pod"
    templates = list(_templates(document, (), path, "", 0))
    if not templates and kind in _WORKLOADS:
        fix = "check the spelling and the indentation of 'containers'"
        raise mistake(f"{path}spec", "has no pod with containers", fix)
    if not templates and "spec" in document and _is_custom(_text(document, "apiVersion")):
        manifest.unjudged.append(f"{kind} {name}")
    if len(manifest.workloads) + len(templates) > MAX_PODS:
        raise FormatError(f"it is past the limit of {MAX_PODS} pods", fix="split it")
    for template, suffix in zip(templates, _suffixes(templates), strict=True):
        key = PodKey(_text(metadata, "namespace") or namespace, name + suffix)
        spec = written_specs.read(template.spec, template.path)
        pod = Pod(key, uid=_text(metadata, "uid"), phase="Pending", spec=spec)
        manifest.workloads.append(_workload(pod, kind, _text(metadata, "name"), template))


def _workload(pod: Pod, kind: str, name: str, template: _Template) -> Workload:
    where = constraints.of_written_spec(template.spec, template.path)
    if not (kind == "Pod" and pod.uid):  # One from the cluster has a node because it was bound.
        where = where._replace(node_name=_text(template.spec, "nodeName"))
    selector = _selector(kind, name, template)
    if kind == "DaemonSet":
        where = where._replace(tolerations=where.tolerations + DAEMON_SET_TOLERATIONS)
        return Workload(pod, where, None, selector, one_per_node=True)
    is_known = kind in ("", *_WORKLOADS) or "replicas" in template.owner
    return Workload(pod, where, _replicas(template), selector, is_count_known=is_known)


def _replicas(template: _Template) -> int:
    """How many run at once. One that is scaled to 0 is asked about as if it wanted one."""

    def number(fields: Fields, name: str, default: int) -> int:
        found = fields.get(name)
        if found is not None and not re.fullmatch("[0-9]{1,9}", str(found)):
            cause = f"has {str(found)[:40]!r} as its {name}"
            raise mistake(f"the owner of {template.path}", cause, "write a number such as 3")
        return default if found is None else int(found)

    parallelism = number(template.owner, "parallelism", 1)
    at_once = min(parallelism, number(template.owner, "completions", parallelism))
    return max(1, at_once * prod(number(each, "replicas", 1) for each in template.parents))


def _selector(kind: str, name: str, template: _Template) -> str:
    if kind == "Job":
        return f"job-name={name}" if name else ""
    found = template.owner.get("selector")
    is_known = kind in _WORKLOADS and found is not None
    return constraints.label_selector(found, "spec.selector") if is_known else ""


def _templates(
    value: object, parents: tuple[Fields, ...], path: str, label: str, depth: int
) -> Iterator[_Template]:
    """Each `spec` with containers, wherever it is: so other projects' workloads read too."""
    if depth < _MAX_DEPTH and isinstance(value, dict):
        for name, inner in value.items():
            if name == "spec" and isinstance(inner, dict) and "containers" in inner:
                written_specs.refuse_stray(value, _BELONG_IN_A_SPEC, path)
                yield _Template(inner, f"{path}spec", label, parents)
            elif name not in ("metadata", "status") and isinstance(inner, dict | list):
                step = str(name)[:_MAX_NAME]
                inner_label = label if name in ("spec", "template") else step
                yield from _templates(
                    inner, (*parents, value), f"{path}{step}.", inner_label, depth + 1
                )
    elif depth < _MAX_DEPTH and isinstance(value, list):
        for index, inner in enumerate(value):
            if inner and isinstance(inner, dict):
                name = _text(inner, "name") or _text(inner, "groupName") or str(index)
                yield from _templates(inner, parents, f"{path[:-1]}[{index}].", name, depth + 1)


def _suffixes(templates: list[_Template]) -> list[str]:
    labels = [each.label for each in templates]
    if len(labels) == 1:
        return [""]
    if len(set(labels)) < len(labels):
        labels = [each.path for each in templates]
    return [f"[{label}]" for label in labels]


def _is_custom(api_version: str) -> bool:
    group = api_version.rpartition("/")[0]
    return "." in group and not group.endswith(".k8s.io")


def _text(fields: Fields, name: str) -> str:
    value = fields.get(name)
    return value[:_MAX_NAME] if isinstance(value, str) else ""

"""The pods in a manifest: bare, in a List, or in the templates of any workload."""

from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from shim.base.errors import FormatError
from shim.kube import constraints, yaml_stream
from shim.model.constraints import DAEMON_SET_TOLERATIONS, Expression
from shim.model.pods import Pod, PodKey
from shim.model.workloads import Workload
from shim.plugin.manifests import counts, templates, written_specs
from shim.plugin.manifests.written_specs import Fields, mapping, mistake

MAX_PODS = 100
_MAX_DEPTH = 12  # How deep a pod template is looked for.
_MAX_NAME = 253
_BELONG_IN_A_SPEC = ("resources", "initContainers", "containers")
_WORKLOADS = {
    *("Pod", "PodTemplate", "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"),
    *("ReplicationController", "Job", "CronJob"),
}
_ACT_ON_PODS = ("LimitRange", "ResourceQuota", "HorizontalPodAutoscaler")


class Manifest(NamedTuple):
    workloads: list[Workload]
    unjudged: list[str]  # Other projects' objects with no pod template. They may start pods.
    policies: list[str]  # Objects that will change or limit pods, once they are applied.

    @property
    def pods(self) -> list[Pod]:
        return [each.pod for each in self.workloads]


class _Template(NamedTuple):
    spec: Fields
    path: str
    label: str  # What tells it from the workload's other templates.
    parents: tuple[Fields, ...]  # The objects around it, the innermost last.
    keys: tuple[Any, ...]  # From the document to the object that has the spec.

    @property
    def owner(self) -> Fields:
        return self.parents[-1] if self.parents else {}


def parse(data: bytes, namespace: str = "default") -> Manifest:
    """`namespace` is for objects that name none."""
    manifest = Manifest([], [], [])
    both = zip(yaml_stream.load(data), yaml_stream.load(data, typed=True), strict=True)
    documents = [(document, typed) for document, typed in both if document]
    for number, (document, typed) in enumerate(documents, 1):
        try:
            _add(document, typed, "", namespace, manifest)
        except FormatError as error:
            where = f"document {number}: " if len(documents) > 1 else ""
            raise FormatError(f"{where}{error}", fix=error.fix) from None
    return manifest


def _add(document: object, typed: Any, path: str, namespace: str, manifest: Manifest) -> None:
    if not isinstance(document, dict):
        raise mistake(path or "the document", "is not an object", "give a Kubernetes manifest")
    if isinstance(document.get("items"), list) and path.count(".") < _MAX_DEPTH:
        for index, item in enumerate(document["items"]):
            _add(item, typed["items"][index], f"{path}items[{index}].", namespace, manifest)
        return
    metadata, kind = mapping(document.get("metadata"), f"{path}metadata"), _text(document, "kind")
    name = _text(metadata, "name") or _text(metadata, "generateName") or "pod"
    found = list(_templates(document, (), (), path, ""))
    if not found and kind in _WORKLOADS:
        fix = "check the spelling and the indentation of 'containers'"
        raise mistake(f"{path}spec", "has no pod with containers", fix)
    if not found and "spec" in document and _is_custom(_text(document, "apiVersion")):
        manifest.unjudged.append(f"{kind} {name}")
    if kind in _ACT_ON_PODS:
        manifest.policies.append(f"{kind} {name}")
    if len(manifest.workloads) + len(found) > MAX_PODS:
        raise FormatError(f"it is past the limit of {MAX_PODS} pods", fix="split it")
    for template, suffix in zip(found, _suffixes(found), strict=True):
        key = PodKey(_text(metadata, "namespace") or namespace, name + suffix)
        spec = written_specs.read(template.spec, template.path)
        pod = Pod(key, uid=_text(metadata, "uid"), phase="Pending", spec=spec)
        manifest.workloads.append(_workload(pod, kind, template, document, typed))


def _workload(pod: Pod, kind: str, template: _Template, document: Fields, typed: Any) -> Workload:
    is_admitted = kind == "Pod" and bool(pod.uid)
    where = constraints.of_written_spec(template.spec, template.path, is_admitted=is_admitted)
    written, claims = reduce(getitem, template.keys, typed), _claim_templates(template.owner)
    if claims:
        where = where._replace(unjudged=(*where.unjudged, constraints.VOLUME_CLAIMS))
    if not is_admitted:  # A pod from the cluster has a nodeName because it was bound.
        where = where._replace(node_name=_text(template.spec, "nodeName"))
    if kind == "DaemonSet":
        where = where._replace(tolerations=where.tolerations + DAEMON_SET_TOLERATIONS)
    completions, succeeded = counts.completions(document) if kind == "Job" else (None, 0)
    as_pod = templates.as_pod(written, claims)
    labels = mapping(as_pod["metadata"].get("labels"), "its pod's labels")
    return Workload(
        pod,
        where,
        replicas=None if kind == "DaemonSet" else counts.replicas(template.parents, template.path),
        kind=kind,
        labels={name: str(value) for name, value in labels.items()},
        selector=_selector(kind, document, template),
        strategy=counts.strategy(kind, template.owner, template.path),
        completions=completions,
        succeeded=succeeded,
        is_count_known=kind in ("", *_WORKLOADS),
        template=None if is_admitted else as_pod,
    )


def _claim_templates(owner: Fields) -> list[str]:
    found = owner.get("volumeClaimTemplates")
    if not isinstance(found, list | None):
        raise mistake("volumeClaimTemplates", "is not a list", "begin each claim with '-'")
    claims = (mapping(each, "volumeClaimTemplates") for each in found or ())
    return [_text(mapping(each.get("metadata"), "a claim's metadata"), "name") for each in claims]


def _selector(kind: str, document: Fields, template: _Template) -> tuple[Expression, ...]:
    if kind == "Job":
        name = _text(document.get("metadata") or {}, "name")
        return (Expression("job-name", "In", (name,)),) if name else ()
    found = template.owner.get("selector")
    is_known = kind in _WORKLOADS and found is not None
    return constraints.selector(found, "spec.selector") if is_known else ()


def _templates(
    value: object, parents: tuple[Fields, ...], keys: tuple[Any, ...], path: str, label: str
) -> Iterator[_Template]:
    """Each `spec` with containers, wherever it is, so that other projects' workloads read too."""
    if len(keys) < _MAX_DEPTH and isinstance(value, dict):
        for name, inner in value.items():
            if name == "spec" and isinstance(inner, dict) and "containers" in inner:
                written_specs.refuse_stray(value, _BELONG_IN_A_SPEC, path)
                yield _Template(inner, f"{path}spec", label, parents, keys)
            elif name not in ("metadata", "status") and isinstance(inner, dict | list):
                step = str(name)[:_MAX_NAME]
                inner_label = label if name in ("spec", "template") else step
                yield from _templates(
                    inner, (*parents, value), (*keys, name), f"{path}{step}.", inner_label
                )
    elif len(keys) < _MAX_DEPTH and isinstance(value, list):
        for index, inner in enumerate(value):
            if inner and isinstance(inner, dict):
                name = _text(inner, "name") or _text(inner, "groupName") or str(index)
                yield from _templates(
                    inner, parents, (*keys, index), f"{path[:-1]}[{index}].", name
                )


def _suffixes(found: list[_Template]) -> list[str]:
    labels = [each.label for each in found]
    if len(labels) == 1:
        return [""]
    if len(set(labels)) < len(labels):
        labels = [each.path for each in found]
    return [f"[{label}]" for label in labels]


def _is_custom(api_version: str) -> bool:
    group = api_version.rpartition("/")[0]
    return "." in group and not group.endswith(".k8s.io")


def _text(fields: Fields, name: str) -> str:
    value = fields.get(name)
    return value[:_MAX_NAME] if isinstance(value, str) else ""

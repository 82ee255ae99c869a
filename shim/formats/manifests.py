"""Pods from manifests as people write them: YAML or JSON, bare or in any workload's template."""

from collections.abc import Iterator
from decimal import Decimal
from difflib import get_close_matches
from typing import Any

import yaml

from shim.base import limits
from shim.base.errors import FormatError, TooLargeError
from shim.core.model.pods import Container, Pod, PodKey, PodSpec, Resources, Role
from shim.core.model.units import is_extended
from shim.formats import documents

MAX_BYTES = limits.MIB
_MAX_PODS = _MAX_CONTAINERS = 100
_MAX_FIELDS = 100_000  # YAML's aliases can make a small file endless.
_MAX_BRACKETS = 100
_MAX_DEPTH = 12  # At which a pod template is looked for.
_BUILT_IN = ("cpu", "memory", "ephemeral-storage")
_WORKLOADS = {
    *("Pod", "PodTemplate", "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"),
    *("ReplicationController", "Job", "CronJob"),
}


class _Loader(yaml.SafeLoader):
    def fetch_flow_collection_start(self, token: Any) -> None:
        if self.flow_level >= _MAX_BRACKETS:  # Each open bracket slows the scanner down.
            raise FormatError(
                f"it is nested past the limit of {_MAX_BRACKETS} levels", fix="flatten it"
            )
        super().fetch_flow_collection_start(token)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set[str]()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen:
                raise FormatError(
                    f"line {key.start_mark.line + 1} has {key.value[:40]!r} a second time",
                    fix="begin each container with '-', and part objects with '---'",
                )
            seen.add(str(key.value))
        return node


def parse(data: bytes) -> list[Pod]:
    if len(data) > MAX_BYTES:
        raise TooLargeError(MAX_BYTES)
    pods: list[Pod] = []
    found = [document for document in _load(data) if document]
    fields = iter(range(_MAX_FIELDS))
    for number, document in enumerate(found, 1):
        try:
            for pod in _pods_in(document, "", fields):
                pods.append(pod)
                if len(pods) > _MAX_PODS:
                    raise FormatError(f"it is past the limit of {_MAX_PODS} pods", fix="split it")
        except FormatError as error:
            where = f"document {number}: " * (len(found) > 1)
            raise FormatError(f"{where}{error}", fix=error.fix) from None
    if not pods:
        raise FormatError("it has no pod", fix="give a Pod, or a workload with a pod template")
    return pods


def _load(data: bytes) -> list[Any]:
    try:
        text = documents.as_utf8(data).decode()
        # JSON is YAML but for its tabs, which inside a string are escaped.
        text = text.expandtabs(1) if text.lstrip().startswith(("{", "[")) else text
        return list(yaml.load_all(text, _Loader))
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}" if error.problem_mark else "it"
        fix = "check its indentation, which must be of spaces, and its quotes"
        raise FormatError(f"{line} is not valid YAML: {error.problem}", fix=fix) from None
    except FormatError:
        raise
    except (yaml.YAMLError, ValueError, RecursionError):
        raise FormatError("it is not YAML or JSON text", fix="save it as UTF-8") from None


def _pods_in(document: object, path: str, fields: Iterator[int]) -> Iterator[Pod]:
    if not isinstance(document, dict):
        raise _bad(path or "the document", "is not an object", "give a Kubernetes manifest")
    if isinstance(items := document.get("items"), list) and path.count(".") < _MAX_DEPTH:
        for index, item in enumerate(items):
            yield from _pods_in(item, f"{path}items[{index}].", fields)
        return
    metadata = _mapping(document.get("metadata"), f"{path}metadata")
    name = metadata.get("name") or metadata.get("generateName") or "pod"
    key = PodKey(str(metadata.get("namespace") or "default"), str(name))
    specs = list(_pod_specs(document, path, fields, 0))
    if not specs and str(document.get("kind")) in _WORKLOADS:
        fix = "check the spelling and the indentation of 'containers'"
        raise _bad(f"{path}spec", "has no pod with containers", fix)
    for where, spec in specs:
        yield Pod(key, uid=str(metadata.get("uid") or ""), phase="Pending", spec=_spec(spec, where))


def _pod_specs(
    value: object, path: str, fields: Iterator[int], depth: int
) -> Iterator[tuple[str, dict[Any, Any]]]:
    """Each `spec` with containers, wherever it is: so other projects' workloads read too."""
    if next(fields, None) is None:
        raise FormatError(f"it is past the limit of {_MAX_FIELDS} fields", fix="give fewer objects")
    if depth < _MAX_DEPTH and isinstance(value, dict):
        for name, inner in value.items():
            if name == "spec" and isinstance(inner, dict) and "containers" in inner:
                _refuse_stray(value, ("resources", "initContainers", "containers"), path)
                yield f"{path}spec", inner
            elif name not in ("metadata", "status"):
                yield from _pod_specs(inner, f"{path}{name}.", fields, depth + 1)
    elif depth < _MAX_DEPTH and isinstance(value, list):
        for index, inner in enumerate(value):
            yield from _pod_specs(inner, f"{path[:-1]}[{index}].", fields, depth + 1)


def _spec(spec: dict[Any, Any], path: str) -> PodSpec:
    _refuse_misspelt(spec, ("initContainers", "resources"), path)
    containers: list[Container] = []
    for field in ("initContainers", "containers"):
        found = spec.get(field) or []
        if not isinstance(found, list) or (field == "containers" and not found):
            raise _bad(
                f"{path}.{field}", "is not a list of containers", "begin each with '- name:'"
            )
        if len(found) > _MAX_CONTAINERS:
            raise _bad(f"{path}.{field}", f"is past the limit of {_MAX_CONTAINERS}", "give fewer")
        for index, each in enumerate(found):
            container = _container(each, f"{path}.{field}[{index}]", field == "initContainers")
            if any(container.name == other.name for other in containers):
                raise _bad(f"{path}.{field}[{index}].name", "is used twice", "rename one")
            containers.append(container)
    return PodSpec(
        tuple(containers),
        overhead=_resources(spec.get("overhead"), f"{path}.overhead"),
        pod_requests=_pod_requests(spec.get("resources"), f"{path}.resources", containers),
        has_claims=bool(spec.get("resourceClaims")),
    )


def _pod_requests(found: object, path: str, containers: list[Container]) -> Resources:
    """At pod level, a limit stands in for a request only if no container has one either."""
    requests, _ = _requirements(found, path)
    stated, spec = _mapping(found, path).get("requests") or {}, PodSpec(tuple(containers))

    def of_containers(name: str) -> Decimal:
        return Decimal(spec.peak(lambda each: int(1000 * each.requests.get(name, 0)))) / 1000

    return {n: a if n in stated else of_containers(n) or a for n, a in requests.items()}


def _container(found: object, path: str, is_init: bool) -> Container:
    fields = _mapping(found, path)
    if fields.get("name") in (None, "") or isinstance(fields["name"], dict | list):
        raise _bad(f"{path}.name", "is missing", "give each container a name")
    _refuse_misspelt(fields, ("resources", "restartPolicy"), path)
    _refuse_stray(fields, ("limits", "requests"), f"{path}.")
    for name in fields.keys() - {"resources"}:
        for inner in fields[name] if isinstance(fields[name], list) else [fields[name]]:
            _refuse_stray(inner, ("resources", "limits", "requests"), f"{path}.{name}.")
    sidecar = fields.get("restartPolicy") == "Always"
    role: Role = "app" if not is_init else "sidecar" if sidecar else "init"
    requirements = _requirements(fields.get("resources"), f"{path}.resources")
    return Container(str(fields["name"]), role, *requirements)


def _requirements(found: object, path: str) -> tuple[Resources, Resources]:
    """As the API server would store them: a limit with no request is the request too."""
    fields = _mapping(found, path)
    for name in fields.keys() - {"limits", "requests", "claims"}:
        raise _bad(f"{path}.{name}", "is not known", "put amounts under 'requests' or 'limits'")
    bounds = _resources(fields.get("limits"), f"{path}.limits")
    requests = {**bounds, **_resources(fields.get("requests"), f"{path}.requests")}
    for name, amount in requests.items():
        if (is_extended(name) or name.startswith("hugepages-")) and bounds.get(name) != amount:
            raise _bad(f"{path}.limits.{name}", "must equal its request", "set both, or the limit")
        if amount > bounds.get(name, amount):
            raise _bad(f"{path}.requests.{name}", "is above its limit", "lower it")
    return requests, bounds


def _resources(found: object, path: str) -> dict[str, Decimal]:
    amounts = {}
    for name, value in _mapping(found, path).items():
        where = f"{path}.{name}"
        if not (name in _BUILT_IN or str(name).startswith("hugepages-") or "/" in str(name)):
            raise _bad(
                where, "is not a resource", "write cpu, memory, hugepages-SIZE or VENDOR/NAME"
            )
        if isinstance(value, dict | list):
            raise _bad(where, "is not a quantity", "write one such as 2, 500m or 4Gi")
        try:
            amounts[name] = documents.quantity(value)
        except FormatError as error:
            raise FormatError(f"{where}: {error}", fix=error.fix) from None
        if is_extended(name) and amounts[name] % 1:
            raise _bad(where, "is not a whole number", "devices cannot be shared that way")
    return amounts


def _mapping(found: object, path: str) -> dict[Any, Any]:
    if found is not None and not isinstance(found, dict):
        raise _bad(path, "is not an object", "write 'name: value' lines under it, with no dashes")
    return found or {}


def _refuse_misspelt(fields: dict[Any, Any], known: tuple[str, ...], path: str) -> None:
    """A pod whose resources go unread would always seem to fit."""
    for name in fields.keys() - {*known, "containers"}:
        if meant := get_close_matches(str(name), known, 1, 0.88):
            raise _bad(f"{path}.{name}", "is not known", f"write '{meant[0]}'")


def _refuse_stray(fields: object, names: tuple[str, ...], prefix: str) -> None:
    for name in names:
        if isinstance(fields, dict) and name in fields:
            raise _bad(f"{prefix}{name}", "is out of place", "check its indentation")


def _bad(path: str, what: str, fix: str) -> FormatError:
    return FormatError(f"{path.rstrip('.')} {what}", fix=fix)

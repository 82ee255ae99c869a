"""The fields of pods and nodes that say which may go where."""

from typing import Literal, TypeVar

import msgspec

from shim.base.errors import FormatError
from shim.core.model.constraints import (
    CORDON,
    ClusterNode,
    Constraints,
    Expression,
    Taint,
    Term,
    Toleration,
)
from shim.formats.documents import Camel

T = TypeVar("T")

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_SELECTOR_FORMS = {
    "In": "{key} in ({values})",
    "NotIn": "{key} notin ({values})",
    "Exists": "{key}",
    "DoesNotExist": "!{key}",
}


class _Expression(Camel):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: list[str] | None = None


class _Term(Camel):
    match_labels: dict[str, str] | None = None
    match_expressions: list[_Expression] | None = None
    match_fields: list[_Expression] | None = None


class _Terms(Camel):
    node_selector_terms: list[_Term] | None = None


class _NodeAffinity(Camel, rename={"required": _REQUIRED}):
    required: _Terms | None = None


class _PodAffinity(Camel, rename={"required": _REQUIRED}):
    required: list[Camel] | None = None


class _Affinity(Camel):
    node_affinity: _NodeAffinity | None = None
    pod_affinity: _PodAffinity | None = None
    pod_anti_affinity: _PodAffinity | None = None


class _Taint(Camel):
    key: str | None = None
    operator: str | None = None  # Only a toleration has one.
    value: str | None = None
    effect: str | None = None


class _Spread(Camel):
    when_unsatisfiable: str | None = None


class _Port(Camel):
    host_port: int | None = None


class _Container(Camel):
    ports: list[_Port] | None = None


class Spec(Camel):
    node_selector: dict[str, str] | None = None
    affinity: _Affinity | None = None
    tolerations: list[_Taint] | None = None
    topology_spread_constraints: list[_Spread] | None = None
    containers: list[_Container] | None = None
    host_network: bool | None = None
    resource_claims: list[Camel] | None = None


class _NodeMetadata(Camel):
    name: str
    labels: dict[str, str] | None = None


class _NodeSpec(Camel):
    taints: list[_Taint] | None = None
    unschedulable: bool = False


class NodeObject(Camel):
    metadata: _NodeMetadata
    spec: _NodeSpec | None = None


def of_spec(spec: Spec) -> Constraints:
    affinity = spec.affinity or _Affinity()
    required = affinity.node_affinity.required if affinity.node_affinity else None
    tolerations = (
        Toleration(each.key or "", each.operator or "Equal", each.value or "", each.effect or "")
        for each in spec.tolerations or ()
    )
    return Constraints(
        spec.node_selector or {},
        tuple(map(_term, required.node_selector_terms or ())) if required else None,
        tuple(tolerations),
        _unjudged(spec, affinity),
    )


def of_written_spec(fields: object, path: str) -> Constraints:
    return of_spec(_convert(fields, Spec, path))


def label_selector(fields: object, path: str) -> str:
    """As a list request takes it."""
    found = _convert(fields, _Term, path)
    parts = [f"{key}={value}" for key, value in (found.match_labels or {}).items()]
    for each in found.match_expressions or ():
        form = _SELECTOR_FORMS.get(each.operator, "{key}")
        parts.append(form.format(key=each.key, values=",".join(each.values or ())))
    return ",".join(parts)


def of_node(node: NodeObject) -> ClusterNode:
    spec = node.spec or _NodeSpec()
    taints = [CORDON] if spec.unschedulable else []
    taints += [Taint(t.key or "", t.value or "", t.effect or "") for t in spec.taints or ()]
    return ClusterNode(node.metadata.name, node.metadata.labels or {}, tuple(dict.fromkeys(taints)))


def as_object(node: ClusterNode) -> NodeObject:
    taints = [_Taint(each.key, None, each.value, each.effect) for each in node.taints]
    return NodeObject(_NodeMetadata(node.name, dict(node.labels)), _NodeSpec(taints))


def _convert(fields: object, shape: type[T], path: str) -> T:
    try:
        return msgspec.convert(fields, shape, strict=False)
    except msgspec.ValidationError as error:
        raise FormatError(f"{path[-300:]}: {error}", fix="correct that field") from None


def _term(term: _Term) -> Term:
    def expressions(found: list[_Expression] | None) -> tuple[Expression, ...]:
        return tuple(Expression(e.key, e.operator, tuple(e.values or ())) for e in found or ())

    return Term(expressions(term.match_expressions), expressions(term.match_fields))


def _unjudged(spec: Spec, affinity: _Affinity) -> tuple[str, ...]:
    ports = [port for container in spec.containers or () for port in container.ports or ()]
    spread = [each.when_unsatisfiable for each in spec.topology_spread_constraints or ()]
    present = {
        "pod affinity": affinity.pod_affinity and affinity.pod_affinity.required,
        "pod anti-affinity": affinity.pod_anti_affinity and affinity.pod_anti_affinity.required,
        "topology spread": "DoNotSchedule" in spread,
        "host ports": any(port.host_port or spec.host_network for port in ports),
        "claims (DRA)": spec.resource_claims,
    }
    return tuple(name for name, is_present in present.items() if is_present)

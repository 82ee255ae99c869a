"""The fields of pods and nodes that say which may go where."""

from typing import Literal, TypeVar

import msgspec

from shim.base.errors import FormatError
from shim.kube.documents import Camel
from shim.model.constraints import (
    CORDON,
    ClusterNode,
    Constraints,
    Expression,
    PodTerm,
    Taint,
    Term,
    Toleration,
)
from shim.model.unjudged import Topic, Unjudged

T = TypeVar("T")

VOLUME_CLAIMS = Unjudged(Topic.VOLUMES, "where its volume claims can be used")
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


class Terms(Camel):
    node_selector_terms: list[_Term] | None = None


class _NodeAffinity(Camel, rename={"required": _REQUIRED}):
    required: Terms | None = None


class _PodTerm(Camel):
    topology_key: str = ""
    label_selector: _Term | None = None
    namespaces: list[str] | None = None
    namespace_selector: Camel | None = None
    match_label_keys: list[str] | None = None
    mismatch_label_keys: list[str] | None = None


class _PodAffinity(Camel, rename={"required": _REQUIRED}):
    required: list[_PodTerm] | None = None


class _Affinity(Camel):
    node_affinity: _NodeAffinity | None = None
    pod_affinity: _PodAffinity | None = None
    pod_anti_affinity: _PodAffinity | None = None


class _Taint(Camel):
    key: str | None = None
    operator: str | None = None  # Only a toleration has one.
    value: str | None = None
    effect: str | None = None


class _Spread(_PodTerm):
    when_unsatisfiable: str | None = None


class _Port(Camel):
    host_port: int | None = None
    container_port: int = 0


class _Container(Camel):
    ports: list[_Port] | None = None
    restart_policy: str | None = None


class _Volume(Camel):
    persistent_volume_claim: Camel | None = None
    ephemeral: Camel | None = None


class _Gate(Camel):
    name: str = ""


class Spec(Camel):
    node_selector: dict[str, str] | None = None
    affinity: _Affinity | None = None
    tolerations: list[_Taint] | None = None
    topology_spread_constraints: list[_Spread] | None = None
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    volumes: list[_Volume] | None = None
    scheduling_gates: list[_Gate] | None = None
    runtime_class_name: str | None = None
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
    spread = spec.topology_spread_constraints or ()
    return Constraints(
        spec.node_selector or {},
        terms(required),
        tuple(tolerations),
        _unjudged(spec, affinity),
        affinity=_required(affinity.pod_affinity),
        anti_affinity=_required(affinity.pod_anti_affinity),
        spread=tuple(
            _pod_term(each) for each in spread if each.when_unsatisfiable == "DoNotSchedule"
        ),
        host_ports=_host_ports(spec),
    )


def terms(required: Terms | None) -> tuple[Term, ...] | None:
    return tuple(map(_term, required.node_selector_terms or ())) if required else None


def of_written_spec(fields: object, path: str, *, is_admitted: bool) -> Constraints:
    """Admission adds a RuntimeClass's overhead, node selector and tolerations to a pod."""
    spec = _convert(fields, Spec, path)
    found = of_spec(spec)
    if spec.runtime_class_name and not is_admitted:
        text = f"what the RuntimeClass {spec.runtime_class_name[:100]} adds"
        return found._replace(unjudged=(*found.unjudged, Unjudged(Topic.RUNTIME_CLASS, text)))
    return found


def selector(fields: object, path: str) -> tuple[Expression, ...]:
    return _label_expressions(_convert(fields, _Term, path))


def selector_text(expressions: tuple[Expression, ...]) -> str:
    """The selector as the labelSelector of a list request."""

    def text(each: Expression) -> str:
        is_equality = each.operator == "In" and len(each.values) == 1
        form = "{key}={values}" if is_equality else _SELECTOR_FORMS.get(each.operator, "{key}")
        return form.format(key=each.key, values=",".join(each.values))

    return ",".join(map(text, expressions))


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


def _label_expressions(term: _Term) -> tuple[Expression, ...]:
    equalities = (
        Expression(key, "In", (value,)) for key, value in (term.match_labels or {}).items()
    )
    return (*equalities, *_term(term).labels)


def _required(affinity: _PodAffinity | None) -> tuple[PodTerm, ...]:
    return tuple(map(_pod_term, affinity.required or ())) if affinity else ()


def _pod_term(term: _PodTerm) -> PodTerm:
    others = (
        term.namespaces,
        term.namespace_selector,
        term.match_label_keys,
        term.mismatch_label_keys,
    )
    selector = None if any(others) else term.label_selector
    return PodTerm(term.topology_key, _label_expressions(selector) if selector else ())


def _host_ports(spec: Spec) -> frozenset[int]:
    sidecars = (each for each in spec.init_containers or () if each.restart_policy == "Always")
    ports = (port for each in (*sidecars, *(spec.containers or ())) for port in each.ports or ())
    return frozenset(
        p.host_port or p.container_port for p in ports if p.host_port or spec.host_network
    )


def _unjudged(spec: Spec, affinity: _Affinity) -> tuple[Unjudged, ...]:
    spread = [each.when_unsatisfiable for each in spec.topology_spread_constraints or ()]
    has_claim = any(each.persistent_volume_claim or each.ephemeral for each in spec.volumes or ())
    found = (
        (Topic.POD_AFFINITY, "its pod affinity", _required(affinity.pod_affinity)),
        (Topic.TOPOLOGY_SPREAD, "its topology spread", "DoNotSchedule" in spread),
        (Topic.HOST_PORTS, "whether other pods have its host ports", _host_ports(spec)),
        (Topic.CLAIMS, "its resource claims (DRA)", spec.resource_claims),
        (*VOLUME_CLAIMS, has_claim),
        (Topic.SCHEDULING_GATES, "its scheduling gates", spec.scheduling_gates),
    )
    return tuple(Unjudged(topic, text) for topic, text, is_present in found if is_present)

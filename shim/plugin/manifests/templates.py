"""A workload's template as a Pod, and whether a pod that exists was made from it."""

from collections.abc import Mapping
from typing import Any

from shim.base.errors import FormatError
from shim.kube import documents
from shim.kube.documents import Document
from shim.model.workloads import Workload

_TOKEN_VOLUME = "kube-api-access-"  # Admission adds one with a random name to each pod.
_CLAIM = "claim-of-a-template"


def as_pod(template: Mapping[str, Any], claim_templates: list[str]) -> Document:
    """The Pod that the controller would create. A StatefulSet adds a volume for each claim."""
    metadata, spec = template.get("metadata"), dict(template["spec"])
    written = metadata if isinstance(metadata, dict) else {}
    if claim_templates:
        own = [
            each for each in spec.get("volumes") or () if each.get("name") not in claim_templates
        ]
        claim = {"persistentVolumeClaim": {"claimName": _CLAIM}}
        spec["volumes"] = [*own, *({"name": name, **claim} for name in claim_templates)]
    kept = {name: written[name] for name in ("labels", "annotations") if written.get(name)}
    metadata = {"generateName": "fit-", **kept}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def is_made_from(pod: Document, workload: Workload) -> bool:
    """Whether the pod has all that the template has. It may have more, which webhooks have added.

    So what a template has lost since shows only where a dry run tells what is added: in a
    container's resources, command, arguments and variables, and in the node selector.
    """
    template = workload.template
    if not template or workload.kind == "Job":  # A Job's template cannot change.
        return True
    wanted, has = template["spec"], pod.get("spec") or {}
    if workload.is_daemon_set:  # Its controller writes the node's name into the affinity.
        wanted = {**wanted, "affinity": None}
    metadata = {name: template["metadata"].get(name) for name in ("labels", "annotations")}
    if not _contains(pod, {"metadata": metadata, "spec": wanted}):
        return False
    return not workload.is_dry_run or _contains(wanted, _never_added_later(has, wanted))


def _never_added_later(spec: Document, wanted: Document) -> Document:
    names = {each["name"] for each in wanted["containers"]}
    fields = ("name", "resources", "command", "args", "env")
    ours = [each for each in spec.get("containers") or () if each.get("name") in names]
    containers = [{field: each.get(field) for field in fields} for each in ours]
    return {"nodeSelector": spec.get("nodeSelector"), "containers": containers}


def _contains(has: object, wanted: object, field: str = "") -> bool:
    if field in ("requests", "limits") and isinstance(wanted, dict) and isinstance(has, dict):
        return _amounts(wanted).items() <= _amounts(has).items()
    if isinstance(wanted, dict):
        found = has if isinstance(has, dict) else {}
        return all(_contains(found.get(name), wanted[name], name) for name in wanted)
    if isinstance(wanted, list) and all(isinstance(each, dict) for each in wanted):
        items = has if isinstance(has, list) else []
        lasting = (each for each in wanted if not _differs_by_pod(each))
        return all(any(_contains(item, each) for item in items) for each in lasting)
    return wanted is None or has == wanted or (has is None and not wanted)


def _amounts(found: Document) -> Mapping[str, object]:
    try:
        return documents.resources(found)
    except FormatError:
        return found


def _differs_by_pod(item: Document) -> bool:
    is_claim = item.get("persistentVolumeClaim") == {"claimName": _CLAIM}
    return is_claim or str(item.get("name")).startswith(_TOKEN_VOLUME)

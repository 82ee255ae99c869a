"""A pod's spec as a person wrote it: checked and defaulted as the API server would.

A pod whose resources go unread would always seem to fit, so a misspelt field is refused.
"""

from decimal import Decimal
from difflib import get_close_matches
from typing import Any

import msgspec

from shim.base.errors import FormatError
from shim.kube import documents, specs
from shim.model.pods import PodSpec, Resources
from shim.model.units import is_extended

Fields = dict[Any, Any]

_MAX_CONTAINERS = 100
_BUILT_IN = ("cpu", "memory", "ephemeral-storage")


def read(fields: Fields, path: str) -> PodSpec:
    _check_spec(fields, path)
    try:
        written = msgspec.convert(fields, specs.Spec, strict=False)
    except msgspec.ValidationError as error:
        raise mistake(path, f"has a field of the wrong kind: {error}", "correct it") from None
    spec = specs.to_model(written)
    containers = [
        each._replace(requests={**each.limits, **each.requests}) for each in spec.containers
    ]
    spec = spec._replace(containers=tuple(containers))
    return spec._replace(pod_requests={**_default_requests(spec), **spec.pod_requests})


def _default_requests(spec: PodSpec) -> Resources:
    """At pod level, a limit stands in for a request only if no container has one either."""

    def of_containers(name: str) -> Decimal:
        return Decimal(spec.peak(lambda each: int(1000 * each.requests.get(name, 0)))) / 1000

    return {name: of_containers(name) or limit for name, limit in (spec.pod_limits or {}).items()}


def _check_spec(spec: Fields, path: str) -> None:
    _refuse_misspelt(spec, ("initContainers", "resources"), path)
    names = set()
    for field in ("initContainers", "containers"):
        found = spec.get(field) or []
        if not isinstance(found, list) or (field == "containers" and not found):
            raise mistake(
                f"{path}.{field}", "is not a list of containers", "begin each with '- name:'"
            )
        if len(found) > _MAX_CONTAINERS:
            raise mistake(
                f"{path}.{field}", f"is past the limit of {_MAX_CONTAINERS}", "give fewer"
            )
        for index, container in enumerate(found):
            _check_container(container, f"{path}.{field}[{index}]")
            if container["name"] in names:
                raise mistake(f"{path}.{field}[{index}].name", "is used twice", "rename one")
            names.add(container["name"])
    _amounts(spec.get("overhead"), f"{path}.overhead")
    _check_requirements(spec.get("resources"), f"{path}.resources")


def _check_container(found: object, path: str) -> None:
    fields = mapping(found, path)
    if not fields.get("name") or not isinstance(fields["name"], str):
        raise mistake(f"{path}.name", "is missing", "give each container a name")
    _refuse_misspelt(fields, ("resources", "restartPolicy"), path)
    refuse_stray(fields, ("limits", "requests"), f"{path}.")
    for name in fields.keys() - {"resources"}:
        values = fields[name] if isinstance(fields[name], list) else [fields[name]]
        for value in values:
            refuse_stray(value, ("resources", "limits", "requests"), f"{path}.{name}.")
    _check_requirements(fields.get("resources"), f"{path}.resources")


def _check_requirements(found: object, path: str) -> None:
    fields = mapping(found, path)
    for name in fields.keys() - {"limits", "requests", "claims"}:
        raise mistake(f"{path}.{name}", "is not known", "put amounts under 'requests' or 'limits'")
    limits = _amounts(fields.get("limits"), f"{path}.limits")
    for name, amount in _amounts(fields.get("requests"), f"{path}.requests").items():
        if (is_extended(name) or name.startswith("hugepages-")) and limits.get(name) != amount:
            raise mistake(
                f"{path}.limits.{name}", "must equal its request", "set both, or the limit"
            )
        if amount > limits.get(name, amount):
            raise mistake(f"{path}.requests.{name}", "is above its limit", "lower it")


def _amounts(found: object, path: str) -> Resources:
    amounts = {}
    for name, value in mapping(found, path).items():
        where = f"{path}.{name}"
        if not (name in _BUILT_IN or str(name).startswith("hugepages-") or "/" in str(name)):
            raise mistake(
                where, "is not a resource", "write cpu, memory, hugepages-SIZE or VENDOR/NAME"
            )
        if isinstance(value, dict | list):
            raise mistake(where, "is not a quantity", "write one such as 2, 500m or 4Gi")
        try:
            amounts[name] = documents.quantity(value)
        except FormatError as error:
            raise FormatError(f"{where}: {error}", fix=error.fix) from None
        if is_extended(name) and amounts[name] % 1:
            raise mistake(where, "is not a whole number", "devices cannot be shared that way")
    return amounts


def _refuse_misspelt(fields: Fields, known: tuple[str, ...], path: str) -> None:
    for name in fields.keys() - {*known, "containers"}:
        if meant := get_close_matches(str(name), known, 1, 0.88):
            raise mistake(f"{path}.{name}", "is not known", f"write '{meant[0]}'")


def refuse_stray(fields: object, names: tuple[str, ...], prefix: str) -> None:
    for name in names:
        if isinstance(fields, dict) and name in fields:
            raise mistake(f"{prefix}{name}", "is out of place", "check its indentation")


def mapping(found: object, path: str) -> Fields:
    if found is not None and not isinstance(found, dict):
        raise mistake(
            path, "is not an object", "write 'name: value' lines under it, with no dashes"
        )
    return found or {}


def mistake(path: str, what: str, fix: str) -> FormatError:
    return FormatError(f"{path.rstrip('.')[-300:]} {what}", fix=fix)

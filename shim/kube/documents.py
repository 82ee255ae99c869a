"""Reading JSON that others wrote: whatever is wrong with it becomes one FormatError."""

import json
from collections.abc import Callable
from decimal import Decimal, DecimalException
from typing import Any, TypeVar, cast

import msgspec
from kubernetes.utils.quantity import parse_quantity

from shim.base import limits
from shim.base.errors import FormatError
from shim.model.pods import NO_RESOURCES, Resources

Document = dict[str, Any]
Quantities = dict[str, str | int | float]
Source = bytes | bytearray | msgspec.Raw
T = TypeVar("T")

EMPTY = msgspec.Raw(b"{}")
_LARGEST_QUANTITY = Decimal(2**63 - 1)  # Kubernetes caps quantities here too.


class Camel(msgspec.Struct, rename="camel", gc=False):
    """An object as Go writes it. Fields that are not declared are skipped, and cost no memory."""


def decode(data: Source, shape: type[T], *, max_values: int = limits.JSON_VALUES) -> T:
    data = bytes(data) if isinstance(data, msgspec.Raw) else data
    if len(data) > max_values and data.count(b",") > max_values:
        raise FormatError(f"it is past the limit of {max_values} values")
    try:
        return msgspec.json.decode(data, type=shape)
    except msgspec.ValidationError as error:
        raise FormatError(f"its shape is not known: {error}") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise FormatError(f"it is not readable JSON: {error}") from None
    except RecursionError:
        raise FormatError(f"it is nested past the limit of {limits.JSON_DEPTH} levels") from None


def encode(document: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"


def as_utf8(data: bytes) -> bytes:
    """The text as plain UTF-8. Editors and PowerShell add byte order marks."""
    encoding = json.detect_encoding(data)
    try:
        return data if encoding == "utf-8" else data.decode(encoding).encode()
    except UnicodeError:
        raise FormatError(f"it is not {encoding} text") from None


def quantity(value: object) -> Decimal:
    try:
        amount = cast(Callable[[str], Decimal], parse_quantity)(str(value))
        if amount.is_finite() and amount >= 0:
            return min(amount, _LARGEST_QUANTITY)
    except (ValueError, DecimalException):
        pass
    raise FormatError(
        f"{str(value)[:40]!r} is not a quantity", fix="write one such as 2, 500m, 129e6 or 4Gi"
    )


def resources(found: Quantities | None) -> Resources:
    return {name: quantity(value) for name, value in found.items()} if found else NO_RESOURCES


def quantities(amounts: Resources) -> Quantities:
    return {name: f"{amount:f}" for name, amount in amounts.items()}

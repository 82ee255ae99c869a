"""Reading JSON that others wrote: whatever is wrong with it becomes one ShapeError."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

MAX_DEPTH = 10_000  # What the API server's own parser accepts.
_KEPT_DEPTH = 64
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text", int: "a whole number"}

Document = dict[str, Any]
Source = str | bytes | bytearray
T = TypeVar("T")


class ShapeError(ValueError):
    """Input that is torn, of an unknown shape or past a limit."""

    def __init__(self, cause: str, *, fix: str | None = None) -> None:
        super().__init__(cause)
        self.fix = fix


def decode(data: bytes | bytearray) -> str:
    """Accept the byte order marks that editors and PowerShell add."""
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeError:
        raise ShapeError("it is not UTF-8 text") from None


def load(data: Source, prune: Callable[[Document], Document] | None = None) -> Document:
    text = data if isinstance(data, str) else decode(data)
    try:
        try:
            document = json.loads(text, object_hook=prune)
        except RecursionError:
            document = json.loads(_without_deep_values(text), object_hook=prune)
    except ValueError as error:
        raise ShapeError(f"it is not readable JSON: {error}") from None
    return expect(document, dict, "the document")


def _without_deep_values(text: str) -> str:
    """Blank what Python cannot recurse into, so that one deep pod does not spoil a whole list."""
    pieces: list[str] = []
    depth = kept_from = 0
    for token in _TOKEN.finditer(text):
        first = text[token.start()]
        if first in "[{":
            depth += 1
            if depth > MAX_DEPTH:
                raise ValueError(f"nested past the limit of {MAX_DEPTH} levels")
            if depth == _KEPT_DEPTH:
                pieces += text[kept_from : token.start()], "null"
                kept_from = len(text)
        elif first in "]}":
            if depth == _KEPT_DEPTH:
                kept_from = token.end()
            depth -= 1
    return "".join(pieces) + text[kept_from:]


def expect(value: object, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise ShapeError(f"{what} is not {_KINDS[kind]}")
    return value


def required(document: object, name: str, kind: type[T]) -> T:
    return expect(expect(document, dict, f"the holder of {name}").get(name), kind, name)


def optional(document: object, name: str, kind: type[T]) -> T:
    """Go writes an empty value as null or not at all."""
    value = expect(document, dict, f"the holder of {name}").get(name)
    return kind() if value is None else expect(value, kind, name)

"""The documents of a file as kubectl reads them: YAML, or JSON objects one after another.

Scalars stay text, since what they mean depends on their field. Only what goes on to the API server
is read with the types that kubectl would give it.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml
from yaml._yaml import CParser
from yaml.composer import Composer
from yaml.constructor import SafeConstructor
from yaml.resolver import BaseResolver

from shim.base import limits
from shim.base.errors import FormatError, TooLargeError

MAX_BYTES = limits.MIB
_MAX_FIELDS = 100_000  # With each alias written out: aliases can make a small file endless.
_MAX_DEPTH = 100
_SPACE = re.compile(r"\s*")


def load(data: bytes, *, typed: bool = False) -> list[Any]:
    if len(data) > MAX_BYTES:
        raise TooLargeError(MAX_BYTES)
    try:
        text = data.decode(json.detect_encoding(data))
        with suppress(json.JSONDecodeError, RecursionError):
            return list(_json_values(text, typed))
        return list(yaml.load_all(text, _TypedLoader if typed else _Loader))  # type: ignore[arg-type]
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}" if error.problem_mark else "it"
        fix = "check its indentation, which must be of spaces, and its quotes"
        raise FormatError(f"{line} is not valid YAML: {error.problem}", fix=fix) from None
    except FormatError:
        raise
    except (yaml.YAMLError, ValueError):
        raise FormatError("it is not YAML or JSON text", fix="save it as UTF-8") from None


def _json_values(text: str, typed: bool) -> Iterator[Any]:
    as_text = None if typed else str
    decoder, end = json.JSONDecoder(parse_int=as_text, parse_float=as_text), 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        value, end = decoder.raw_decode(text, space.end())
        yield value


class _Loader(Composer, CParser, SafeConstructor, BaseResolver):
    """A loader on libyaml. kubectl's parser is a port of that, so the two take the same tabs."""

    def __init__(self, text: str) -> None:
        CParser.__init__(self, text)
        Composer.__init__(self)
        SafeConstructor.__init__(self)
        BaseResolver.__init__(self)
        self._depth = self._fields = 0
        self._fields_in: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event, before = self.peek_event(), self._fields
        assert isinstance(event, yaml.NodeEvent)
        is_alias = isinstance(event, yaml.AliasEvent)
        if event.anchor and not is_alias:
            self.anchors.pop(event.anchor, None)  # An anchor may be defined again.
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise FormatError(
                f"it is nested past the limit of {_MAX_DEPTH} levels", fix="flatten it"
            )
        node = super().compose_node(parent, index)
        self._depth -= 1
        self._fields += self._fields_in.get(node, _MAX_FIELDS) if is_alias else 1
        if self._fields > _MAX_FIELDS:
            raise FormatError(
                f"it is past the limit of {_MAX_FIELDS} fields", fix="give fewer objects"
            )
        if event.anchor and not is_alias:
            self._fields_in[node] = self._fields - before
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set[str]()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise FormatError(
                        f"line {key.start_mark.line + 1} has {key.value[:40]!r} a second time",
                        fix="begin each container with '-', and part objects with '---'",
                    )
                seen.add(key.value)
                key.tag = self.DEFAULT_SCALAR_TAG
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (LookupError, AttributeError, ValueError):  # As from `!!bool maybe`.
            kind = node.tag.rpartition(":")[2]
            raise FormatError(
                f"line {node.start_mark.line + 1} has a value that is no {kind}",
                fix="correct it, or put it in quotes with no tag",
            ) from None


_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(~|null|Null|NULL|)$"), None)
_Loader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])


class _TypedLoader(_Loader):
    """A loader that gives scalars the types of YAML 1.1, except that a date stays text."""


for _first, _resolvers in yaml.resolver.Resolver.yaml_implicit_resolvers.items():
    for _tag, _pattern in _resolvers:
        if _tag.endswith((":bool", ":int", ":float")):
            _TypedLoader.add_implicit_resolver(_tag, _pattern, [_first])

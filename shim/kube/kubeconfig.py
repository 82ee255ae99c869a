"""Chooses the context of a kubeconfig as kubectl does. The `kubernetes` package would not.

Of several files, the first that names a current context decides, and so does the first that has a
cluster, user or context of a given name. A relative path starts at the file that has it.
"""

import os
from pathlib import Path
from typing import Any, NamedTuple

import yaml

Fields = dict[str, Any]

_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Context(NamedTuple):
    cluster: Fields
    user: Fields
    namespace: str

    def as_kubeconfig(self) -> Fields:
        return {
            "current-context": "chosen",
            "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
            "clusters": [{"name": "chosen", "cluster": self.cluster}],
            "users": [{"name": "chosen", "user": self.user}] if self.user else [],
        }


def load(paths: list[Path], name: str | None) -> Context:
    """A malformed file raises whatever it trips over."""
    named: dict[str, Fields] = {"cluster": {}, "user": {}, "context": {}}
    for path in paths:
        file = yaml.safe_load(path.read_bytes()) or {}
        name = name or file.get("current-context")
        for kind, found in named.items():
            for each in file.get(f"{kind}s") or ():
                found.setdefault(each["name"], _located(each.get(kind) or {}, path.parent))
    if not name:
        raise ValueError("it has no current-context")
    context = _need(named, "context", name)
    cluster = _need(named, "cluster", context.get("cluster"))
    user = _need(named, "user", context["user"]) if context.get("user") else {}
    return Context(cluster, user, str(context.get("namespace") or "default"))


def _need(named: dict[str, Fields], kind: str, name: object) -> Fields:
    if str(name) not in (found := {str(key): value for key, value in named[kind].items()}):
        raise ValueError(f"it has no {kind} named {str(name)[:100]}")
    return dict(found[str(name)])


def _located(fields: Fields, directory: Path) -> Fields:
    """The fields with absolute paths, less the empty ones, which kubectl takes for absent."""
    located = {name: value for name, value in fields.items() if value not in (None, "")}
    for name in located.keys() & _PATHS:
        located[name] = str(directory.absolute() / located[name])
    if os.sep in (command := located.get("exec", {}).get("command", "")):  # Else it is on PATH.
        located["exec"] = located["exec"] | {"command": str(directory.absolute() / command)}
    return located

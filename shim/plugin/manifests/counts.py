"""How many pods a workload wants, and how many may come or go at once in an update."""

import re
from collections.abc import Sequence
from math import prod

from shim.model.workloads import Share, Strategy
from shim.plugin.manifests.written_specs import Fields, mapping, mistake


def replicas(parents: Sequence[Fields], path: str) -> int:
    """How many pods run at once. A workload that is scaled to 0 counts as wanting one."""
    owner = parents[-1] if parents else {}
    parallelism = _number(owner, "parallelism", 1, path)
    at_once = min(parallelism, _number(owner, "completions", parallelism, path))
    return max(1, at_once * prod(_number(each, "replicas", 1, path) for each in parents))


def completions(job: Fields) -> tuple[int | None, int]:
    """How many of a Job's pods have to succeed, and how many have."""
    spec, status = mapping(job.get("spec"), "spec"), mapping(job.get("status"), "status")
    return _number(spec, "completions", 0, "spec") or None, _number(
        status, "succeeded", 0, "status"
    )


def strategy(kind: str, owner: Fields, path: str) -> Strategy:
    """The update strategy. Only Deployments and DaemonSets can make a pod before the old goes."""
    if kind not in ("Deployment", "DaemonSet"):
        return Strategy()
    field = "strategy" if kind == "Deployment" else "updateStrategy"
    found = mapping(owner.get(field), f"spec.{field}")
    if found.get("type") in ("Recreate", "OnDelete"):
        return Strategy(max_unavailable=Share(100, is_percentage=True))
    rolling = mapping(found.get("rollingUpdate"), f"spec.{field}.rollingUpdate")
    surge, unavailable = ("25%", "25%") if kind == "Deployment" else ("0", "1")
    return Strategy(
        _share(rolling, "maxSurge", surge, path),
        _share(rolling, "maxUnavailable", unavailable, path),
    )


def _share(fields: Fields, name: str, default: str, path: str) -> Share:
    text = str(default if fields.get(name) is None else fields[name])
    return Share(_number({name: text.removesuffix("%")}, name, 0, path), text.endswith("%"))


def _number(fields: Fields, name: str, default: int, path: str) -> int:
    found = fields.get(name)
    if found is not None and not re.fullmatch("[0-9]{1,9}", str(found)):
        cause = f"has {str(found)[:40]!r} as its {name}"
        raise mistake(f"the owner of {path}", cause, "write a number such as 3")
    return default if found is None else int(found)

"""Finds a kubelet's configuration in the files that people keep it in.

A KubeletConfiguration and a reply of /configz are whole. Each platform's file holds only a part,
which the platform lays over its own defaults.
"""

import re
from typing import Any, NamedTuple

from shim.base.errors import FormatError

KIND = "KubeletConfiguration"
_FLAGS_OF_MANAGERS = re.compile(
    "(cpu|memory|topology)-manager|reserved-(cpus|memory)|(kube|system)-reserved$|eviction-hard"
)


class Found(NamedTuple):
    fields: object
    is_part: bool = False
    leaves_memory_to_platform: bool = False  # The platform works out reservedMemory itself.


def find(documents: list[Any]) -> Found:
    """kubeadm's and Talos's files have it among other documents."""
    for document in documents:
        if isinstance(document, dict) and (found := _in_document(document)):
            return found
    raise FormatError(
        f"it is neither a {KIND} nor a reply of /configz, nor a file of OpenShift, EKS, GKE or"
        " Talos that configures the kubelet",
        fix="give the kubelet's --config file, or the output of 'kubectl get --raw"
        " /api/v1/nodes/NODE/proxy/configz'",
    )


def _in_document(document: dict[Any, Any]) -> Found | None:
    kind = document.get("kind")
    if kind == KIND:
        return Found(document)
    if "kubeletconfig" in document:
        return Found(document["kubeletconfig"])
    if kind == "KubeletConfig":  # OpenShift
        return Found(_at(document, "spec", "kubeletConfig") or {}, is_part=True)
    if kind == "NodeConfig":  # EKS
        _refuse_flags(_at(document, "spec", "kubelet", "flags"))
        return Found(_at(document, "spec", "kubelet", "config") or {}, is_part=True)
    if kind is None and "machine" in document:  # Talos
        _refuse_flags(_at(document, "machine", "kubelet", "extraArgs"))
        return Found(_at(document, "machine", "kubelet", "extraConfig") or {}, is_part=True)
    if kind is None and isinstance(gke := document.get("kubeletConfig"), dict):
        renamed = {
            "topologyManagerPolicy": _at(gke, "topologyManager", "policy"),
            "topologyManagerScope": _at(gke, "topologyManager", "scope"),
            "memoryManagerPolicy": _at(gke, "memoryManager", "policy"),
        }
        return Found(renamed | gke, is_part=True, leaves_memory_to_platform=True)
    return None


def _at(value: object, *path: str) -> object:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _refuse_flags(flags: object) -> None:
    """A flag would override the configuration, unseen."""
    for flag in flags if isinstance(flags, list | dict) else ():
        name = str(flag).lstrip("-").partition("=")[0]
        if _FLAGS_OF_MANAGERS.match(name):
            raise FormatError(
                f"it passes the kubelet the flag --{name[:60]}, and flags are not read",
                fix="give that setting as a field of the kubelet's configuration",
            )

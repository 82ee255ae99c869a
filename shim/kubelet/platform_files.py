"""Finds a kubelet's configuration in the files that people keep it in.

A KubeletConfiguration and a reply of /configz are whole. Each platform's file holds only a part,
which the platform lays over its own defaults.
"""

import re
from typing import Any, NamedTuple

from shim.base.errors import FormatError

API_VERSION, KIND = "kubelet.config.k8s.io/v1beta1", "KubeletConfiguration"
_FLAGS_OF_MANAGERS = re.compile(
    "(cpu|memory|topology)-manager|reserved-(cpus|memory)|(kube|system)-reserved$|eviction-hard"
)


class Found(NamedTuple):
    fields: object
    is_part: bool = False
    leaves_memory_to_platform: bool = False  # The platform works out reservedMemory itself.


def find(documents: list[Any]) -> Found:
    """The one kubelet configuration among the documents. kubeadm's and Talos's files have more."""
    objects = [each for document in documents for each in _objects_in(document)]
    found = [each for each in map(_in_document, objects) if each]
    with_fields = [each for each in found if each.fields or not each.is_part]
    if not found:
        raise FormatError(
            f"it is neither a {KIND} nor a reply of /configz, nor OpenShift's KubeletConfig, EKS's"
            " NodeConfig, GKE's system configuration or a Talos machine configuration",
            fix="give the kubelet's --config file, or the output of 'kubectl get --raw"
            " /api/v1/nodes/NODE/proxy/configz'",
        )
    if not with_fields:
        raise FormatError("it sets nothing of the kubelet's", fix="check its indentation")
    if len(with_fields) > 1:
        raise FormatError(
            f"{len(with_fields)} of its objects configure the kubelet",
            fix="merge those that apply to the node into one, and give that",
        )
    return with_fields[0]


def _objects_in(document: object) -> list[dict[Any, Any]]:
    items = _at(document, "items")
    return [e for e in (items if isinstance(items, list) else [document]) if isinstance(e, dict)]


def _in_document(document: dict[Any, Any]) -> Found | None:
    kind = document.get("kind")
    if kind == KIND:
        return Found(document)
    if "kubeletconfig" in document:
        return Found(document["kubeletconfig"])
    _refuse_flags(_at(document, "nodeRegistration", "kubeletExtraArgs"))  # kubeadm
    if kind == "KubeletConfig":  # OpenShift
        if str(_at(document, "spec", "autoSizingReserved")).lower() == "true":
            raise FormatError(
                "with autoSizingReserved each node works out its own systemReserved",
                fix="leave it out if the nodes have it already, or else write systemReserved",
            )
        return Found(_at(document, "spec", "kubeletConfig"), is_part=True)
    if kind == "NodeConfig":  # EKS
        _refuse_flags(_at(document, "spec", "kubelet", "flags"))
        return Found(_at(document, "spec", "kubelet", "config"), is_part=True)
    if kind is None and "machine" in document:  # Talos
        _refuse_flags(_at(document, "machine", "kubelet", "extraArgs"))
        return Found(_at(document, "machine", "kubelet", "extraConfig"), is_part=True)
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
        name = str(_at(flag, "name") or flag).lstrip("-").partition("=")[0]
        if _FLAGS_OF_MANAGERS.match(name):
            raise FormatError(
                f"it passes the kubelet the flag --{name[:60]}, and flags are not read",
                fix="give that setting as a field of the kubelet's configuration",
            )

"""The flags that describe a node. Each can also be set as PODRESOURCES_SHIM_<FLAG>."""

import argparse
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from shim.base.errors import UsageError
from shim.base.settings import KUBELET_SOCKET, Settings
from shim.cli import values


class _Flag(NamedTuple):
    metavar: str
    read: Callable[[str], object]
    default: str | None
    help: str


def _choice(choices: str, default: str, help: str) -> _Flag:
    return _Flag(choices, values.one_of(*choices.split("|")), default, help)


_FLAGS = {
    "kubelet-socket": _Flag("SOCKET", values.socket_path, KUBELET_SOCKET, "the kubelet's socket"),
    "listen": _Flag(
        "SOCKET",
        values.socket_path,
        "/var/lib/kubelet/pod-resources-shim/kubelet.sock",
        "the exporters' socket; the true holders are at holders/ beside it",
    ),
    "socket-mode": _Flag("MODE", values.mode, "0600", "permissions of the shim's socket"),
    "socket-group": _Flag("GROUP", values.group, None, "group of the shim's socket"),
    "node-name": _Flag("NAME", values.node_name, None, "this node's name (default: $NODE_NAME)"),
    "kubeconfig": _Flag(
        "FILE", str, None, "default: $KUBECONFIG, else in-cluster, else ~/.kube/config"
    ),
    "context": _Flag("NAME", str, None, "the kubeconfig's context"),
    "as": _Flag("USER", values.name, None, "the user to impersonate, as with kubectl"),
    "terminated": _choice(
        "omit|empty|keep", "omit", "drop terminated pods, drop their resources, or do a dry run"
    ),
    "match-scheduler": _choice(
        "off|shared|dedicated",
        "dedicated",
        "give exporters the pods that a scheduler with this informerMode counts",
    ),
    "max-staleness": _Flag(
        "DURATION", values.duration, "5m", "how long to filter by old phases in an outage"
    ),
    "sync-timeout": _Flag(
        "DURATION", values.duration, "10s", "how long to wait for pods before serving unfiltered"
    ),
    "checkpoints": _Flag("", values.switch, "true", "add what the kubelet's checkpoints show"),
    "kubelet-dir": _Flag(
        "DIR", values.path, None, "the kubelet's root (default: where its socket is)"
    ),
    "device-plugins-dir": _Flag(
        "DIR", values.path, None, "where the device checkpoint is (default: in --kubelet-dir)"
    ),
    "checkpoint-socket": _Flag(
        "SOCKET", values.socket_path, None, "the socket of serve-checkpoints, in place of the files"
    ),
    "split-memory": _Flag("", values.switch, "true", "give each zone its own memory block"),
    "notify-file": _Flag("FILE", values.path, None, "wake resource-topology-exporter on changes"),
    "notify-dir": _Flag("DIR", values.path, None, "wake NFD's topology updater on changes"),
    "sysfs": _Flag("DIR", values.path, "/sys", "where to read which zone a CPU is in"),
    "cgroup-root": _Flag("DIR", values.path, "/sys/fs/cgroup", "the host's cgroups"),
    "http": _Flag("HOST:PORT", values.host_port, None, "address of /livez, /readyz and /metrics"),
    "log-level": _choice("debug|info|warning|error", "info", "the least that is logged"),
    "log-format": _choice("text|json", "text", "how log lines look"),
}
SERVE_FLAGS = tuple(name for name in _FLAGS if name != "cgroup-root")
READER_FLAGS = ("kubelet-dir", "device-plugins-dir", "checkpoint-socket")
INSPECT_FLAGS = (
    *("kubelet-socket", "listen", "node-name", "kubeconfig", "context", "as", "terminated"),
    *("match-scheduler", "checkpoints", *READER_FLAGS, "sysfs", "cgroup-root", "http"),
)


def add_flags(parser: argparse.ArgumentParser, title: str, names: Iterable[str]) -> None:
    group = parser.add_argument_group(title, "Each is also read from PODRESOURCES_SHIM_<FLAG>.")
    for name in names:
        metavar, _, default, text = _FLAGS[name]
        text += f" (default: {default})" if default else ""
        if metavar:
            group.add_argument(f"--{name}", metavar=metavar, help=text)
        else:
            group.add_argument(f"--{name}", action=argparse.BooleanOptionalAction, help=text)


def resolve(
    given: Mapping[str, object],
    environ: Mapping[str, str] = os.environ,
    defaults: Mapping[str, str] | None = None,
) -> Settings:
    """A flag comes before its variable. A variable that is empty counts as unset."""
    found: dict[str, Any] = {}
    for name, flag in _FLAGS.items():
        field = name.replace("-", "_")
        source, text = f"--{name}", given.get(field)
        variables = [f"PODRESOURCES_SHIM_{field.upper()}"] + ["NODE_NAME"] * (name == "node-name")
        for variable in variables:
            if text is None and environ.get(variable):
                source, text = variable, environ[variable]
        text = (defaults or {}).get(field, flag.default) if text is None else str(text)
        try:
            found[field] = None if text is None else flag.read(text)
        except ValueError as error:
            raise UsageError(f"{source} cannot be {str(text)[:120]!r}: {error}") from None
    return Settings(as_user=found.pop("as"), **found)

"""The flags that describe a node. Each can also be set as PODRESOURCES_SHIM_<FLAG>."""

import argparse
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shim.base import extender, modes
from shim.base.errors import UsageError
from shim.base.settings import KUBELET_SOCKET, SCHEDULER_NAME, Settings
from shim.program import values


class _Flag(NamedTuple):
    metavar: str
    read: Callable[[str], object]
    default: str | None
    help: str


def _choice(choices: Sequence[str], default: str, help: str) -> _Flag:
    return _Flag("|".join(choices), values.one_of(*choices), default, help)


def _mode(name: str, help: str) -> _Flag:
    return _choice(modes.CHOICES[name], modes.DEFAULTS[name], help)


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
        "FILE", str, None, "default: $KUBECONFIG, else ~/.kube/config, else in-cluster"
    ),
    "context": _Flag("NAME", str, None, "the kubeconfig's context"),
    "as": _Flag("USER", values.name, None, "the user to impersonate, as with kubectl"),
    "as-node": _Flag("", values.switch, "false", "if pods are refused, ask for them as this node"),
    "terminated": _mode(
        "terminated", "drop terminated pods, drop their resources, or do a dry run"
    ),
    "match-scheduler": _mode(
        "match_scheduler",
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
    "kubelet-address": _Flag(
        "IP", values.ip_address, None, "this node's address, to ask its kubelet for /configz"
    ),
    "configz-account": _Flag(
        "NAMESPACE/NAME",
        values.namespaced_name,
        None,
        "a ServiceAccount that may get only nodes/configz, whose token goes to the kubelet",
    ),
    "kubelet-config-file": _Flag(
        "FILE", values.path, None, "the kubelet's --config file, for when /configz is refused"
    ),
    "kubelet-settings": _Flag(
        "JSON", values.json_object, None, "the fields of that file, for when it is not given"
    ),
    "split-memory": _Flag("", values.switch, "true", "give each zone its own memory block"),
    "notify-file": _Flag("FILE", values.path, None, "wake resource-topology-exporter on changes"),
    "notify-dir": _Flag("DIR", values.path, None, "wake NFD's topology updater on changes"),
    "sysfs": _Flag("DIR", values.path, "/sys", "where to read which zone a CPU is in"),
    "cgroup-root": _Flag("DIR", values.path, "/sys/fs/cgroup", "the host's cgroups"),
    "http": _Flag("HOST:PORT", values.host_port, None, "address of /livez, /readyz and /metrics"),
    "snapshot-port": _Flag(
        "PORT", values.port, None, "the port on 127.0.0.1 at which --node gets snapshots"
    ),
    "state-address": _Flag(
        "HOST:PORT", values.host_port, None, "where the scheduler's extender gets this node's state"
    ),
    "daemonset": _Flag(
        "NAMESPACE/NAME",
        values.namespaced_name,
        "podresources-shim/podresources-shim",
        "the DaemonSet of the shims",
    ),
    "scheduler-name": _Flag("NAME", values.name, SCHEDULER_NAME, "the schedulerName of its pods"),
    "extender-port": _Flag(
        "PORT",
        values.port,
        str(extender.PORT),
        "the port on 127.0.0.1 at which kube-scheduler asks",
    ),
    "preemption": _Flag("", values.switch, "true", "evict pods where only a zone lacks room"),
    "log-level": _choice(("debug", "info", "warning", "error"), "info", "the least that is logged"),
    "log-format": _choice(("text", "json"), "text", "how log lines look"),
}
CONNECTING = ("kubeconfig", "context", "as")
READER = ("kubelet-dir", "device-plugins-dir", "checkpoint-socket")
_ONLY_EXTENDERS = ("daemonset", "scheduler-name", "extender-port", "preemption")
EXTENDER = (*_ONLY_EXTENDERS, "http", "log-level", "log-format")
SERVING = tuple(name for name in _FLAGS if name not in (*CONNECTING, *_ONLY_EXTENDERS))
LOCAL = (
    *("kubelet-socket", "listen", "node-name", "as-node", "terminated", "match-scheduler"),
    *("checkpoints", *READER, "sysfs", "cgroup-root", "http"),
)


def add(parser: argparse.ArgumentParser, title: str, names: Iterable[str]) -> None:
    group = parser.add_argument_group(title, "Each is also read from PODRESOURCES_SHIM_<FLAG>.")
    for name in names:
        metavar, _, default, text = _FLAGS[name]
        text += f" (default: {default})" if default else ""
        if metavar:
            group.add_argument(f"--{name}", metavar=metavar, help=text)
        else:
            group.add_argument(f"--{name}", action=argparse.BooleanOptionalAction, help=text)


def resolve(given: Mapping[str, object], environ: Mapping[str, str] = os.environ) -> Settings:
    found: dict[str, Any] = {}
    for name, flag in _FLAGS.items():
        source, text = next(_texts(name, given, environ), ("the default", flag.default))
        try:
            found[name.replace("-", "_")] = None if text is None else flag.read(text)
        except ValueError as error:
            raise UsageError(f"{source} cannot be {str(text)[:120]!r}: {error}") from None
    return Settings(as_user=found.pop("as"), **found)


def chosen_modes(given: Mapping[str, object]) -> dict[str, str]:
    """The modes that the user has set. The others are those of the shim that is asked about."""
    texts = {
        name: next(_texts(name.replace("_", "-"), given, os.environ), None)
        for name in modes.CHOICES
    }
    return {name: found[1] for name, found in texts.items() if found}


def _texts(
    name: str, given: Mapping[str, object], environ: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Each source and its text, the one that wins first. An empty variable counts as unset."""
    field = name.replace("-", "_")
    if given.get(field) is not None:
        yield f"--{name}", str(given[field])
    variables = [f"PODRESOURCES_SHIM_{field.upper()}"]
    if name == "node-name":
        variables.append("NODE_NAME")
    yield from ((variable, environ[variable]) for variable in variables if environ.get(variable))

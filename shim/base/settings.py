"""What describes a node and the shim on it. program/flags.py says where each value comes from."""

from pathlib import Path
from typing import NamedTuple

from shim.base.errors import UsageError
from shim.base.kubelet_files import CHECKPOINTS, DEVICES, CheckpointFile

KUBELET_SOCKET = "/var/lib/kubelet/pod-resources/kubelet.sock"
SCHEDULER_NAME = "numa-scheduler"  # The chart's, which has the extender and needs no exporter.
PLUGIN_SCHEDULER_NAME = "topo-aware-scheduler"  # That of the recipes for scheduler-plugins.


class Settings(NamedTuple):
    kubelet_socket: Path
    listen: Path
    socket_mode: int
    socket_group: int | None
    node_name: str | None
    kubeconfig: str | None
    context: str | None
    as_user: str | None
    as_node: bool
    terminated: str
    match_scheduler: str
    max_staleness: float
    sync_timeout: float
    checkpoints: bool
    kubelet_dir: Path | None
    device_plugins_dir: Path | None
    checkpoint_socket: Path | None
    kubelet_address: str | None
    configz_account: tuple[str, str] | None  # Its namespace and name.
    kubelet_config_file: Path | None
    kubelet_settings: str | None
    split_memory: bool
    notify_file: Path | None
    notify_dir: Path | None
    sysfs: Path
    cgroup_root: Path
    http: tuple[str, int] | None
    snapshot_port: int | None
    state_address: tuple[str, int] | None
    daemonset: tuple[str, str]  # Its namespace and name.
    scheduler_name: str
    extender_port: int
    preemption: bool
    log_level: str
    log_format: str

    @property
    def holders_socket(self) -> Path:
        """In a directory of its own, since some clients can be given only that."""
        return self.listen.parent / "holders" / self.listen.name

    @property
    def known_devices_file(self) -> Path:
        return self.listen.with_name(f".{self.listen.name}.devices")

    @property
    def kubelet_root(self) -> Path | None:
        """The kubelet's root, as given or as the place of its socket betrays it."""
        if self.kubelet_dir or self.kubelet_socket.parent.name != "pod-resources":
            return self.kubelet_dir
        return self.kubelet_socket.parent.parent

    def checkpoint_paths(self, root: Path) -> dict[CheckpointFile, Path]:
        paths = {file: root / file.path for file in CHECKPOINTS}
        if self.device_plugins_dir:
            paths[DEVICES] = self.device_plugins_dir / paths[DEVICES].name
        return paths

    def need_node_name(self) -> str:
        if not self.node_name:
            raise UsageError("the node's name is not set; pass --node-name, or set NODE_NAME")
        return self.node_name

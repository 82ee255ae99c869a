"""The kubelet's three checkpoint files. The checkpoint reader loads this, so it imports little."""

from typing import NamedTuple

DEVICE_PLUGINS = "device-plugins"


class CheckpointFile(NamedTuple):
    name: str
    path: str  # Under the kubelet's root, where that is /var/lib/kubelet.


CPU = CheckpointFile("cpu", "cpu_manager_state")
MEMORY = CheckpointFile("memory", "memory_manager_state")
DEVICES = CheckpointFile("devices", f"{DEVICE_PLUGINS}/kubelet_internal_checkpoint")
CHECKPOINTS = (CPU, MEMORY, DEVICES)

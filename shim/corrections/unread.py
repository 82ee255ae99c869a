"""Whether a checkpoint that was not read could hold something that no entry shows."""

from collections.abc import Iterator, Sized

from shim.base.kubelet_files import CHECKPOINTS, CPU, DEVICES, MEMORY, CheckpointFile
from shim.corrections.outcome import Outcome
from shim.model.checkpoints import Checkpoints
from shim.model.holdings import Holdings
from shim.model.pods import Pod
from shim.model.state import NodeState
from shim.model.units import is_extended


def files(state: NodeState) -> Iterator[CheckpointFile]:
    """The checkpoints of managers at work whose present content is not known."""
    saved, offered = state.checkpoints or Checkpoints(), state.allocatable
    for file in CHECKPOINTS:
        is_at_work = offered is not None and _part(offered, file)
        is_stale = file.name in saved.stale and (is_at_work or offered is None)
        if is_stale or (is_at_work and not _was_ever_read(file, saved)):
            yield file


def why_zones_may_look_freer(state: NodeState, holders: list[Outcome]) -> str:
    saved = state.checkpoints
    if not saved:
        return ""
    for file in files(state):
        if file.name in saved.stale and not _was_ever_read(file, saved):
            return f"the kubelet's {file.name} checkpoint cannot be read"
        if file.name in saved.stale and any(each.is_unknown_in(state) for each in holders):
            return f"the kubelet's {file.name} checkpoint cannot be read, and a pod is not known"
        for pod in (each.pod for each in holders if each.pod):
            if _may_hide(pod, file) and not _part(saved.held_by(pod.kubelet_uid), file):
                return f"the kubelet's {file.name} checkpoint cannot be read for {pod.key}"
    return ""


def _was_ever_read(file: CheckpointFile, saved: Checkpoints) -> bool:
    return bool(saved.registered_resources) if file is DEVICES else file.name in saved.aligns


def _may_hide(pod: Pod, file: CheckpointFile) -> bool:
    """List has only what the app containers hold."""
    unlisted = [each for each in pod.spec.containers if each.role != "app"]
    if file is DEVICES:
        return any(is_extended(name) for each in unlisted for name in each.limits)
    is_pinned = pod.guaranteed and not pod.spec.pod_requests
    return is_pinned and any(file is MEMORY or each.whole_cpus for each in unlisted)


def _part(held: Holdings, file: CheckpointFile) -> Sized:
    return held.cpus if file is CPU else held.memory if file is MEMORY else held.devices

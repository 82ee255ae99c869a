"""Checkpoints that contradict themselves. The kubelet validates them each time that it starts."""

from collections.abc import Iterator
from itertools import combinations

from shim.base.kubelet_files import CPU, MEMORY
from shim.core.analysis.checks.finding import Finding
from shim.core.analysis.inspection import Inspection
from shim.core.corrections import withheld
from shim.core.model.checkpoints import Checkpoints
from shim.core.model.tally import describe, tally
from shim.core.model.units import format_cpus, format_zones

_REFUSAL = "The kubelet may refuse the file at its next start, and then does not come up."


def checkpoint_consistency(node: Inspection) -> Iterator[Finding]:
    saved = node.state.checkpoints
    if lost := withheld.unowned(saved, node.need_allocatable().cpus):
        amounts = tally([lost], node.topology)
        files = [file.path for file, held in ((CPU, lost.cpus), (MEMORY, lost.memory)) if held]
        evidence = describe(amounts)
        if lost.cpus:
            evidence.append(f"CPUs {format_cpus(lost.cpus)} are neither shared nor assigned")
        yield Finding(
            severity="critical",
            summary="The checkpoints withhold resources that no pod owns.",
            evidence=evidence,
            effect=f"No pod can have them, though exporters show them as free. {_REFUSAL}",
            remedy="Look once more, since a pod may have been under way. " + _rebuild(files),
            amounts=amounts,
        )
    if saved and (conflicts := sorted(set(_conflicts(saved)))):
        yield Finding(
            severity="critical",
            summary="The memory manager's groups of zones contradict each other.",
            evidence=conflicts,
            effect=f"Pods are rejected from zones that have room. {_REFUSAL}",
            remedy=_rebuild([MEMORY.path]),
        )


def _conflicts(saved: Checkpoints) -> Iterator[str]:
    for zone, group in saved.groups.items():
        for other in group:
            if (theirs := saved.groups.get(other, group)) != group:
                yield (
                    f"zone {zone} is in the group {format_cpus(group)}, but zone {other} is in"
                    f" {format_cpus(theirs)}"
                )
    spans = {block.zones for uid in saved.uids for block in saved.held_by(uid).memory}
    for one, another in combinations(sorted(spans), 2):
        if set(one) & set(another):
            yield f"one block lies in {format_zones(one)}, and another in {format_zones(another)}"


def _rebuild(files: list[str]) -> str:
    return (
        f"Drain the node, stop the kubelet, delete {' and '.join(files)} in its root, and start it."
        " Do not restart it before that, and do not delete a checkpoint while pinned pods run."
    )

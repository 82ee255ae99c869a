"""The kubelet's settings that no input has told, as configurations to try in turn."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from shim.admission.state import KubeletState
from shim.model.kubelet_config import (
    ALIGN_BY_SOCKET,
    DISTRIBUTE_CPUS,
    FULL_PCPUS_ONLY,
    PREFER_CLOSEST,
    PUBLISHED_SOURCE,
    KubeletConfig,
    Policy,
    Scope,
)
from shim.model.topology import CpuLayout
from shim.plugin.fit.question import Question


class Possibility(NamedTuple):
    setting: str
    state: KubeletState
    config: KubeletConfig


def possibilities(question: Question) -> Iterator[Possibility]:
    """Configurations that each differ in one setting which could matter to this pod."""
    config, state = question.config, question.state
    if not question.takes_from_zones:
        return
    for setting, changed in (*_policies(question), *_options(question)):
        yield Possibility(setting, state, changed)
    if question.has_exclusive_cpus and question.gaps.may_want_whole_cores:
        yield Possibility(FULL_PCPUS_ONLY, with_cores(state), replace(config, full_pcpus_only=True))


def describe(settings: Iterable[str], question: Question) -> str:
    which = " and ".join(settings)
    return f"{which}, which the kubelet has not told ({question.gaps.why_no_settings})"


def with_cores(state: KubeletState) -> KubeletState:
    """Where the cores are not known, each may have two threads."""
    if state.cpu_layout:
        return state
    zones = [sorted(cpus) for cpus in state.machine.cpus_of_zones]
    cores = (frozenset(cpus[n : n + 2]) for cpus in zones for n in range(0, len(cpus), 2))
    return replace(state, cpu_layout=CpuLayout(tuple(cores), state.machine.cpus_of_zones))


def _policies(question: Question) -> Iterator[tuple[str, KubeletConfig]]:
    """An exporter that has stopped leaves its object behind, and one that runs may be wrong."""
    config = question.config
    if config.sources.get("policy") == PUBLISHED_SOURCE:
        others = (policy for policy in Policy if policy is not config.policy)
        yield from (("the topology policy", replace(config, policy=each)) for each in others)
    unconfirmed = (PUBLISHED_SOURCE,) if config.knows_options else (PUBLISHED_SOURCE, None)
    if config.sources.get("scope") in unconfirmed and len(question.spec.containers) > 1:
        other = Scope.POD if config.scope is Scope.CONTAINER else Scope.CONTAINER
        yield "the topology scope", replace(config, scope=other)


def _options(question: Question) -> Iterator[tuple[str, KubeletConfig]]:
    """Policy options to try. Under single-numa-node a hint has one zone, so none matters."""
    config = question.config
    if config.knows_options or config.policy is Policy.SINGLE_NUMA_NODE:
        return
    yield PREFER_CLOSEST, replace(config, topology_options=frozenset([PREFER_CLOSEST]))
    for option in (DISTRIBUTE_CPUS, ALIGN_BY_SOCKET) if question.has_exclusive_cpus else ():
        yield option, replace(config, cpu_options=frozenset([option]))

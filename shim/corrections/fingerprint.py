"""The fingerprint by which a scheduler tells that an exporter has seen the same pods as it has."""

import struct
from collections import Counter
from collections.abc import Iterable

from xxhash import xxh64_hexdigest, xxh64_intdigest

from shim.base.modes import InformerMode
from shim.corrections import scheduler
from shim.corrections.decision import Decision
from shim.model.node import EXCLUSIVE_PODS
from shim.model.pods import PodKey, Pods
from shim.model.reply import Entry

PREFIX = "pfp0v001"


def of(keys: Iterable[PodKey]) -> str:
    hashes = sorted(
        xxh64_intdigest(name.encode(), xxh64_intdigest(namespace.encode()))
        for namespace, name in keys
    )
    return PREFIX + xxh64_hexdigest(struct.pack(f"<{len(hashes)}Q", *hashes))


def exporters_pods(entries: Iterable[Entry], method: str) -> list[PodKey]:
    return [e.key for e in entries if method != EXCLUSIVE_PODS or e.is_in_a_zone]


def schedulers_pods(pods: Pods, mode: InformerMode, method: str) -> list[PodKey]:
    return [
        key
        for key, pod in pods.items()
        if scheduler.is_counted(pod, mode)
        and (method != EXCLUSIVE_PODS or scheduler.is_exclusive_to_scheduler(pod))
    ]


def unmatched(decision: Decision) -> list[PodKey]:
    """The pods that keep an exporter on the shim's socket from matching the scheduler."""
    state, mode = decision.state, decision.options.informer_mode
    if not mode or state.pods is None or not state.knows_phases:
        return []
    listed = Counter(exporters_pods(decision.for_exporters.entries, state.fingerprint_method))
    listed.subtract(schedulers_pods(state.pods, mode, state.fingerprint_method))
    return sorted(key for key, difference in listed.items() if difference)

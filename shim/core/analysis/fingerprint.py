"""The fingerprint by which a scheduler tells that an exporter has seen the same pods as it has."""

import struct
from collections.abc import Iterable

from xxhash import xxh64_hexdigest, xxh64_intdigest

from shim.core.corrections import scheduler
from shim.core.corrections.scheduler import InformerMode
from shim.core.model.pods import PodKey, Pods
from shim.core.model.reply import Entry

PREFIX = "pfp0v001"
_EXCLUSIVE = "with-exclusive-resources"


def of(keys: Iterable[PodKey]) -> str:
    hashes = sorted(
        xxh64_intdigest(name.encode(), xxh64_intdigest(namespace.encode()))
        for namespace, name in keys
    )
    return PREFIX + xxh64_hexdigest(struct.pack(f"<{len(hashes)}Q", *hashes))


def exporters_pods(entries: Iterable[Entry], method: str) -> list[PodKey]:
    return [e.key for e in entries if method != _EXCLUSIVE or e.is_in_a_zone]


def schedulers_pods(pods: Pods, mode: InformerMode, method: str) -> list[PodKey]:
    return [
        key
        for key, pod in pods.items()
        if scheduler.is_counted(pod, mode)
        and (method != _EXCLUSIVE or scheduler.is_exclusive_to_scheduler(pod))
    ]

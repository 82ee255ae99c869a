"""Gives each zone its own memory block, in place of one over several.

The kubelet keeps only each zone's total, and books and releases lowest zone first. So whatever
the totals hold beyond the listed blocks is dead, and will leave the lowest zones first. The rest
is shared out among the listed blocks. Where the totals are old or cannot cover them, nothing is
split: too much in every zone is the safe error.
"""

from collections import Counter

from shim.api import v1_pb2 as v1
from shim.base.kubelet_files import MEMORY
from shim.corrections import pod_level
from shim.corrections.outcome import Action, Outcome
from shim.model import holdings
from shim.model.checkpoints import Checkpoints
from shim.model.holdings import Zones, take
from shim.model.reply import Entry

_Group = tuple[str, Zones]
_Pool = dict[int, int]


def correct(outcomes: list[Outcome], checkpoints: Checkpoints) -> list[Outcome]:
    wide = [
        (index, block)
        for index, outcome in enumerate(outcomes)
        if outcome.served
        for block in outcome.served.wide_blocks
    ]
    if not wide or MEMORY.name in checkpoints.stale:
        return outcomes
    listed: Counter[_Group] = Counter()
    for _, block in wide:
        listed[block.resource, block.zones] += block.size
    # A pod-level block contains its containers' blocks, and nothing says how they lie within it.
    nested = {
        (block.resource, block.zones)
        for index, block in wide
        if pod_level.pool(outcomes[index], checkpoints).memory
    }
    shared = checkpoints.reserved_beyond_single_zones
    pools = {
        group: pool
        for group, size in listed.items()
        if group not in nested and (pool := _live_pool(group, size, shared))
    }
    result = list(outcomes)
    indexes = {index for index, block in wide if (block.resource, block.zones) in pools}
    for index in sorted(indexes, key=lambda index: outcomes[index].entry.key):
        result[index] = _split(outcomes[index], pools)
    return result


def _live_pool(group: _Group, listed: int, shared: Counter[tuple[int, str]]) -> _Pool | None:
    resource, zones = group
    pool = {zone: shared[zone, resource] for zone in zones}
    dead = sum(pool.values()) - listed
    if dead < 0:
        return None
    take(pool, dead)
    return pool


def _split(outcome: Outcome, pools: dict[_Group, _Pool]) -> Outcome:
    assert outcome.served
    message = outcome.served.message()
    for container in message.containers:
        parts = [part for whole in container.memory for part in _split_block(whole, pools)]
        del container.memory[:]
        container.memory.extend(parts)
    reason = "memory spans zones"
    return outcome.changed(Entry.from_message(message), Action.SPLIT, reason)


def _split_block(whole: v1.ContainerMemory, pools: dict[_Group, _Pool]) -> list[v1.ContainerMemory]:
    block = holdings.block_from_message(whole)
    pool = pools.get((block.resource, block.zones))
    if pool is None or not block.size:
        return [whole]
    parts = []
    for zone, size in take(pool, block.size).items():
        part = v1.ContainerMemory()
        part.CopyFrom(whole)  # The copy keeps the block's unknown fields.
        part.size = size
        del part.topology.nodes[:]
        part.topology.nodes.add(ID=zone)
        parts.append(part)
    return parts

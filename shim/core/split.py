"""One memory block for each zone, in place of one over several.

The kubelet keeps only each zone's total, and books and releases lowest zone first. So whatever
the totals hold beyond the listed blocks is dead, and will leave the lowest zones first. The rest
is shared out among the listed blocks. Where the totals cannot cover them, nothing is split: too
much in every zone is the safe error.
"""

from collections import Counter

from shim.api import v1_pb2 as v1
from shim.core import holdings
from shim.core.checkpoints import Books
from shim.core.holdings import Zones
from shim.core.reply import Entry

_Group = tuple[str, Zones]
_Pool = dict[int, int]


def split_memory(entries: list[Entry], books: Books) -> list[Entry]:
    wide = [
        (index, block)
        for index, entry in enumerate(entries)
        for block in entry.holdings.memory
        if len(block.zones) > 1
    ]
    if not wide:
        return entries
    listed: Counter[_Group] = Counter()
    for _, block in wide:
        listed[block.resource, block.zones] += block.size
    # A pod-level block contains its containers' blocks, and nothing says how they lie within it.
    nested = {(block.resource, block.zones) for i, block in wide if entries[i].pod_level.memory}
    shared = _booked_by_wide_blocks(books)
    pools = {
        group: pool
        for group, size in listed.items()
        if group not in nested and (pool := _live_pool(group, size, shared))
    }
    result = list(entries)
    indexes = {index for index, block in wide if (block.resource, block.zones) in pools}
    for index in sorted(indexes, key=lambda index: entries[index].key):
        result[index] = _split_entry(entries[index], pools)
    return result


def _booked_by_wide_blocks(books: Books) -> Counter[tuple[int, str]]:
    totals = Counter(books.reserved)
    for containers in books.held.values():
        for held in containers.values():
            for block in held.memory:
                if len(block.zones) == 1:
                    totals[block.zones[0], block.resource] -= block.size
    return +totals


def _live_pool(group: _Group, listed: int, shared: Counter[tuple[int, str]]) -> _Pool | None:
    resource, zones = group
    pool = {zone: shared[zone, resource] for zone in zones}
    dead = sum(pool.values()) - listed
    if dead < 0:
        return None
    _take(pool, dead)
    return pool


def _take(pool: _Pool, size: int) -> _Pool:
    parts = {}
    for zone in pool:
        if part := min(pool[zone], size):
            parts[zone] = part
            pool[zone] -= part
            size -= part
    return parts


def _split_entry(entry: Entry, pools: dict[_Group, _Pool]) -> Entry:
    message = entry.message()
    for container in message.containers:
        parts = [part for whole in container.memory for part in _split_block(whole, pools)]
        del container.memory[:]
        container.memory.extend(parts)
    return Entry(message.SerializeToString())


def _split_block(whole: v1.ContainerMemory, pools: dict[_Group, _Pool]) -> list[v1.ContainerMemory]:
    block = holdings.block_from_message(whole)
    pool = pools.get((block.resource, block.zones))
    if pool is None or not block.size:
        return [whole]
    parts = []
    for zone, size in _take(pool, block.size).items():
        part = v1.ContainerMemory()
        part.CopyFrom(whole)  # With its unknown fields.
        part.size = size
        del part.topology.nodes[:]
        part.topology.nodes.add(ID=zone)
        parts.append(part)
    return parts

"""`make bench`: prints the figures of docs/performance.md. Name parts to run only those."""

import asyncio
import os
import platform
import sys
import time

from shim.cli import process

process.prepare()  # Before grpc is imported.

from tests.bench import (  # noqa: E402
    burst,
    calls,
    churn,
    cluster,
    extender,
    footprint,
    judgements,
    reactions,
    scheduling,
    soak,
    worst,
)

PARTS = {
    "calls": calls.side_by_side,
    "change": churn.list_after_a_change,
    "churn": churn.with_an_exporter_or_an_extender,
    "crowd": calls.crowd,
    "start": footprint.start,
    "footprint": footprint.measure,
    "phase": reactions.phase_change,
    "reactions": reactions.restart_and_wake,
    "rejections": worst.rejection_loop,
    "flood": worst.flood,
    "inputs": worst.large_inputs,
    "everything": worst.everything_at_once,
    "snapshots": worst.snapshots,
    "clients": worst.bad_clients,
    "headers": worst.endless_headers,
    "gets": worst.gets,
    "reader": footprint.reader,
    "cluster": cluster.many_nodes,
    "growth": cluster.growth,
    "fit": cluster.fit_on_big_nodes,
    "extender": extender.alone,
    "throughput": scheduling.throughput,
    "burst": burst.fill,
    "backlog": scheduling.backlog,
    "judgements": judgements.slowest,
    "packing": scheduling.packing,
    "waking": scheduling.waking,
    "soak": soak.run,
}

chosen = sys.argv[1:] or list(PARTS)
if unknown := set(chosen) - PARTS.keys():
    sys.exit(f"no part {', '.join(sorted(unknown))}; choose from {', '.join(PARTS)}")
sys.stdout.reconfigure(line_buffering=True)
print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}")
began = time.monotonic()
for name in chosen:
    print(f"\n## {name}, at {time.monotonic() - began:.0f} s")
    asyncio.run(PARTS[name]())

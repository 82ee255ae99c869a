"""Which NUMA zone each CPU is in."""

from pathlib import Path


def read_cpu_lists(sysfs: Path) -> dict[str, str]:
    """Each zone's CPUs as the kernel spells them."""
    nodes = sysfs / "devices/system/node"
    lists = {
        path.parent.name.removeprefix("node"): path.read_text(errors="replace").strip()
        for path in sorted(nodes.glob("node[0-9]*/cpulist"))
    }
    if not lists:
        raise FileNotFoundError(f"{nodes} lists no NUMA zones")
    return lists

"""Which NUMA zone, core and socket each CPU is in, and which huge pages there are."""

from pathlib import Path

from shim.model.units import format_bytes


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


def read_cpu_layout(sysfs: Path) -> dict[str, list[str]]:
    cpus = sysfs / "devices/system/cpu"

    def lists(name: str) -> list[str]:
        files = cpus.glob(f"cpu[0-9]*/topology/{name}")
        return sorted({file.read_text(errors="replace").strip() for file in files})

    layout = {"cores": lists("thread_siblings_list"), "sockets": lists("core_siblings_list")}
    if not layout["cores"]:
        raise FileNotFoundError(f"{cpus} lists no cores")
    return layout


def read_distances(sysfs: Path) -> dict[str, list[int]]:
    nodes = sysfs / "devices/system/node"
    rows = {
        path.parent.name.removeprefix("node"): [*map(int, path.read_text().split())]
        for path in sorted(nodes.glob("node[0-9]*/distance"))
    }
    if not rows:
        raise FileNotFoundError(f"{nodes} gives no distances")
    return rows


def read_memory_sizes(sysfs: Path) -> dict[str, dict[str, int]]:
    """Each zone's memory, huge pages included, and its huge pages of each size, in bytes."""
    nodes, zones = sysfs / "devices/system/node", {}
    for path in sorted(nodes.glob("node[0-9]*/meminfo")):
        kibibytes = path.read_text().partition("MemTotal:")[2].partition("kB")[0]
        sizes = {"memory": int(kibibytes) * 1024}
        for pages in path.parent.glob("hugepages/hugepages-*kB"):
            size = _page_size(pages)
            number = int((pages / "nr_hugepages").read_text())
            sizes[f"hugepages-{format_bytes(size)}"] = size * number
        zones[path.parent.name.removeprefix("node")] = sizes
    if not zones:
        raise FileNotFoundError(f"{nodes} gives no zone's memory")
    return zones


def read_hugepage_resources(sysfs: Path) -> list[str]:
    """The sizes of huge page that the machine supports, as Kubernetes names them."""
    sizes = set(map(_page_size, sysfs.glob("devices/system/node/node*/hugepages/hugepages-*kB")))
    return [f"hugepages-{format_bytes(size)}" for size in sorted(sizes)]


def _page_size(directory: Path) -> int:
    return int(directory.name.removeprefix("hugepages-").removesuffix("kB")) * 1024

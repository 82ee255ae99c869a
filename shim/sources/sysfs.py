"""Which NUMA zone, core and socket each CPU is in, and which huge pages there are."""

from pathlib import Path

from shim.core.model.units import format_bytes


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


def read_hugepage_resources(sysfs: Path) -> list[str]:
    """The sizes of huge page that the machine supports, as Kubernetes names them."""
    names = (path.name for path in sysfs.glob("devices/system/node/node*/hugepages/hugepages-*kB"))
    sizes = {int(name.removeprefix("hugepages-").removesuffix("kB")) * 1024 for name in names}
    return [f"hugepages-{format_bytes(size)}" for size in sorted(sizes)]

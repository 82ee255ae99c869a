"""What `serve` checks before it touches anything. Above all, it spares the kubelet's own files."""

import os
from contextlib import suppress
from pathlib import Path

from shim.cli.settings import KUBELET_SOCKET, Settings
from shim.core.checkpoints import CPU, KINDS
from shim.errors import UsageError

_KUBELETS_OWN = (
    *("device-plugins", "pods", "plugins", "plugins_registry", "pki"),
    *(kind.path for kind in KINDS),
)


def check(settings: Settings) -> None:
    if settings.split_memory and not settings.kubelet_dir:
        raise UsageError("--split-memory reads the kubelet's checkpoints; add --kubelet-dir")
    try:
        check_kubelet_dir(settings)
        _check_listen(settings)
        if settings.notify_file:
            _check_bell("--notify-file", settings.notify_file, settings)
        if settings.notify_dir:
            _check_notify_dir(settings.notify_dir, settings)
    except OSError as error:
        raise UsageError(
            f"cannot look at {error.filename}: {error.strerror}; run as root, or name another path"
        ) from None
    group = settings.socket_group
    if group is not None and os.geteuid() and group not in (os.getegid(), *os.getgroups()):
        raise UsageError(f"this user is not in --socket-group {group}; choose one of its groups")


def check_kubelet_dir(settings: Settings) -> None:
    if settings.kubelet_dir and not settings.kubelet_dir.is_dir():
        raise UsageError(
            f"--kubelet-dir {settings.kubelet_dir} is not a directory; name the kubelet's root,"
            " usually /var/lib/kubelet"
        )


def _check_listen(settings: Settings) -> None:
    listen = settings.listen
    registration = [root / "device-plugins/kubelet.sock" for root in _roots(settings)]
    for socket in (settings.kubelet_socket, Path(KUBELET_SOCKET), *registration):
        if _same_place(listen, socket):
            raise UsageError(
                f"--listen {listen} is the kubelet's own socket; choose a path in another directory"
            )
    if _is_within(listen, _kubelets_files(settings)):
        raise _kubelets_own("--listen", listen)
    if listen.is_symlink() or (listen.exists() and not listen.is_socket()):
        raise UsageError(f"--listen {listen} exists and is not a socket; choose another path")
    _check_can_create("--listen", listen)
    if settings.kubelet_socket.exists() and not settings.kubelet_socket.is_socket():
        raise UsageError(
            f"--kubelet-socket {settings.kubelet_socket} is not a socket; it is usually"
            f" {KUBELET_SOCKET}"
        )


def _check_notify_dir(directory: Path, settings: Settings) -> None:
    # A bind mount can give the kubelet's root any name, but not hide what is in it.
    if any((directory / kind.path).exists() for kind in KINDS if kind is not CPU):
        raise _kubelets_own("--notify-dir", directory)
    _check_bell("--notify-dir", directory / CPU.path, settings)
    _check_bell("--notify-dir", directory / "device-plugins/any", settings)


def _check_bell(flag: str, file: Path, settings: Settings) -> None:
    if _is_within(file, _kubelets_files(settings, "pod-resources")):
        raise _kubelets_own(flag, file)
    if _is_within(file, [settings.listen]) or _is_within(settings.listen, [file]):
        raise UsageError(f"{flag} and --listen {settings.listen} collide; give each its own path")
    if file.is_symlink() or (file.exists() and (not file.is_file() or file.stat().st_size)):
        raise UsageError(f"{flag}: {file} exists and is not an empty file; choose another path")
    if not (file.exists() and os.access(file, os.W_OK)):
        _check_can_create(flag, file)


def _kubelets_own(flag: str, path: Path) -> UsageError:
    return UsageError(
        f"{flag}: {path} is among the kubelet's own files; choose a directory of the shim's own"
    )


def _check_can_create(flag: str, path: Path) -> None:
    nearest = next(parent for parent in path.parents if os.path.lexists(parent))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise UsageError(f"{flag}: {nearest} is not a writable directory; choose another path")


def _kubelets_files(settings: Settings, *more: str) -> list[Path]:
    own = [root / name for root in _roots(settings) for name in (*_KUBELETS_OWN, *more)]
    return [settings.kubelet_socket, *own]


def _roots(settings: Settings) -> set[Path]:
    roots = {settings.kubelet_dir}
    for socket in (settings.kubelet_socket, Path(KUBELET_SOCKET)):
        if socket.parent.name == "pod-resources":
            roots.add(socket.parent.parent)
    return {root for root in roots if root}


def _is_within(path: Path, places: list[Path]) -> bool:
    real = Path(os.path.realpath(path))
    return any(_same_place(each, place) for each in (real, *real.parents) for place in places)


def _same_place(one: Path, other: Path) -> bool:
    """See through symlinks, hard links and bind mounts, whether or not the file exists yet."""
    one, other = Path(os.path.realpath(one)), Path(os.path.realpath(other))
    with suppress(OSError):
        return one.samefile(other)
    return one.name == other.name and _same_place(one.parent, other.parent)

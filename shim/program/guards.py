"""What `serve` checks before it touches anything. Above all, it spares the kubelet's own files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shim.base.errors import UsageError
from shim.base.kubelet_files import CHECKPOINTS, CPU, DEVICE_PLUGINS
from shim.base.settings import KUBELET_SOCKET, Settings

_KUBELETS_OWN = (
    *(DEVICE_PLUGINS, "pods", "plugins", "plugins_registry", "pki"),
    *(file.path for file in CHECKPOINTS),
)


def check(settings: Settings) -> None:
    if settings.device_plugins_dir and not settings.kubelet_root:
        raise UsageError(
            "--device-plugins-dir is one of the checkpoints' places; add --kubelet-dir"
        )
    with _looking():
        check_directories(settings)
        _check_listen(settings)
        if settings.notify_file:
            _check_notify_file("--notify-file", settings.notify_file, settings)
        if settings.notify_dir:
            _check_notify_dir(settings.notify_dir, settings)
    group = settings.socket_group
    if group is not None and os.geteuid() and group not in (os.getegid(), *os.getgroups()):
        raise UsageError(f"this user is not in --socket-group {group}; choose one of its groups")


def check_directories(settings: Settings) -> None:
    for flag, directory, usual in (
        ("--kubelet-dir", settings.kubelet_dir, "the kubelet's root, usually /var/lib/kubelet"),
        ("--device-plugins-dir", settings.device_plugins_dir, "/var/lib/kubelet/device-plugins"),
    ):
        if directory and not directory.is_dir():
            raise UsageError(f"{flag} {directory} is not a directory; name {usual}")


def check_checkpoint_socket(settings: Settings, socket: Path) -> None:
    with _looking():
        check_directories(settings)
        _check_new_socket("--checkpoint-socket", socket, settings)


@contextmanager
def _looking() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"cannot look at {error.filename}: {error.strerror}; run as root, or name another path"
        ) from None


def _check_new_socket(flag: str, path: Path, settings: Settings) -> None:
    sockets = [
        root / directory / "kubelet.sock"
        for root in _roots(settings)
        for directory in (DEVICE_PLUGINS, "pod-resources")
    ]
    for socket in (settings.kubelet_socket, *sockets):
        if _same_place(path, socket):
            raise UsageError(
                f"{flag} {path} is the kubelet's own socket; choose a path in another directory"
            )
    if _is_within(path, _kubelets_files(settings)):
        raise _kubelets_own(flag, path)
    if path.is_symlink() or (path.exists() and not path.is_socket()):
        raise UsageError(f"{flag} {path} exists and is not a socket; choose another path")
    _check_can_create(flag, path)


def _check_listen(settings: Settings) -> None:
    if settings.holders_socket.parent == settings.listen:
        raise UsageError("--listen has the name of the holders' directory; choose another")
    for socket in (settings.listen, settings.holders_socket):
        _check_new_socket("--listen", socket, settings)
        if settings.checkpoint_socket and _same_place(socket, settings.checkpoint_socket):
            raise UsageError("--listen and --checkpoint-socket collide; give each its own path")
    if settings.kubelet_socket.exists() and not settings.kubelet_socket.is_socket():
        raise UsageError(
            f"--kubelet-socket {settings.kubelet_socket} is not a socket; it is usually"
            f" {KUBELET_SOCKET}"
        )


def _check_notify_dir(directory: Path, settings: Settings) -> None:
    # A bind mount can give the kubelet's root any name, but not hide what is in it.
    if any((directory / file.path).exists() for file in CHECKPOINTS if file is not CPU):
        raise _kubelets_own("--notify-dir", directory)
    _check_notify_file("--notify-dir", directory / CPU.path, settings)
    plugins = directory / DEVICE_PLUGINS
    _check_is_ours("--notify-dir", plugins, settings)
    if os.path.lexists(plugins) and not plugins.is_dir():
        raise UsageError(
            f"--notify-dir: {plugins} exists and is not a directory; choose another path"
        )


def _check_is_ours(flag: str, path: Path, settings: Settings) -> None:
    if _is_within(path, _kubelets_files(settings, "pod-resources")):
        raise _kubelets_own(flag, path)
    for socket in (settings.listen, settings.holders_socket):
        if _is_within(path, [socket]) or _is_within(socket, [path]):
            raise UsageError(f"{flag} and the socket {socket} collide; give each its own path")


def _check_notify_file(flag: str, file: Path, settings: Settings) -> None:
    _check_is_ours(flag, file, settings)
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
    return [settings.kubelet_socket, *own, *filter(None, [settings.device_plugins_dir])]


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

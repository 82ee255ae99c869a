"""The files through which exporters are woken."""

import os
from pathlib import Path

from shim.base import kubelet_files
from shim.base.settings import Settings


class NotifyFile:
    """An empty file whose times are changed. It is never replaced: that would end RTE's watch."""

    def __init__(self, path: Path, *directories: Path) -> None:
        self.path = path
        self.directories = directories

    @classmethod
    def for_nfd(cls, directory: Path) -> "NotifyFile":
        """NFD wants a directory that looks like the kubelet's."""
        return cls(directory / kubelet_files.CPU.path, directory / kubelet_files.DEVICE_PLUGINS)

    def touch(self) -> None:
        for directory in (self.path.parent, *self.directories):
            directory.mkdir(mode=0o755, parents=True, exist_ok=True)
        flags = os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        descriptor = os.open(self.path, flags, 0o644)
        try:
            os.utime(descriptor)
        finally:
            os.close(descriptor)


def notify_files(settings: Settings) -> list[NotifyFile]:
    files = [NotifyFile(settings.notify_file)] if settings.notify_file else []
    return files + ([NotifyFile.for_nfd(settings.notify_dir)] if settings.notify_dir else [])

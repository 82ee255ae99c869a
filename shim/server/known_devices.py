"""Every device that exporters may have been told of since the node booted.

They are kept in a file, since an exporter outlives the shim that told it. Two shims share that
file during a rollout, so each adds to it what it knows, and neither takes anything away.
"""

import logging
import time
from collections.abc import Iterable
from pathlib import Path
from tempfile import NamedTemporaryFile

from shim.base import limits
from shim.base.errors import FormatError
from shim.kubelet.checkpoint_reader import stamp_of
from shim.kubelet.replies import encode_devices, parse_holdings
from shim.model.holdings import Device

log = logging.getLogger(__name__)


class KnownDevices:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._known: tuple[Device, ...] = ()
        self._stamp: str | None = None  # The file's stamp when it last had all that we know.

    def read(self) -> tuple[Device, ...]:
        if self._stamp != self._stamp_of_file():
            self._merge(())
        return self._known

    def add(self, devices: tuple[Device, ...]) -> None:
        if devices != self._known:
            self._merge(devices)

    def _merge(self, devices: Iterable[Device]) -> None:
        self._stamp, saved = self._stamp_of_file(), set(self._load())
        self._known = tuple(sorted(saved.union(self._known, devices)))
        if len(self._known) > len(saved):
            self._stamp = None  # The next read finds out whether another shim wrote after us.
            self._save()

    def _stamp_of_file(self) -> str:
        try:
            return stamp_of(self._path.stat())
        except OSError:
            return ""

    def _load(self) -> tuple[Device, ...]:
        booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        try:
            # No exporter outlives a boot, and the hardware may have changed.
            if not self._path.is_file() or self._path.stat().st_mtime < booted:
                return ()
            with self._path.open("rb") as file:
                data = file.read(2 * limits.DECODED_ALLOCATABLE_BYTES)
            return parse_holdings(data).devices
        except (OSError, FormatError) as error:
            log.warning(
                "cannot use %s: %s; devices that are unhealthy now are not known", self._path, error
            )
            return ()

    def _save(self) -> None:
        try:
            self._path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
            with NamedTemporaryFile(dir=self._path.parent, prefix=".", delete=False) as file:
                file.write(encode_devices(self._known))
            Path(file.name).replace(self._path)
        except OSError as error:
            self._stamp = self._stamp_of_file()  # Another write at each call would fill the log.
            log.warning(
                "cannot write %s: %s; a restart forgets unhealthy devices", self._path, error
            )

"""What the kubelet has to give, as new as a decision needs it, and the devices it has ever had.

The kubelet writes its device checkpoint whenever a device's health changes, so allocatable is read
again when the checkpoints change, and otherwise only now and then.
"""

import logging
import math
import time
from pathlib import Path
from tempfile import NamedTemporaryFile
from time import monotonic

from shim import api
from shim.base import limits
from shim.base.errors import FormatError
from shim.base.timing import Timing
from shim.core.model import holdings
from shim.core.model.checkpoints import Checkpoints
from shim.core.model.holdings import Device, Holdings
from shim.formats.replies import encode_devices, parse_allocatable, parse_devices
from shim.server.upstream import Upstream, as_it_came
from shim.sources.kubelet import CallError, Connection

log = logging.getLogger(__name__)


class AllocatableCache:
    def __init__(self, upstream: Upstream, timing: Timing) -> None:
        self._upstream = upstream
        self._timing = timing
        self._value: Holdings | None = None
        self._read_for: object = None
        self._expires = -math.inf

    async def read(self, connection: Connection, saved: Checkpoints | None) -> Holdings | None:
        """If the kubelet does not tell in time, what it told last."""
        if self._read_for != (connection, saved) or monotonic() >= self._expires:
            lifetime, deadline = self._timing.sample, monotonic() + self._timing.confirmation
            try:
                self.note(await self._upstream.call(api.ALLOCATABLE, b"", deadline, as_it_came))
            except (CallError, FormatError):
                lifetime = self._timing.confirmation
            self._read_for, self._expires = (connection, saved), monotonic() + lifetime
        return self._value

    def note(self, data: bytes) -> None:
        fits = len(data) <= limits.DECODED_ALLOCATABLE_BYTES
        self._value = holdings.from_message(parse_allocatable(data)) if fits else None


class KnownDevices:
    """Kept in a file, since an exporter outlives the shim that told it of a device."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.value = self._load()

    def update(self, devices: tuple[Device, ...]) -> None:
        if devices is self.value or devices == self.value:
            return
        self.value = devices
        try:
            self._path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
            with NamedTemporaryFile(dir=self._path.parent, prefix=".", delete=False) as file:
                file.write(encode_devices(devices))
            Path(file.name).replace(self._path)
        except OSError as error:
            log.warning(
                "cannot write %s: %s; a restart forgets unhealthy devices", self._path, error
            )

    def _load(self) -> tuple[Device, ...]:
        booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        try:
            # No exporter outlives a boot, and the hardware may have changed.
            if not self._path.is_file() or self._path.stat().st_mtime < booted:
                return ()
            with self._path.open("rb") as file:
                data = file.read(2 * limits.DECODED_ALLOCATABLE_BYTES)
            return parse_devices(data)
        except (OSError, FormatError) as error:
            log.warning(
                "cannot use %s: %s; devices that are unhealthy now are not known", self._path, error
            )
            return ()

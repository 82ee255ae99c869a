"""One line on standard error for each event, as text or JSON. Serving never waits for a reader."""

import json
import logging
import os
from contextlib import suppress
from datetime import UTC, datetime
from queue import Full, Queue
from threading import Thread

from shim.base.text import printable

_EXTRA_FIELDS = ("pod", "uid")
_MAX_QUEUED_LINES = 2000
_STANDARD_ERROR = 2


class _Formatter(logging.Formatter):
    def __init__(self, style: str) -> None:
        super().__init__()
        self._json = style == "json"

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        time, level, message = time.replace("+00:00", "Z"), record.levelname, super().format(record)
        if not self._json:
            return f"{time} {level} {printable(message)}"
        extra = {name: vars(record)[name] for name in _EXTRA_FIELDS if name in vars(record)}
        return json.dumps({"time": time, "level": level.lower(), "message": message, **extra})


class _QueuedHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.dropped = 0
        self._lines: Queue[str | None] = Queue(_MAX_QUEUED_LINES)
        self._writer = Thread(target=self._write, daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._lines.put_nowait(self.format(record))
        except Full:
            self.dropped += 1

    def close(self) -> None:
        with suppress(Full):
            self._lines.put(None, timeout=1)
            self._writer.join(timeout=1)
        super().close()

    def _write(self) -> None:
        """Past sys.stderr, whose lock a blocked write would hold while Python exits."""
        while (line := self._lines.get()) is not None:
            data = f"{line}\n".encode(errors="backslashreplace")
            try:
                while data:
                    data = data[os.write(_STANDARD_ERROR, data) :]
            except OSError:
                self.dropped += 1


def dropped_lines() -> int:
    return sum(each.dropped for each in logging.root.handlers if isinstance(each, _QueuedHandler))


def configure(level: str, style: str) -> None:
    handler = _QueuedHandler()
    handler.setFormatter(_Formatter(style))
    # Libraries speak only of errors: their debug output would show credentials.
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("shim").setLevel(level.upper())

"""One line on standard error for each event, as text or JSON. Serving never waits for a reader."""

import json
import logging
import os
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener
from queue import Queue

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


class _Writer(QueueListener):
    dropped = 0

    def handle(self, record: logging.LogRecord) -> None:
        """Past sys.stderr and any handler, whose locks a blocked write would hold at exit."""
        data = f"{record.getMessage()}\n".encode(errors="backslashreplace")
        try:
            while data:
                data = data[os.write(_STANDARD_ERROR, data) :]
        except OSError:
            self.dropped += 1


class _DroppingHandler(QueueHandler):
    def __init__(self) -> None:
        self._lines: Queue[logging.LogRecord] = Queue(_MAX_QUEUED_LINES)
        super().__init__(self._lines)
        self.writer = _Writer(self._lines)
        self.writer.start()

    def handleError(self, record: logging.LogRecord) -> None:
        self.writer.dropped += 1

    def flush(self) -> None:
        with self._lines.all_tasks_done:
            self._lines.all_tasks_done.wait_for(lambda: not self._lines.unfinished_tasks, timeout=1)


def dropped_lines() -> int:
    return sum(
        each.writer.dropped for each in logging.root.handlers if isinstance(each, _DroppingHandler)
    )


def configure(level: str, style: str) -> None:
    handler = _DroppingHandler()
    handler.setFormatter(_Formatter(style))
    # Libraries speak only of errors: their debug output would show credentials.
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("shim").setLevel(level.upper())

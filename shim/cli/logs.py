"""One line on standard error for each event, as text or JSON."""

import json
import logging
from datetime import UTC, datetime

from shim.cli.text import printable

_EXTRA_FIELDS = ("pod", "uid")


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


def configure(level: str, style: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(style))
    # Libraries speak only of errors: their debug output would show credentials.
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("shim").setLevel(level.upper())

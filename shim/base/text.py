"""Keeps text from elsewhere from acting on a terminal, forging a log line or telling secrets."""

import re

_USERINFO = re.compile(r"://\S{0,2000}@")


def without_credentials(text: str) -> str:
    return _USERINFO.sub("://", text)


def printable(value: object) -> str:
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def join_host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

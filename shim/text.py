"""Keeps text from users and from the cluster from acting on a terminal or forging a log line."""


def printable(value: object) -> str:
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)

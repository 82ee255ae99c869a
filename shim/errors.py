"""The ways in which things go wrong. Each message names the cause and the fix."""


class UsageError(Exception):
    """Wrong use, or nothing to examine: exit status 2."""


class FaultError(Exception):
    """A fault at run time: exit status 1."""


class MissingInputError(Exception):
    """Something that an answer needs could not be read. The text says what would bring it."""


class FormatError(ValueError):
    """Input that is torn, of an unknown shape or past a limit."""

    def __init__(self, cause: str, *, fix: str | None = None) -> None:
        super().__init__(cause)
        self.fix = fix


class TooLargeError(FormatError):
    def __init__(self, limit: int, what: str = "it") -> None:
        super().__init__(f"{what} is past the limit of {limit >> 20} MiB")

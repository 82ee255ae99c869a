"""The ways in which things go wrong. Each message names the cause and the fix."""

from shim.base.text import without_credentials

_MAX_QUOTE = 200


class QuotingError(Exception):
    """An error whose message may quote another program. Only the operator may see the quote."""

    def __init__(self, cause: str, *, quote: str = "") -> None:
        self.cause = cause
        self.quote = without_credentials(quote)[:_MAX_QUOTE]
        super().__init__(f"{cause} ({self.quote})" if quote else cause)


def own_words(error: object) -> str:
    """The error's message without any quote, fit for a file that leaves the node."""
    return error.cause if isinstance(error, QuotingError) else str(error)


class UsageError(QuotingError):
    """Wrong use, or nothing to examine: exit status 2."""


class FaultError(Exception):
    """A fault at run time: exit status 1."""


class MissingInputError(Exception):
    """Something that an answer needs could not be read. The text says what would bring it."""


class UnreadInputError(MissingInputError):
    """An input that every working installation has could not be read."""


class FormatError(ValueError):
    """Input that is torn, of an unknown shape or past a limit."""

    def __init__(self, cause: str, *, fix: str | None = None) -> None:
        super().__init__(cause)
        self.fix = fix


class TooLargeError(FormatError):
    def __init__(self, limit: int, what: str = "it") -> None:
        super().__init__(f"{what} is past the limit of {limit >> 20} MiB")

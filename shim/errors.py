"""The two ways in which a command ends badly. Each message names the cause and the fix."""


class UsageError(Exception):
    """Wrong use, or nothing to examine: exit status 2."""


class FaultError(Exception):
    """A fault at run time: exit status 1."""

"""The values of the two settings that change what is served."""

from enum import StrEnum


class Mode(StrEnum):
    """What becomes of a terminated pod."""

    OMIT = "omit"
    EMPTY = "empty"
    KEEP = "keep"


class InformerMode(StrEnum):
    """Which pods the scheduler counts."""

    SHARED = "shared"
    DEDICATED = "dedicated"


OFF = "off"
CHOICES = {"terminated": tuple(Mode), "match_scheduler": (OFF, *InformerMode)}
DEFAULTS = {"terminated": Mode.OMIT, "match_scheduler": InformerMode.DEDICATED}

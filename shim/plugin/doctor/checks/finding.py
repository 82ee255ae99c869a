"""What a check yields."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from shim.model.pods import PodKey
from shim.model.tally import Tally

Severity = Literal["warning", "critical"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    severity: Severity
    summary: str
    evidence: list[str]
    effect: str
    remedy: str
    pods: list[PodKey] = field(default_factory=list)
    amounts: Tally = field(default_factory=Tally)
    corrected: bool = False  # A running shim's reply was seen not to have this fault.


class Note(NamedTuple):
    """Something worth knowing that is not a fault."""

    text: str

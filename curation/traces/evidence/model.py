"""`Evidence`: one observation that counts against a run."""

from typing import Literal

from msgspec import Struct

EvidenceKind = Literal[
    "correction",
    "repeated_request",
    "handoff",
    "undone_write",
    "unsupported_argument",
    "weekday_mismatch",
    "false_success",
    "stall",
    "oscillation",
]


class Evidence(Struct, frozen=True, gc=False):
    """An observation that counts against a run. It holds no trace value, so it can be stored for every run."""

    kind: EvidenceKind
    tool: str | None = None
    field: str | None = None  # the path of the argument or output field, without list indexes
    turn_offset: int = 0  # the turn that it counts against: 0 for the run itself, -1 for the turn before it, ...

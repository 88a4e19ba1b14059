"""Tool call policies, enforced as a capability in production and scored as deterministic axes in an evaluation."""

from curation._internal.lazy_imports import list_loaded_names
from curation.guards.invariants import ArgumentEquals, Invariant, Roles
from curation.guards.pins import compute_pin, read_pins, write_pins
from curation.guards.subject import Finding, Scanner, Scope, Subject
from curation.guards.tools import Access
from curation.guards.verdicts import Verdict
lazy from curation.guards.policy import Policy  # imports Pydantic AI, which scanning a file does not need

__all__ = [
    "Access",
    "ArgumentEquals",
    "Finding",
    "Invariant",
    "Policy",
    "Roles",
    "Scanner",
    "Scope",
    "Subject",
    "Verdict",
    "compute_pin",
    "read_pins",
    "write_pins",
]


def __dir__() -> list[str]:
    return list_loaded_names(globals())

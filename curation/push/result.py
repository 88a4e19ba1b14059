"""`PushResult`: what a push changed, and what it could not send."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class UnsentItem:
    """A change that the service did not apply."""

    name: str
    """The case name, or the score name and its trace id."""
    reason: str


@dataclass
class PushResult:
    """The numbers of cases or scores by outcome. The field names are the keys of `curation push --json`."""

    destination: str
    created: int = 0
    updated: int = 0
    deleted: int = 0
    unchanged: int = 0
    skipped: int = 0
    """Cases that were rejected or erased after publication, or scores whose trace is not in the project."""
    unsent: list[UnsentItem] = field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        """Whether the service applied every change."""
        return not self.unsent

    def count_write(self, *, is_update: bool) -> None:
        """Increment `updated` if `is_update`, or else `created`."""
        self.updated += is_update
        self.created += not is_update

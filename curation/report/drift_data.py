"""View models of the drift reports. The fields of `DriftGroup`, `DailyAttempts` and `DriftChange` are JSON keys."""

from dataclasses import dataclass, field
from datetime import date

from curation._internal.text import format_count

ATTEMPT_BUCKETS = ("1", "2", "3", "4+")


@dataclass(frozen=True)
class DailyAttempts:
    """One day's run count, mean attempts and wasted cost. `shifted` is true during a detected retry shift."""

    day: date
    runs: int
    mean: float
    bands: list[int]
    """The run count for each attempt count in `ATTEMPT_BUCKETS`."""
    wasted_usd: float | None
    shifted: bool = False

    @property
    def retry_rate(self) -> float:
        """The fraction of the runs with more than one attempt."""
        return sum(self.bands[1:]) / self.runs


@dataclass(frozen=True)
class DriftGroup:
    """The daily attempt statistics of one agent and output type."""

    agent: str
    output_type: str
    days: list[DailyAttempts]

    @property
    def runs(self) -> int:
        """The run count over all days."""
        return sum(day.runs for day in self.days)

    @property
    def mean(self) -> float:
        """The mean attempts per run over all days."""
        return sum(day.mean * day.runs for day in self.days) / self.runs

    @property
    def retry_rate(self) -> float:
        """The fraction of the runs with more than one attempt, over all days."""
        return sum(sum(day.bands[1:]) for day in self.days) / self.runs

    @property
    def wasted_usd(self) -> float | None:
        """The sum of the known wasted costs in USD, or None if all are unknown."""
        known_costs = [day.wasted_usd for day in self.days if day.wasted_usd is not None]
        return sum(known_costs) if known_costs else None


@dataclass(frozen=True)
class DriftChange:
    """A period with more retries that has ended. `through` is its last day."""

    agent: str
    since: date
    through: date
    title: str
    body: str


@dataclass(frozen=True)
class DailyAxisCounts:
    """One day's live score counts on one axis."""

    day: date
    passed: int
    failed: int
    unscored: int
    pass_rate: float | None
    """The estimate for all of the day's runs. It is not `passed / scored`, because risky runs are oversampled."""

    @property
    def scored(self) -> int:
        """The number of runs that passed or failed."""
        return self.passed + self.failed


@dataclass(frozen=True)
class LiveAxis:
    """The daily live score counts of one agent on the axis `name`."""

    agent: str
    name: str
    days: list[DailyAxisCounts]


@dataclass(frozen=True)
class DriftView:
    """The content of a drift report. `problems` describes the checks that could not be completed."""

    groups: list[DriftGroup]
    findings: list[tuple[str, str]]
    """`(title, body)` pairs."""
    problems: list[str]
    axes: list[LiveAxis] = field(default_factory=list)
    spent_usd: float = 0.0
    """Today's cost of live scoring."""
    changes: list[DriftChange] = field(default_factory=list)

    @property
    def headline(self) -> str:
        """The counts of findings and ended changes, or the reason that there are none."""
        counts = (len(self.findings), "finding"), (len(self.changes), "earlier change")
        summary = ", ".join(format_count(count, noun) for count, noun in counts if count)
        return summary or ("Not all checks ran" if self.problems else "Nothing has drifted")

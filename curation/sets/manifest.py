"""Models of manifest.json, which describes a version's content and how it was mined."""

from datetime import date, datetime
from typing import Any

from curation.sets.cases import StoredModel

FORMAT_VERSION = 2
MASK = "…"
"""Replaces a variable part of a signature's message or field."""


class FunnelStep(StoredModel):
    """The number of runs that passed a pipeline step, and the number dropped for each reason."""

    name: str
    kept: int
    dropped: dict[str, int] = {}


class Signature(StoredModel):
    """A failure group: the runs that failed for one cause. The variable parts of `message` are masked."""

    id: str
    title: str
    cause: str
    tool: str | None = None
    field: str | None = None
    error_type: str | None = None
    message: str | None = None
    fatal: bool = False
    """Whether the group has only runs that it ended. Older versions also split each retry cause this way."""
    runs: int = 0
    """The number of runs with this signature, in any cluster."""
    fatal_runs: int = 0
    """The number of `runs` that it ended. It is 0 in older versions."""
    cases: int = 0
    """The number of cases with this signature. It is 0 in older versions."""
    days: dict[date, int] = {}
    """`runs` by UTC day. It omits days with no such run, and is empty in older versions."""
    wasted_cost_usd: float | None = None
    """The wasted cost of the runs whose primary signature this is, so that no run is counted twice."""
    likely_cause: str | None = None
    """A judge's explanation. If it is set, the judge also wrote `title`."""

    def clear_runs(self) -> Signature:
        """Return the entry for a version in whose window the group does not occur."""
        return self.model_copy(update={"runs": 0, "fatal_runs": 0, "days": {}, "wasted_cost_usd": None})


class Cluster(StoredModel):
    """A topic of a failure group: runs with the same primary signature and similar requests."""

    id: str
    signature: str
    name: str
    keywords: list[str] = []
    """Terms of its requests that are significantly more frequent in the group than in clean runs."""
    runs: int
    cases: int
    wasted_cost_usd: float | None = None
    native_output_removes: bool = False
    """Whether the signature is an output schema violation that constrained decoding would prevent."""
    ancestors: list[str] = []
    """The ids of the parent version's clusters that it descends from. After a split, clusters share an ancestor."""
    position: tuple[float, float] | None = None
    """The 2D projection of the cluster's centroid, with both coordinates in [0, 1]."""

    @property
    def has_prompts(self) -> bool:
        """False for the `u-` cluster that groups a signature's runs without a usable prompt."""
        return not self.id.startswith("u-")


class DailyTotals(StoredModel):
    """The run totals of one day."""

    day: date
    runs: int
    retried: int
    errors: int
    wasted_cost_usd: float | None = None


class Manifest(StoredModel):
    """The metadata of a set version: provenance, file hashes, statistics, signatures and clusters."""

    format: int = FORMAT_VERSION
    name: str
    version: int = 0
    parent: int | None = None
    created_at: datetime
    agent: str
    since: datetime | None = None
    until: datetime | None = None
    settings: dict[str, Any] = {}
    digest: str = ""
    """The SHA-256 of the cases, recordings, members and shared runs. Versions with equal digests have equal content."""
    files: dict[str, str] = {}
    """The SHA-256 of every other file in the version directory."""
    skipped_records: int = 0
    funnel: list[FunnelStep] = []
    strata: dict[str, int] = {}
    """Cases per stratum."""
    redactions: dict[str, int] = {}
    """Replacement counts in the published cases by entity type; `media` counts omitted inline media."""
    days: list[DailyTotals] = []
    signatures: list[Signature] = []
    clusters: list[Cluster] = []

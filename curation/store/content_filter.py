"""`ContentFilter`: selects the runs that are stored with their content."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from curation.privacy.redaction import RedactionOptions
from curation.store.set_tombstones import SetTombstones
from curation.store.tombstones import Tombstones
from curation.traces.ratings import Verdict
from curation.traces.window import Window


@dataclass(frozen=True)
class ContentFilter:
    """Selects runs in `window` that have one of `signals`, are listed in `trace_ids`, or are sampled."""

    window: Window
    privacy: RedactionOptions
    signals: frozenset[str] = frozenset()
    score_thresholds: Mapping[str, float] = field(default_factory=dict)
    trace_ids: frozenset[str] = frozenset()
    feedback: Mapping[str, Verdict | None] = field(default_factory=dict)
    """Verdicts by trace ID. Incorrect runs are selected, and correct ones are sampled separately."""
    tombstones: Tombstones = field(default_factory=Tombstones)
    set_tombstones: SetTombstones = field(default_factory=SetTombstones)
    user_field: str | None = None
    """The metadata key that contains a run's user ID. It takes precedence over the span attribute."""
    sample_size: int = 0
    seed: int = 0
    sample_by_day: bool = False
    """Whether to sample each day separately, so that any range of days can be mined later."""
    needs_usage: bool = True
    """Whether runs without content need their cost and output type, which requires decoding their request spans."""
    keeps_content: bool = True
    """Whether any run is selected. Without content, nothing needs to be redacted."""
    include_all: bool = False
    """Whether to select every run in `window`, including evaluation runs. The rows get no turn or features."""

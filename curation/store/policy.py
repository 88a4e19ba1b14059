"""Build a `ContentFilter` from the settings."""

from curation.privacy.redaction import RedactionOptions
from curation.settings import MineSettings, PrivacySection
from curation.store.content_filter import ContentFilter
from curation.store.set_tombstones import SetTombstones
from curation.store.tombstones import Tombstones
from curation.traces.feedback import read_feedback
from curation.traces.window import Window


def compute_sample_size(control_count: int) -> int:
    """Return the number of clean runs to sample for `control_count` control cases, allowing for duplicates."""
    return 3 * control_count


def build_content_filter(
    mine_settings: MineSettings,
    privacy: PrivacySection,
    store_location: str,
    window: Window,
    repository_location: str | None = None,
) -> ContentFilter:
    """Return the content filter for mining.

    Args:
        mine_settings: The signals, score thresholds, feedback source and sampling settings.
        privacy: The redaction settings and the hash key.
        store_location: The directory or S3 prefix that contains the tombstones.
        window: The time window to select runs from.
        repository_location: The location of the sets, whose tombstones also apply.

    Raises:
        CurationError: If the feedback or tombstone file is invalid.
    """
    return ContentFilter(
        window,
        RedactionOptions.from_section(privacy),
        signals=frozenset(mine_settings.signals),
        score_thresholds=mine_settings.low_scores,
        feedback=read_feedback(mine_settings.feedback, mine_settings.low_scores.get("feedback"))
        if mine_settings.feedback
        else {},
        tombstones=Tombstones.load(store_location, privacy.key),
        set_tombstones=SetTombstones.load(repository_location, privacy.key) if repository_location else SetTombstones(),
        user_field=privacy.user_field,
        sample_size=compute_sample_size(mine_settings.control),
        seed=mine_settings.seed,
    )

"""Send the scores that a service lacks or has with another value, and find those that it did not store."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import batched
from time import sleep
from typing import Protocol

from curation._internal.progress import Progress
from curation.errors import CurationError
from curation.push.result import PushResult, UnsentItem
lazy from curation.push.http import AccessDeniedError

BATCH_SIZE = 100
READ_BACK_DELAYS_S = (0, 2, 4, 8, 16, 30)

type ScoreContent = tuple[float, str]
"""A score's value and comment."""


@dataclass(frozen=True, slots=True)
class Score:
    """A redacted score of one run. A Boolean `value` means pass or fail."""

    trace_id: str
    run_id: str
    agent: str
    started_at: datetime
    name: str
    value: bool | float
    comment: str = ""
    version: str | None = None

    @property
    def id(self) -> str:
        """An id that is the same in every push."""
        return build_score_id(self.trace_id, self.run_id, self.name)

    @property
    def content(self) -> ScoreContent:
        """The fields that are compared with the stored score."""
        return float(self.value), self.comment


class ScoreClient(Protocol):
    """The score operations of one project. Each raises `CurationError` if it fails."""

    destination: str
    is_append_only: bool
    """Whether sending a score twice stores it twice."""

    def fetch_scores(self, names: Collection[str], since: datetime, until: datetime) -> dict[str, ScoreContent]:
        """Return, by id, at least the pushed scores named `names` of the runs that started from `since` to `until`."""

    def locate_runs(self, scores: Sequence[Score]) -> dict[str, str]:
        """Return, by score id, what `send_scores` needs to attach each of `scores` whose trace is in the project."""

    def send_scores(self, scores: Sequence[Score], locations: Mapping[str, str]) -> str | None:
        """Send `scores` to their `locations`. Return a message if the service rejected some of them."""


def build_score_id(trace_id: str, run_id: str, name: str) -> str:
    """Return the id of the score `name` of the run `run_id` in the trace `trace_id`."""
    return f"curation-{hashlib.sha256(json.dumps([trace_id, run_id, name]).encode()).hexdigest()[:32]}"


def sync_scores(
    client: ScoreClient,
    scores: Iterable[Score],
    stored_scores: Mapping[str, ScoreContent],
    *,
    dry_run: bool,
    progress: Progress,
) -> PushResult:
    """Send those of `scores` that differ from `stored_scores`.

    Args:
        client: The project.
        scores: The expected scores, ordered by start time.
        stored_scores: The result of `client.fetch_scores`.
        dry_run: Count the changes without applying them.
        progress: Progress callback.

    Raises:
        CurationError: If the key is rejected before any score is sent. Other failures are listed in the result.
    """
    result, changed_scores = PushResult(client.destination), []
    for score in scores:
        if stored_scores.get(score.id) == score.content:
            result.unchanged += 1
        else:
            changed_scores.append(score)
    skipped_ids: set[str] = set()
    errors: dict[str, str] = {}
    unconfirmed_reasons: dict[str, str] = {}
    has_sent_scores = False
    for batch_index, batch in enumerate(batched(changed_scores, BATCH_SIZE, strict=False)):
        progress("Pushing scores", batch_index * BATCH_SIZE, len(changed_scores))
        try:
            locations = client.locate_runs(batch)
            skipped_ids |= {score.id for score in batch} - locations.keys()
            if dry_run or not locations:
                continue
            rejection = client.send_scores([score for score in batch if score.id in locations], locations)
        except CurationError as error:
            if isinstance(error, AccessDeniedError) and not has_sent_scores:
                raise
            errors = {score.id: str(error) for score in changed_scores[batch_index * BATCH_SIZE :]}
            break
        has_sent_scores = True
        # A rejection does not identify its scores. An append-only service must show a score before the next push.
        if rejection or client.is_append_only:
            reason = rejection or f"{client.destination} accepted the request."
            unconfirmed_reasons |= dict.fromkeys(locations, reason)
    missing_scores, cause = _wait_until_stored(client, [s for s in changed_scores if s.id in unconfirmed_reasons])
    errors |= {score.id: f"{unconfirmed_reasons[score.id]} {cause}" for score in missing_scores}
    for score in changed_scores:
        if score.id in skipped_ids:
            result.skipped += 1
        elif score.id in errors:
            result.unsent.append(UnsentItem(f"{score.name} of trace {score.trace_id}", errors[score.id]))
        else:
            result.count_write(is_update=score.id in stored_scores)
    return result


def _wait_until_stored(client: ScoreClient, scores: list[Score]) -> tuple[list[Score], str]:
    """Poll for `scores`, because ingestion is asynchronous. Return those that are still missing, and the cause."""
    for delay_s in READ_BACK_DELAYS_S:
        if not scores:
            break
        sleep(delay_s)
        try:
            stored_scores = client.fetch_scores({s.name for s in scores}, scores[0].started_at, scores[-1].started_at)
        except CurationError as error:
            return scores, f"The score could not be read back: {error}"
        scores = [score for score in scores if stored_scores.get(score.id) != score.content]
    return scores, f"The score was not stored after {sum(READ_BACK_DELAYS_S)} s. Push again later."

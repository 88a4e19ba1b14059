"""Write runs as Parquet rows. Every run has summary columns; only runs that mining can use have content."""

from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from curation.privacy.redaction import RedactionOptions, redact_id, redact_run
from curation.store.content_filter import ContentFilter
from curation.store.features import FEATURE_COLUMNS, RunFeatures, extract_features
from curation.store.samples import PendingRow, RunSamples, compute_sample_key
from curation.store.turns import Turn, describe_turn
from curation.traces.ratings import is_user_rating
from curation.traces.run import AgentRun
from curation.traces.signals import count_attempts, detect_signals

RUN_SCHEMA = pa.schema(
    {
        "trace_id": pa.string(),
        "run_id": pa.string(),
        "is_sub_run": pa.bool_(),
        "user_key": pa.string(),  # a keyed hash
        "forgotten": pa.bool_(),  # tombstoned: the row has no content and is never stored
        "agent": pa.string(),
        "environment": pa.string(),
        "output_type": pa.string(),
        "started_at": pa.timestamp("us", "UTC"),
        "attempts": pa.int32(),
        "outcome": pa.string(),
        "signals": pa.list_(pa.string()),
        "prompt_gap": pa.string(),
        "from_evaluation": pa.bool_(),
        "cost_usd": pa.float64(),
        "wasted_cost_usd": pa.float64(),
        "duration_s": pa.float64(),
        "draw": pa.int64(),  # deterministic random key; the lowest keys are sampled
        "has_content": pa.bool_(),
        "run": pa.binary(),  # the redacted AgentRun as JSON, or null
        # Files of earlier releases lack the columns below, which are then read as null.
        "user_ratings": pa.list_(pa.struct({"name": pa.string(), "value": pa.float64()})),  # from the source's scores
        # The fields of `Turn`.
        "conversation_key": pa.int64(),
        "turn_index": pa.int32(),
        "transcript_key": pa.int64(),
        "answer_key": pa.int64(),
        "previous_transcript_key": pa.int64(),
        "previous_answer_key": pa.int64(),
        "is_resumption": pa.bool_(),
        "is_complaint": pa.bool_(),
        **FEATURE_COLUMNS,
    }
)
ROW_GROUP_BYTES = 8 * 2**20
SUMMARY_ROW_BYTES = 1000


class BatchWriter:
    """Writes tuples that match `schema` to the Parquet file `path`, buffering about `ROW_GROUP_BYTES` at a time."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self._writer = pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=False, write_statistics=False)
        self._rows: list[tuple[Any, ...]] = []
        self._buffered_bytes = 0

    def write_row(self, row: tuple[Any, ...], content_bytes: int = 0) -> None:
        """Buffer `row`, and flush if the buffer is full. `content_bytes` is the size of the row's run content."""
        self._rows.append(row)
        self._buffered_bytes += SUMMARY_ROW_BYTES + content_bytes
        if self._buffered_bytes > ROW_GROUP_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._rows:
            self._writer.write_table(pa.table(list(zip(*self._rows, strict=True)), schema=self._writer.schema))
        self._rows, self._buffered_bytes = [], 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._flush()
        self._writer.close()


class RunWriter(BatchWriter):
    """Writes runs to the Parquet file `path`, with content for those that `content_filter` selects.

    All runs are written to disk through this class, so it is the single point of redaction.
    """

    def __init__(self, path: Path, content_filter: ContentFilter) -> None:
        super().__init__(path, RUN_SCHEMA)
        self._content_filter = content_filter
        self._samples = RunSamples(content_filter)
        self.hash_key = content_filter.tombstones.key
        self.accepts_summaries = not content_filter.include_all
        # With user tombstones, every span is decoded, because any of them can contain the user ID.
        has_erased_users = content_filter.tombstones.users or content_filter.set_tombstones.has_users
        self.needs_usage = bool(content_filter.needs_usage or self._samples.outlier_metrics or has_erased_users)

    def describe_run(self, run: AgentRun, summary_row: PendingRow | None = None) -> PendingRow:
        """Return the row of the fully parsed `run`, with the turn and features of its `summary_row` if it has one."""
        if self._content_filter.include_all:
            return self.create_row(run, Turn(), RunFeatures())
        if summary_row and not run.resumed_calls:
            return self.create_row(run, summary_row.turn, summary_row.features)
        return self.create_row(run, describe_turn(run, self.hash_key), extract_features(run, self.hash_key))

    def create_row(self, run: AgentRun, turn: Turn, features: RunFeatures) -> PendingRow:
        """Return the row of `run`, which can be a summary, with its `turn` and `features`."""
        seed, thresholds = self._content_filter.seed, self._content_filter.score_thresholds
        return PendingRow(run, turn, features, compute_sample_key(run, seed), detect_signals(run, thresholds))

    def select_content_rows(self, summary_rows: Collection[PendingRow]) -> list[PendingRow]:
        """Return those of `summary_rows` whose runs must be parsed in full. A row can occur twice."""
        selected_rows, candidates = [], []
        for row in summary_rows:
            if row.signals or self._is_requested(row.run, row.turn):
                selected_rows.append(row)
            elif self._is_in_scope(row.run):
                candidates.append(row)
        return selected_rows + self._samples.preselect_rows(candidates)

    def add_summary(self, row: PendingRow) -> None:
        """Write `row`, which `select_content_rows` did not select, without content."""
        self._finish_row(row)
        self._write_run(row, include_content=False)

    def add_row(self, row: PendingRow) -> None:
        """Write the `row` of a fully parsed run, or buffer it while it is in a sample.

        Unless `include_all` is set, the run's `user_id` is hashed in place.
        """
        self._finish_row(row)
        if row.is_tombstoned or not self._is_in_scope(row.run):
            self._write_run(row, include_content=False)
        elif self._is_requested(row.run, row.turn) or not self._content_filter.signals.isdisjoint(row.signals):
            self._write_run(row, include_content=True)
        else:
            for rejected_row in self._samples.add_row(row):
                self._write_run(rejected_row, include_content=False)

    def _finish_row(self, row: PendingRow) -> None:
        """Set the parts of `row` that depend on its run's parent and user, which are known only after assembly."""
        run, content_filter = row.run, self._content_filter
        tombstones, set_tombstones = content_filter.tombstones, content_filter.set_tombstones
        if run.parent_run_id is not None:  # a model wrote the prompt, so it says nothing about an earlier turn
            row.turn = row.turn._replace(is_complaint=False)
            evidence = [item for item in row.features.evidence or () if not item[3]]
            row.features = row.features._replace(evidence=evidence or None)
        user_id = run.metadata.get(content_filter.user_field, run.user_id) if content_filter.user_field else run.user_id
        if not content_filter.include_all:
            run.user_id = tombstones.hash_id(str(user_id)) if user_id is not None and tombstones.key else None
        if tombstones.users or tombstones.traces or set_tombstones.records_by_key:
            row.is_tombstoned = (
                run.user_id in tombstones.users
                or tombstones.has_trace(trace_id := redact_id(run.trace_id))
                or set_tombstones.has_trace(trace_id)
                or (user_id is not None and set_tombstones.has_user(str(user_id)))
            )

    def _is_requested(self, run: AgentRun, turn: Turn) -> bool:
        """Return whether the content of `run` is needed even if the run has no signal and is not sampled."""
        content_filter = self._content_filter
        return (
            content_filter.include_all
            or run.trace_id in content_filter.trace_ids
            or (bool(content_filter.trace_ids) and redact_id(run.trace_id) in content_filter.trace_ids)
            or content_filter.feedback.get(run.trace_id) == "incorrect"
            # The other half of a paused run may have a signal, and a complaint's history repeats the failed run.
            or run.outcome == "deferred"
            or turn.is_resumption
            or (turn.is_complaint and bool(turn.turn_index))
        )

    def _is_in_scope(self, run: AgentRun) -> bool:
        content_filter = self._content_filter
        return (
            content_filter.keeps_content
            and content_filter.window.contains(run.started_at)
            and (content_filter.include_all or not run.from_evaluation)
        )

    def _write_run(self, row: PendingRow, *, include_content: bool) -> None:
        run, privacy = row.run, self._content_filter.privacy
        body = msgspec.json.encode(redact_run(run, privacy)) if include_content else None
        ids = redact_id(run.trace_id), redact_id(run.run_id), run.parent_run_id is not None
        user_columns = None if self._content_filter.include_all else run.user_id, row.is_tombstoned
        labels = _redact_labels(run.agent, run.environment, run.output_type, privacy)
        outcome_columns = count_attempts(run), run.outcome, row.signals, run.prompt_gap, run.from_evaluation
        metric_columns = run.cost_usd, run.wasted_cost_usd, run.duration_s
        self.write_row(
            (
                *ids,
                *user_columns,
                *labels,
                run.started_at,
                *outcome_columns,
                *metric_columns,
                row.sample_key,
                include_content,
                body,
                [(redact_id(name), value) for name, value in run.scores.items() if is_user_rating(name)] or None,
                *row.turn,
                *(RunFeatures() if row.is_tombstoned else row.features),
            ),
            len(body or b""),
        )

    def __exit__(self, *_: object) -> None:
        for row in self._samples.list_rows():
            self._write_run(row, include_content=True)
        super().__exit__()


@lru_cache(maxsize=1024)
def _redact_labels(
    agent: str, environment: str | None, output_type: str | None, privacy: RedactionOptions
) -> tuple[str, str | None, str | None]:
    label_run = AgentRun(
        trace_id="", run_id="", source="", agent=agent, environment=environment, output_type=output_type
    )
    run = redact_run(label_run, privacy)
    return run.agent, run.environment, run.output_type

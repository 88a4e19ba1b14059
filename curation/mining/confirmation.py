"""Ask a judge whether the riskiest suspects went wrong. The judge is injected, so mining imports no evaluation code."""

from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime

import polars as pl

from curation._internal.progress import Progress
from curation.mining.deduplication import KEY_CHARS, compute_request_key
from curation.publishing.anonymization import anonymize_set
from curation.publishing.records import build_case
from curation.sets.golden import GoldenSet
from curation.sets.manifest import Manifest
from curation.settings import PrivacySection
from curation.store.table import RunTable
from curation.traces.ratings import Verdict

BATCH_SIZE = 25
MAX_RUNS_PER_CASE = 3  # bounds the search for replacements of cleared runs

SuspectJudge = Callable[[GoldenSet], Mapping[str, Verdict]]
"""Returns the verdict on each case's recorded run, by case name. It omits the runs that it could not judge."""


def judge_suspects(
    table: RunTable,
    failed_rows: pl.DataFrame,
    judge: SuspectJudge,
    count: int,
    rejected_requests: Collection[str],
    privacy: PrivacySection,
    progress: Progress,
) -> pl.DataFrame:
    """Judge suspects by descending risk, round-robin over causes, until `count` of them are confirmed.

    A run that its user rated or complained about is not judged, because the user's verdict outranks the judge's.

    Args:
        table: The table from which run content is read.
        failed_rows: One agent's candidate rows.
        judge: Receives the runs as they would be published, after every redaction step.
        count: The maximum number of suspect cases.
        rejected_requests: Request keys that cannot become cases, as returned by `parse_request_key`.
        privacy: The redaction settings.
        progress: Receives progress updates.

    Returns:
        The `part`, `row` and `judge_verdict` of each run that got a verdict.
    """
    queue = (
        failed_rows.filter(
            pl.col("reasons").list.join(" ") == "suspect",
            pl.col("prompt_gap").is_null(),
            pl.col("user_verdict").is_null(),
        )
        .sort(-pl.col("risk"), "draw")
        .sort(pl.int_range(pl.len()).over("risk_cause"), maintain_order=True)
        .head(MAX_RUNS_PER_CASE * count)
    )
    verdict_rows: list[tuple[int, int, Verdict]] = []
    start = confirmed_count = 0
    while start < len(queue) and confirmed_count < count:
        progress("Confirming suspects", start, len(queue))
        batch = queue.slice(start, min(BATCH_SIZE, count - confirmed_count)).sort("part", "row")
        start += len(batch)
        locations, records, recordings = {}, [], {}
        for (part, row), run in zip(batch["part", "row"].rows(), table.read_runs(batch), strict=True):
            if compute_request_key(run)[:KEY_CHARS] not in rejected_requests:
                locations[name := f"suspect-{part}-{row}"] = part, row
                record, recordings[name] = build_case(run, name, "suspect")
                records.append(record)
        if not records:
            continue
        manifest = Manifest(name="suspects", created_at=datetime.fromtimestamp(0, UTC), agent=batch["agent"][0])
        verdicts = judge(anonymize_set(GoldenSet(manifest, records, recordings), None, privacy))
        if not verdicts:  # the cost cap was reached, or the judge is unavailable
            break
        verdict_rows += [(*locations[name], verdict) for name, verdict in verdicts.items()]
        confirmed_count += list(verdicts.values()).count("incorrect")
    schema = {"part": queue.schema["part"], "row": queue.schema["row"], "judge_verdict": pl.String()}
    return pl.DataFrame(verdict_rows, schema, orient="row")


def apply_judge_verdicts(rows: pl.DataFrame, verdicts: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` with the `verdicts` of `judge_suspects`. A cleared run is neither a candidate nor a control."""
    rows = rows.drop("judge_verdict").join(verdicts, on=["part", "row"], how="left", maintain_order="left")
    is_cleared = pl.col("judge_verdict").eq_missing("correct")
    return rows.with_columns(reasons=pl.when(is_cleared).then(pl.col("reasons").list.head(0)).otherwise("reasons"))

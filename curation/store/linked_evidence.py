"""Find evidence across turns that share only a conversation ID. `find_evidence` covers turns that have a history."""

from collections.abc import Iterator
from typing import Any

import polars as pl
from msgspec.structs import asdict

from curation.store.links import link_runs
from curation.traces.evidence.model import Evidence
from curation.traces.evidence.reversals import are_opposites, is_overwriting_name

MIN_REQUEST_WORDS = 4
MAX_ADDED_WORDS = 3  # as in "I said, please ..."
ROWS_PER_BATCH = 10_000
_COLUMNS = ("request_words", "subject_keys", "writes", "evidence")


def add_linked_evidence(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the summary `rows` with the repeated requests and undone writes of such turns added to `evidence`."""
    has_other_turns = pl.col("conversation_key").is_not_null() & pl.col("conversation_key").is_duplicated()
    links = link_runs(rows, has_other_turns & (pl.col("turn_index") == 0) & ~pl.col("is_sub_run"))
    features = rows.select(_COLUMNS)
    updates = []
    for batch in links.iter_slices(ROWS_PER_BATCH):
        pairs = (features[batch[name]].iter_rows(named=True) for name in ("index", "previous_index"))
        for index, row, previous_row in zip(batch["index"], *pairs, strict=True):
            known_evidence = [Evidence(**item) for item in row["evidence"] or ()]
            if new_evidence := list(_compare_turns(row, previous_row)):
                updates.append((index, list(map(asdict, dict.fromkeys(known_evidence + new_evidence)))))
    if not updates:
        return rows
    updated_rows = pl.DataFrame(updates, {"index": pl.UInt32, "evidence": rows.schema["evidence"]}, orient="row")
    return rows.with_row_index().update(updated_rows, on="index").sort("index").drop("index")


def _compare_turns(row: dict[str, Any], previous_row: dict[str, Any]) -> Iterator[Evidence]:
    words, previous_words = set(row["request_words"] or ()), set(previous_row["request_words"] or ())
    subjects, previous_subjects = set(row["subject_keys"] or ()), set(previous_row["subject_keys"] or ())
    if words >= previous_words and len(previous_words) >= MIN_REQUEST_WORDS:
        # With added words, it is the same request only if the agent acted on no new record.
        is_extended = len(words - previous_words) <= MAX_ADDED_WORDS and subjects and subjects <= previous_subjects
        if words == previous_words or is_extended:
            yield Evidence("repeated_request", turn_offset=-1)
    if not subjects or not subjects <= previous_subjects:
        return
    for previous_write in previous_row["writes"] or ():
        tool = previous_write["tool"]
        if any(
            are_opposites(tool, write["tool"], False)
            or (write["tool"] == tool and write["key"] != previous_write["key"] and is_overwriting_name(tool))
            for write in row["writes"] or ()
        ):
            yield Evidence("undone_write", tool, None, -1)

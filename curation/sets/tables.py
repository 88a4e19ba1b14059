"""Encode and decode cases.parquet and members.parquet."""

import io
from dataclasses import dataclass
from typing import Any

import msgspec
import polars as pl

from curation.sets.cases import CaseRecord
from curation.sets.golden import GoldenSet

CASES_TABLE_FILENAME, MEMBERS_TABLE_FILENAME = "cases.parquet", "members.parquet"
MEMBERS_SCHEMA = {"trace_id": pl.String, "run_id": pl.String, "cluster_id": pl.String}
METADATA_COLUMNS = {
    "trace_id": pl.String,
    "cluster_id": pl.String,
    "attempts": pl.Int64,
    "stratum": pl.String,
    "represents": pl.Int64,
}
JSON_COLUMNS = ("inputs", "metadata", "expected_output")


@dataclass(frozen=True)
class Draft:
    """The full content of a version: the set, and `members`, which maps each candidate run to its cluster."""

    golden: GoldenSet
    members: pl.DataFrame


def encode_table(frame: pl.DataFrame) -> bytes:
    """Return `frame` encoded as Parquet."""
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def build_cases_table(cases: list[dict[str, Any]]) -> pl.DataFrame:
    """Return the cases.parquet table for `cases`, which are results of `to_json_dict`."""
    rows = [
        (
            case["name"],
            *(case["metadata"].get(key) for key in METADATA_COLUMNS),
            case["inputs"]["prompt"],
            *(msgspec.json.encode(case[key]).decode() if key in case else None for key in JSON_COLUMNS),
        )
        for case in cases
    ]
    schema = {"name": pl.String, **METADATA_COLUMNS, "prompt": pl.String, **dict.fromkeys(JSON_COLUMNS, pl.String)}
    return pl.DataFrame(rows, schema=schema, orient="row")


def decode_cases_table(content: bytes) -> list[CaseRecord]:
    """Parse the `content` of cases.parquet into case records."""
    return [
        CaseRecord(name=row["name"], **{key: msgspec.json.decode(row[key]) for key in JSON_COLUMNS if row[key]})
        for row in pl.read_parquet(content).iter_rows(named=True)
    ]

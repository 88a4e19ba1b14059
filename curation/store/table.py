"""`RunTable`: the summary rows of many Parquet files in memory, with run content loaded on demand."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import msgspec
import polars as pl
import pyarrow.parquet as pq
from msgspec import Raw
from msgspec.structs import asdict

from curation.store.features import FEATURE_COLUMNS
from curation.store.rows import RUN_SCHEMA
from curation.traces.run import AgentRun, ToolDefinition

_SUMMARY_SCHEMA = pl.DataFrame(RUN_SCHEMA.empty_table()).drop("run").schema


class _StoredRun(AgentRun, kw_only=True, gc=False):
    """A run whose definitions are not decoded yet. They are most of its bytes, and repeat in every run of an agent."""

    tools: Raw = Raw(b"[]")  # type: ignore[assignment]
    output_schema: Raw = Raw(b"null")  # type: ignore[assignment]


_decode_stored_run = msgspec.json.Decoder(_StoredRun).decode
_decode_tools = lru_cache(maxsize=64)(msgspec.json.Decoder(tuple[ToolDefinition, ...]).decode)
_decode_schema = lru_cache(maxsize=64)(msgspec.json.decode)


def _decode_run(body: bytes) -> AgentRun:
    fields = asdict(_decode_stored_run(body))
    fields["tools"] = _decode_tools(bytes(fields["tools"]))
    fields["output_schema"] = _decode_schema(bytes(fields["output_schema"]))
    return AgentRun(**fields)


def read_summary_rows(path: Path, part_index: int, *, with_features: bool = True) -> pl.DataFrame:
    """Read every column except `run` from `path`, adding the `row` index and a `part` column set to `part_index`.

    Without `with_features`, the columns that only triage needs are omitted.
    """
    rows = pl.scan_parquet(path, glob=False, row_index_name="row")
    stored_columns = rows.collect_schema()
    columns = [
        pl.col(name) if name in stored_columns else pl.lit(None, data_type).alias(name)
        for name, data_type in _SUMMARY_SCHEMA.items()
        if with_features or name not in FEATURE_COLUMNS
    ]
    return rows.select("row", *columns, part=pl.lit(part_index, pl.UInt32)).collect()


@dataclass(frozen=True)
class RunTable:
    """The summary rows of the Parquet files `parts`."""

    parts: list[Path]
    rows: pl.DataFrame
    """Every column except `run`, in storage order, with each row's `part` and `row` indexes."""

    @classmethod
    def open(cls, parts: list[Path]) -> RunTable:
        """Load the summary rows of the Parquet files `parts`."""
        return cls(parts, pl.concat(read_summary_rows(path, index) for index, path in enumerate(parts)))

    def read_full_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the stored form of the summary `rows`, including the `run` column."""
        frames = [
            pl.scan_parquet(self.parts[part], glob=False, row_index_name="row")
            .filter(pl.col("row").is_in(group["row"].implode()))
            .drop("row")
            for (part,), group in rows.group_by("part", maintain_order=True)
        ]
        return pl.concat(frames).collect() if frames else pl.DataFrame()

    def read_runs(self, rows: pl.DataFrame) -> Iterator[AgentRun]:
        """Yield the runs of the summary `rows`, which must have content and be in storage order."""
        for (part,), group in rows.group_by("part", maintain_order=True):
            row_indexes = group["row"]
            with pq.ParquetFile(self.parts[part]) as file:
                start = 0
                for group_index in range(file.num_row_groups):
                    stop = start + file.metadata.row_group(group_index).num_rows
                    if len(group_row_indexes := row_indexes.filter(row_indexes.is_between(start, stop, closed="left"))):
                        bodies = file.read_row_group(group_index, columns=["run"])["run"].take(
                            (group_row_indexes - start).to_arrow()
                        )
                        yield from map(_decode_run, bodies.to_pylist())
                    start = stop

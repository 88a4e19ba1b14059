"""Apply the links between runs: merge each paused run with its resumptions, and mark the runs that drew a complaint."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce

import polars as pl

from curation.store.history import rebuild_previous_run
from curation.store.linked_evidence import add_linked_evidence
from curation.store.links import link_runs
from curation.store.table import RunTable
from curation.traces.resumption import merge_resumption
from curation.traces.run import AgentRun

ROWS_PER_BATCH = 1000

Location = tuple[int, int]
"""The `part` and `row` of a stored run."""


@dataclass(frozen=True)
class ConversationTable(RunTable):
    """A run table in which a paused run includes its resumptions, whose own rows remain only to be counted."""

    resumptions: Mapping[Location, list[Location]] = field(default_factory=dict)
    next_turns: Mapping[Location, Location] = field(default_factory=dict)
    """For a run whose content was not stored, the run whose history repeats it."""

    def read_runs(self, rows: pl.DataFrame) -> Iterator[AgentRun]:
        """Yield the merged runs of the summary `rows`, which must have content and be in storage order."""
        locations: list[Location] = rows["part", "row"].rows()
        is_stored = pl.Series([location not in self.next_turns for location in locations], dtype=pl.Boolean)
        stored_runs = super().read_runs(rows.filter(is_stored))
        for start in range(0, len(locations), ROWS_PER_BATCH):
            batch = locations[start : start + ROWS_PER_BATCH]
            related_runs = self._read_related_runs(batch)
            for index, location in enumerate(batch, start):
                if next_location := self.next_turns.get(location):
                    yield rebuild_previous_run(related_runs[next_location], rows.row(index, named=True))
                else:
                    resumed_runs = [
                        related_runs[resumed_location] for resumed_location in self.resumptions.get(location, ())
                    ]
                    yield reduce(merge_resumption, resumed_runs, next(stored_runs))

    def _read_related_runs(self, locations: list[Location]) -> dict[Location, AgentRun]:
        related_locations = sorted(
            {resumed_location for location in locations for resumed_location in self.resumptions.get(location, ())}
            | {self.next_turns[location] for location in locations if location in self.next_turns}
        )
        rows = pl.DataFrame(related_locations, {"part": pl.UInt32, "row": pl.UInt32}, orient="row")
        return dict(zip(related_locations, super().read_runs(rows), strict=True))


def apply_conversation_links(table: RunTable) -> ConversationTable:
    """Return `table` with resumptions merged and with the `complaint` signal on the run before each complaint.

    A complaint sets `user_verdict`, which is added if the rows lack it. `is_complaint` is cleared on first turns.
    """
    rows = table.rows if "user_verdict" in table.rows else table.rows.with_columns(user_verdict=pl.lit(None, pl.String))
    rows, next_turns = _mark_complaints(add_linked_evidence(rows))
    chains = _find_resumption_chains(rows)
    resumptions = {
        _get_location(rows, chain[0]): [_get_location(rows, index) for index in chain[1:]] for chain in chains
    }
    return ConversationTable(table.parts, _merge_chains(rows, chains), resumptions, next_turns)


def _get_location(rows: pl.DataFrame, index: int) -> Location:
    return rows.item(index, "part"), rows.item(index, "row")


def _mark_complaints(rows: pl.DataFrame) -> tuple[pl.DataFrame, dict[Location, Location]]:
    """Return the marked rows, and the complaints from which runs without content can be rebuilt."""
    links = link_runs(rows, pl.col("is_complaint"))
    targets, complaints = rows[links["previous_index"]], rows[links["index"]]
    can_rebuild = (links["rule"] == "transcript") & (targets["agent"] == complaints["agent"])
    can_rebuild &= ~targets["has_content"] & complaints["has_content"] & targets["prompt_gap"].is_null()
    next_turns = dict(
        zip(*(frame.filter(can_rebuild)["part", "row"].rows() for frame in (targets, complaints)), strict=True)
    )
    is_target = pl.row_index().is_in(links["previous_index"].implode())
    has_previous_turn = (pl.col("turn_index") > 0) | pl.row_index().is_in(links["index"].implode())
    marked_rows = rows.with_columns(
        signals=pl.when(is_target).then(pl.concat_list("signals", pl.lit("complaint"))).otherwise("signals"),
        user_verdict=pl.when(is_target).then(pl.lit("incorrect")).otherwise("user_verdict"),
        has_content=pl.col("has_content") | pl.row_index().is_in(links.filter(can_rebuild)["previous_index"].implode()),
        is_complaint=(pl.col("is_complaint") & has_previous_turn).fill_null(False),
        is_resumption=pl.col("is_resumption").fill_null(False),
    )
    return marked_rows, next_turns


def _find_resumption_chains(rows: pl.DataFrame) -> list[list[int]]:
    """Return the row indexes of each paused run and its successive resumptions."""
    links = link_runs(rows, pl.col("is_resumption") & pl.col("has_content"))
    paused_rows, resumed_rows = rows[links["previous_index"]], rows[links["index"]]
    links = (
        links.with_columns(resumed_rows["started_at"], has_signal=resumed_rows["signals"].list.len() > 0)
        .filter((paused_rows["outcome"] == "deferred") & paused_rows["has_content"])
        .sort("has_signal", "started_at")  # of several resumptions of one run, the last failed one wins
    )
    next_indexes: dict[int, int] = dict(links["previous_index", "index"].iter_rows())
    chains = [[index] for index in next_indexes if not rows.item(index, "is_resumption")]
    for chain in chains:
        while chain[-1] in next_indexes:
            chain.append(next_indexes[chain[-1]])
    return chains


def _merge_chains(rows: pl.DataFrame, chains: list[list[int]]) -> pl.DataFrame:
    """Return `rows` with the first row of each of `chains` replaced by the summary of the whole chain."""
    if not chains:
        return rows
    members = rows[[index for chain in chains for index in chain]].with_columns(
        index=pl.Series([chain[0] for chain in chains for _ in chain], dtype=pl.UInt32)
    )
    totals = [pl.col(name) for name in ("cost_usd", "wasted_cost_usd", "duration_s")]
    merged_rows = members.group_by("index").agg(
        *(pl.when(column.count() > 0).then(column.sum()) for column in totals),
        pl.col("outcome").last(),
        pl.col("signals").explode().drop_nulls().unique(maintain_order=True),
        pl.col("user_verdict").max(),  # "incorrect" sorts after "correct"
        attempts=pl.when(~pl.col("attempts").has_nulls()).then((pl.col("attempts") - 1).sum() + 1),
    )
    updated_rows = rows.with_row_index().update(merged_rows, on="index", include_nulls=True)
    return updated_rows.sort("index").drop("index")

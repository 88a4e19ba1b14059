"""Attribute retried runs to tools and failure groups by day, to explain a shift in the retry rate."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date

import polars as pl

from curation.failures.history import RETRY_CAUSES
from curation.mining.deduplication import find_candidates
from curation.monitoring.alerts import strip_markup
from curation.monitoring.shift import DailyCounts
from curation.sets.golden import GoldenSet
from curation.sets.group_titles import format_group_title
from curation.sets.groups import is_same_group
from curation.sets.manifest import Signature
from curation.store.table import RunTable

MAX_DAILY_SAMPLE = 100  # retried runs per day and output type, sampled by `draw`
MAX_TESTED_GROUPS = 10
MIN_EXPLAINED_FRACTION = 0.25
IS_RETRIED = pl.col("attempts") > 1


@dataclass(frozen=True)
class _Increase:
    """The retried runs of one tool or group per day, before and during a shift, and its increase in the retry rate."""

    name: str
    runs_before: float
    runs_after: float
    rate_increase: float

    def format_daily_runs(self) -> str:
        before, after = (
            f"{count:,.{int(count < 1)}f}".removesuffix(".0") for count in (self.runs_before, self.runs_after)
        )
        return f"from {before} to {after} retried runs a day"


class RetryCauses:
    """The failure groups of a bounded sample of one agent's retried runs.

    Args:
        table: The table from which run content is read.
        rows: The agent's production rows, with the columns `reasons`, `day` and a non-null `output_type`.
        golden_set: The agent's latest set, whose group ids are used where they match.
    """

    def __init__(self, table: RunTable, rows: pl.DataFrame, golden_set: GoldenSet | None) -> None:
        self._rows, stratum = rows, ("day", "output_type")
        retried_rows = rows.filter(IS_RETRIED).with_columns(retried_count=pl.len().over(stratum)).filter("has_content")
        sample = retried_rows.filter(pl.col("draw").rank("ordinal").over(stratum) <= MAX_DAILY_SAMPLE)
        sample = sample.with_columns(sample_weight=pl.col("retried_count") / pl.len().over(stratum))
        candidates = find_candidates(table, sample.sort("part", "row"))
        set_signatures = golden_set.manifest.signatures if golden_set else []
        entries = [item.to_manifest_entry(0) for item in candidates.signature_by_id.values()]
        matches = {
            entry.id: next((signature for signature in set_signatures if is_same_group(entry, signature)), entry)
            for entry in entries
            if entry.cause in RETRY_CAUSES
        }
        self._signatures = {signature.id: signature for signature in matches.values()}
        self._sample = candidates.runs.select(*stratum, "sample_weight", "signatures").with_row_index("run")
        groups = pl.DataFrame(
            [(id, signature.id, _get_tool_name(signature)) for id, signature in matches.items()],
            schema=dict.fromkeys(("signatures", "group", "tool"), pl.String),
            orient="row",
        )
        self._group_runs = self._sample.explode("signatures").join(groups, on="signatures")

    def iterate_group_counts(self) -> Iterator[tuple[str, list[DailyCounts]]]:
        """Yield the id and the daily counts of the largest groups. Sampled days count as proportionally fewer runs."""
        sampled_days = self._sample.group_by("day").agg(scale=pl.len() / pl.col("sample_weight").sum())
        days = self._rows.group_by("day").agg(runs=pl.len(), retried=IS_RETRIED.sum())
        days = days.join(sampled_days, on="day", how="left").sort("day")
        days = days.filter(pl.col("scale").is_not_null() | (pl.col("retried") == 0)).fill_null(1)
        runs = self._group_runs.unique(["run", "group"])
        sizes = runs.group_by("group").len().sort("len", "group", descending=True)
        for group_id in sizes["group"].head(MAX_TESTED_GROUPS):
            totals = dict(runs.filter(group=group_id).group_by("day").agg(pl.sum("sample_weight")).iter_rows())
            yield (
                group_id,
                [
                    DailyCounts(day, round(run_count * scale), total := totals.get(day, 0) * scale, total)
                    for day, run_count, scale in days["day", "runs", "scale"].iter_rows()
                ],
            )

    def get_group_title(self, group_id: str) -> str:
        """Return the title of the group `group_id` without its error message, which may quote a request."""
        title = format_group_title(self._signatures[group_id].model_copy(update={"message": None}))
        return strip_markup(title.replace(": ", ", "))

    def explain_increase(
        self,
        runs_before: Mapping[date, int],
        runs_after: Mapping[date, int],
        *,
        output_type: str | None = None,
        group_id: str | None = None,
    ) -> str:
        """Name the tool and the group whose retry rate rose most, or return "" if the runs' content is not stored.

        Args:
            runs_before: The run count of each day in the baseline.
            runs_after: The run count of each day in the shift.
            output_type: Only runs with this output type are considered.
            group_id: Only this group is considered.
        """
        scope = pl.col("output_type") == output_type if output_type else pl.lit(True)
        runs, periods = self._group_runs.filter(scope), (runs_before, runs_after)
        all_runs = self._sample.filter(scope).with_columns(total=pl.lit(""))
        if not (total := _find_largest_increase(all_runs, "total", *periods)):
            return ""
        if not (tool := _find_largest_increase(runs.filter(group=group_id) if group_id else runs, "tool", *periods)):
            return ""
        group = _find_largest_increase(
            runs.filter(**{"group": group_id} if group_id else {"tool": tool.name}), "group", *periods
        )
        assert group
        source = f"The tool {strip_markup(tool.name)}" if tool.name else "The agent's output"
        group_text = f"{strip_markup(group.name)} ({self.get_group_title(group.name)})"
        if group_id:
            return f"The failure group {group_text} went {group.format_daily_runs()}."
        if tool.rate_increase <= MIN_EXPLAINED_FRACTION * max(total.rate_increase, 0):
            return "No single tool explains the rise."
        fraction_text = (
            f", {min(1, tool.rate_increase / total.rate_increase):.0%} of the rise" if total.rate_increase > 0 else ""
        )
        text = f"{source} went {tool.format_daily_runs()}{fraction_text}."
        if group.format_daily_runs() == tool.format_daily_runs():
            return f"{text} The failure group is {group_text}."
        return f"{text} The failure group that rose most is {group_text}, {group.format_daily_runs()}."


def _get_tool_name(signature: Signature) -> str:
    """Return the tool of `signature`, or "" for a retry of the output, which can be attributed to an output tool."""
    return "" if "output" in signature.cause else signature.tool or ""


def _find_largest_increase(
    runs: pl.DataFrame, column: str, runs_before: Mapping[date, int], runs_after: Mapping[date, int]
) -> _Increase | None:
    """Return the value of `column` whose fraction of all runs rose most, which does not depend on traffic volume."""

    def sum_weights(days: Collection[date]) -> pl.Expr:
        return pl.col("sample_weight").filter(pl.col("day").is_in(list(days))).sum()

    # The last day can be partial, which would lower the daily average.
    *earlier_days, last_day = sorted(runs_after)
    is_partial = earlier_days and runs_after[last_day] < 0.75 * min(runs_after[day] for day in earlier_days)
    full_days = earlier_days if is_partial else list(runs_after)
    increases = (
        runs.unique(["run", column])
        .group_by(column)
        .agg(
            before=sum_weights(runs_before) / len(runs_before),
            after=sum_weights(full_days) / len(full_days),
            increase=sum_weights(runs_after) / sum(runs_after.values())
            - sum_weights(runs_before) / sum(runs_before.values()),
        )
    )
    return _Increase(*increases.sort("increase", column).row(-1)) if len(increases) else None

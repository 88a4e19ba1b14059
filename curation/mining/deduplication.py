"""Deduplicate failed runs by request and primary signature, and extract the fields that clustering needs."""

import hashlib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
import polars as pl
import pyarrow as pa

from curation.mining.signatures import FailureSignature, extract_signatures, merge_variants
from curation.privacy.redaction import strip_placeholders
from curation.sets.groups import DIAGNOSTIC_KINDS
from curation.store.table import RunTable
from curation.traces.run import AgentRun

MAX_TEXT_CHARS = 800
KEY_CHARS = 12


@dataclass(frozen=True)
class Candidates:
    """The failed runs from which cases are selected."""

    runs: pl.DataFrame
    """One row per failed run, with `signature` (primary), `signatures`, `is_fatal` (whether the primary one ended the
    run) and `name` (null without a usable prompt)."""
    distinct_runs: pl.DataFrame
    """One row per case name: the representative run, with the `text` to embed and `weight` (its run count)."""
    signature_by_id: dict[str, FailureSignature]
    signature_run_counts: Counter[str]
    """The number of runs that have each signature id."""


def normalize_prompt(prompt: str) -> str:
    """Return the text to embed for `prompt`, with placeholders removed and whitespace collapsed.

    A prompt longer than `MAX_TEXT_CHARS` is reduced to its start and end, because it is often a template with the
    request at one end.
    """
    if len(prompt) > MAX_TEXT_CHARS:
        prompt = f"{prompt[: MAX_TEXT_CHARS // 2]} {prompt[-MAX_TEXT_CHARS // 2 :]}"
    return _normalize_text(prompt)


@lru_cache(maxsize=16_384)
def _normalize_text(prompt: str) -> str:
    return " ".join(strip_placeholders(prompt).split())


def compute_request_key(run: AgentRun) -> str:
    """Return a hash of the prompt, history, attachments and deps of `run`.

    The hash ignores the prompt's letter case and whitespace, and the ids of tool calls in the history.
    """
    history = [(m.role, [(p.content, p.name, p.arguments, p.result) for p in m.parts]) for m in run.history]
    deps = {field: run.metadata.get(field) for field in run.deps_fields}  # other metadata may contain request ids
    return _compute_digest([" ".join((run.prompt or "").casefold().split()), history, run.attachments, deps])


def build_case_name(request: str, signature: str | None) -> str:
    """Return the case name for the key `request` and the id `signature`, or a control case name if it is None."""
    return (
        f"case-{request[:KEY_CHARS]}-{_compute_digest(signature)[:4]}"
        if signature
        else f"control-{request[:KEY_CHARS]}"
    )


def parse_request_key(name: str) -> str:
    """Return the truncated request key in the case name `name`. It does not depend on the signature."""
    return name.partition("-")[2][:KEY_CHARS]


def _compute_digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


def find_candidates(table: RunTable, failed_rows: pl.DataFrame, rejected_requests: Collection[str] = ()) -> Candidates:
    """Compute the signatures of failed runs and deduplicate the runs.

    Args:
        table: The table from which run content is read.
        failed_rows: The summary rows of the failed runs, with a `reasons` column and optionally `risk_cause`.
        rejected_requests: Request keys to exclude, as returned by `parse_request_key`.
    """
    signatures_per_run, requests, texts, is_native, is_included = [], [], [], [], []
    risk_causes = failed_rows["risk_cause"].to_list() if "risk_cause" in failed_rows else [None] * len(failed_rows)
    for run, reasons, risk_cause in zip(
        table.read_runs(failed_rows), failed_rows["reasons"].to_list(), risk_causes, strict=True
    ):
        request = None if run.prompt_gap else compute_request_key(run)
        is_included.append(not request or request[:KEY_CHARS] not in rejected_requests)
        if not is_included[-1]:
            continue
        signatures_per_run.append(extract_signatures(run, reasons, risk_cause))
        requests.append(request)
        texts.append(None if run.prompt_gap else normalize_prompt(run.prompt or ""))
        is_native.append(run.output_mode == "native")
    merged_signatures = merge_variants(
        signature.group for run_signatures in signatures_per_run for signature in run_signatures
    )
    id_by_signature = {signature: merged_signature.id for signature, merged_signature in merged_signatures.items()}
    signature_by_id = {
        id_by_signature[signature]: merged_signature for signature, merged_signature in merged_signatures.items()
    }
    ids_per_run = [
        {id_by_signature[signature.group] for signature in run_signatures} for run_signatures in signatures_per_run
    ]
    run_counts = Counter(id for signature_ids in ids_per_run for id in signature_ids)
    # Sort the fatal signature first, then the rarest, so that common signatures do not mask rare ones. Inferred ones
    # come last, so that a change in the evidence does not rename the case of a retried run.
    sort_keys = {
        id: (signature.cause in DIAGNOSTIC_KINDS, run_counts[id], id) for id, signature in signature_by_id.items()
    }
    fatal_ids = [id_by_signature[first.group] if first.fatal else None for first, *_ in signatures_per_run]
    sorted_ids_per_run = [
        sorted(signature_ids, key=lambda id: (id != fatal_id, sort_keys[id]))
        for signature_ids, fatal_id in zip(ids_per_run, fatal_ids, strict=True)
    ]
    # A request's fatal run and its recovered run are different cases.
    fatal_form_ids = {id: signature_by_id[id]._replace(fatal=True).id for id in set(filter(None, fatal_ids))}
    names = [
        request and build_case_name(request, fatal_form_ids[fatal_id] if fatal_id else signature_ids[0])
        for request, signature_ids, fatal_id in zip(requests, sorted_ids_per_run, fatal_ids, strict=True)
    ]
    runs = (
        failed_rows.filter(pl.Series(is_included, dtype=pl.Boolean))
        .with_columns(
            # Use Arrow, because Polars would build a Series for each list.
            pl.Series("signatures", pa.array(sorted_ids_per_run, pa.list_(pa.string()))),
            pl.Series("name", names, pl.String),
            pl.Series("text", texts, pl.String),
            pl.Series("is_fatal", list(map(bool, fatal_ids)), pl.Boolean),
            pl.Series("native", is_native, pl.Boolean),
        )
        .with_columns(signature=pl.col("signatures").list.first())
    )
    distinct_runs = (
        runs.drop_nulls("name")
        .with_columns(weight=pl.len().over("name"))
        .sort("name", pl.col("signatures").list.len(), "draw", descending=[False, True, False])
        .unique("name", keep="first", maintain_order=True)
    )
    return Candidates(runs.drop("text"), distinct_runs, signature_by_id, run_counts)
